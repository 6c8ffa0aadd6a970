"""A parsed request, which has the same structure for every provider: messages made of parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from skillkit.context.body import FieldError, JsonObject, get_required
from skillkit.tokens.models import Model

type Role = Literal["system", "user", "assistant", "tool"]
type PartKind = Literal[
    "text",
    "call",  # A tool call that the caller must answer.
    "result",
    "media",  # An image, file, audio or video block outside a result.
    "thinking",  # Reasoning that can be removed from its message.
    "reasoning",  # Reasoning that is removed only with its message.
    "definition",  # Tool definitions that are loaded within the history.
    "opaque",  # Any other content. It is counted and never edited.
]
type CallStatus = Literal["succeeded", "failed", "running", "unknown"]
# Returns a copy of a block in which the given text replaces the content.
type BlockRewriter = Callable[[JsonObject, str], JsonObject]


@dataclass(frozen=True, slots=True)
class Attachment:
    """Content that is not counted as text."""

    kind: Literal["image", "audio", "video", "file", "encrypted"]
    # Base64, a data URL, bytes or a local file. None if only the provider has the content.
    data: Any = None
    detail: str = ""
    frames_per_second: float = 1
    # The length of the clip or page range that the request selects, or 0 if it selects none.
    duration_seconds: float = 0
    page_count: int = 0


@dataclass(frozen=True, slots=True)
class Dependencies:
    """What connects a part to other messages, besides the pairing of a call with its result."""

    # A message that references an id is retained or dropped with the message that defines it.
    defined_id: str = ""
    referenced_ids: Sequence[str] = ()
    # Deferred tools that this part loads. It is retained while a later call uses one of them.
    loaded_tools: Sequence[str] = ()
    # Of the parts that share a state key, the latest is always retained.
    state_key: str = ""


@dataclass(slots=True, eq=False)
class Part:
    """One unit of a message's content."""

    kind: PartKind
    text: str = ""
    # The object in the body that holds the content, and how to edit it. None if it is read-only.
    block: JsonObject | None = None
    rewrite: BlockRewriter | None = None
    attachments: Sequence[Attachment] = ()
    tool_name: str = ""
    # Pairs a call with its result. None for a result that answers no call of the caller's.
    call_id: str | None = None
    # A call or result that is "running" permits results in later steps.
    status: CallStatus = "unknown"
    dependencies: Dependencies | None = None
    tokens: int = 0  # Assigned by `RequestTokenCounter`.


@dataclass(slots=True, eq=False)
class Message:
    """One item of the request's message list. A message that carries results has role "tool"."""

    role: Role
    parts: list[Part]
    name: str = ""
    # It belongs to the same group as the preceding message, whatever the roles are.
    continues_previous: bool = False
    # The provider accepts it and does not show it to the model, so it costs no tokens.
    is_ignored: bool = False
    # The caller requires it to stay as it is.
    is_pinned: bool = False
    index: int = -1
    tokens: int = 0  # Assigned by `RequestTokenCounter`.


@dataclass(frozen=True)
class FunctionDefinition:
    """A tool that the caller defines. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: JsonObject


@dataclass
class Definitions:
    """The tools and the output schema that a request shows to the model."""

    tools: list[FunctionDefinition] = field(default_factory=list)
    # Counted as JSON text: output schemas, input examples, grammars and hosted tools' options.
    json_values: list[Any] = field(default_factory=list)
    # The cost of tools whose definitions only the provider has.
    hosted_tool_tokens: int = 0


@dataclass(frozen=True)
class Request:
    """A parsed body. `messages[i]` is the parsed form of `items[i]`."""

    format: RequestFormat
    body: JsonObject
    items: list[Any]
    messages: list[Message]
    # System text that is outside the message list.
    system_messages: list[Message]
    definitions: Definitions

    @property
    def all_messages(self) -> list[Message]:
        """`system_messages`, followed by `messages`."""
        return self.system_messages + self.messages


class RequestFormat(ABC):
    """How one API's request bodies are read and written."""

    name: ClassVar[str]
    messages_key: ClassVar[str]
    system_key: ClassVar[str]
    # The model to assume if neither the caller nor the body names one.
    default_model: ClassVar[str | None] = None
    # Whether other messages may come between a call and its result.
    allows_interleaved_results: ClassVar[bool] = False
    # Whether a system message must follow a user message and precede an assistant message.
    restricts_system_position: ClassVar[bool] = False

    def parse_request(self, body: JsonObject) -> Request:
        """Parse `body`. Raises `FieldError` for a field that its provider would reject."""
        self.reject_server_state(body)
        items, messages = self.parse_messages(body)
        if not messages:
            raise FieldError(self.messages_key, "is empty", "Add a message.")
        for index, message in enumerate(messages):
            message.index = index
        system_parts = self.parse_system(body)
        system_messages = [Message("system", system_parts)] if system_parts else []
        return Request(self, body, items, messages, system_messages, self.parse_definitions(body))

    @abstractmethod
    def reject_server_state(self, body: JsonObject) -> None:
        """Raise `FieldError` if `body` refers to content that is stored on the server."""

    @abstractmethod
    def parse_messages(self, body: JsonObject) -> tuple[list[Any], list[Message]]:
        """Return the items of the message list and their parsed forms."""

    @abstractmethod
    def parse_system(self, body: JsonObject) -> list[Part]:
        """Return the system text that is outside the message list."""

    @abstractmethod
    def parse_definitions(self, body: JsonObject) -> Definitions:
        """Return the tools and the output schema."""

    def get_output_limit(self, body: JsonObject) -> int | None:
        """Return the maximum number of output tokens that `body` requests, if it states one."""
        for key in ("max_completion_tokens", "max_output_tokens", "max_tokens"):
            if type(body.get(key)) is float and body[key].is_integer():
                return int(body[key])
            if body.get(key) is not None:
                return get_required(body, key, int)
        return None

    def build_message(self, role: Role, text: str) -> JsonObject:
        """Return an item for the message list that contains only `text`."""
        return {"role": role, "content": text}

    def build_body(
        self, fields: JsonObject, system_text: str, tools: list[Any], items: list[Any]
    ) -> JsonObject:
        """Return a body that has `fields` and the given content."""
        content = {"tools": tools, self.system_key: system_text, self.messages_key: items}
        return fields | {key: value for key, value in content.items() if value}

    def merge_system_items(self, items: list[Any]) -> list[Any]:
        """Return system messages that trimming has made adjacent, in a form that is valid."""
        return items

    def repair_items(self, original_items: list[Any], fitted_items: list[Any]) -> list[Any]:
        """Return `fitted_items` without references that trimming has invalidated."""
        return fitted_items

    @abstractmethod
    def add_breakpoints(self, request: Request, model: Model) -> None:
        """Add cache breakpoints to `request.body`, if `model` takes them."""
