"""Tool definitions and tool results in the wire format of each provider's API."""

import json
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

# Gemini rejects a function response with an image of another type, such as GIF.
_GEMINI_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")


@dataclass(frozen=True)
class ToolDefinition:
    """A tool's name and description, the JSON Schema of each argument, and the required ones."""

    name: str
    description: str
    properties: Json
    required: tuple[str, ...] = ()

    @property
    def schema(self) -> Json:
        """The JSON Schema of the arguments object."""
        required = {"required": list(self.required)} if self.required else {}
        return {"type": "object", "properties": self.properties, **required}

    @property
    def text(self) -> str:
        """The definition as compact JSON, for counting tokens."""
        tool = {"name": self.name, "description": self.description, "inputSchema": self.schema}
        return json.dumps(tool, separators=(",", ":"), ensure_ascii=False)


def format_chat_tools(tools: Iterable[ToolDefinition]) -> list[Json]:
    """Return the `tools` field of an OpenAI Chat Completions request."""
    return [{"type": "function", "function": _format_tool(tool, "parameters")} for tool in tools]


def format_responses_tools(tools: Iterable[ToolDefinition]) -> list[Json]:
    """Return the `tools` field of an OpenAI Responses request."""
    # Strict mode would make every optional argument required.
    return [
        {"type": "function", "strict": False, **_format_tool(tool, "parameters")} for tool in tools
    ]


def format_anthropic_tools(tools: Iterable[ToolDefinition]) -> list[Json]:
    """Return the `tools` field of an Anthropic Messages request."""
    return [_format_tool(tool, "input_schema") for tool in tools]


def format_gemini_tools(tools: Iterable[ToolDefinition]) -> list[Json]:
    """Return the `tools` field of a Gemini request."""
    # The `parameters` field takes an OpenAPI subset that has no `additionalProperties`.
    declarations = [_format_tool(tool, "parameters_json_schema") for tool in tools]
    return [{"function_declarations": declarations}]


def _format_tool(tool: ToolDefinition, schema_key: str) -> Json:
    return {"name": tool.name, "description": tool.description, schema_key: tool.schema}


@dataclass(frozen=True)
class Image:
    """The bytes of an image file, and their media type."""

    data: bytes
    mime_type: str

    def encode_base64(self) -> str:
        """Return `data` as Base64 text."""
        return b64encode(self.data).decode()

    def encode_data_url(self) -> str:
        """Return the image as a `data:` URL."""
        return f"data:{self.mime_type};base64,{self.encode_base64()}"


@dataclass(frozen=True)
class ToolResult:
    """The result of a tool call. If there is an `image`, `text` describes it."""

    text: str
    is_error: bool = False
    image: Image | None = None

    def openai(self, call_id: str) -> Json:
        """Return the Chat Completions `tool` message for `call_id`. It cannot carry an image."""
        return {"role": "tool", "tool_call_id": call_id, "content": self.text}

    def responses(self, call_id: str) -> Json:
        """Return the Responses `function_call_output` item for `call_id`."""
        output: str | list[Json] = self.text
        if self.image:
            output = [
                {"type": "input_text", "text": self.text},
                {"type": "input_image", "image_url": self.image.encode_data_url()},
            ]
        return {"type": "function_call_output", "call_id": call_id, "output": output}

    def anthropic(self, call_id: str) -> Json:
        """Return the Anthropic `tool_result` block for `call_id`."""
        content: list[Json] = [{"type": "text", "text": self.text}]
        if self.image:
            data = self.image.encode_base64()
            source = {"type": "base64", "media_type": self.image.mime_type, "data": data}
            content.append({"type": "image", "source": source})
        return {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": content,
            "is_error": self.is_error,
        }

    def gemini(self, name: str, call_id: str | None = None) -> Json:
        """Return the Gemini `function_response` part for the call of tool `name`.

        `call_id` is the `id` of the `function_call` part, if it has one.
        """
        response: Json = {
            "name": name,
            "response": {"error" if self.is_error else "output": self.text},
        }
        if call_id:
            response["id"] = call_id
        if self.image and self.image.mime_type in _GEMINI_IMAGE_TYPES:
            blob = {"mime_type": self.image.mime_type, "data": self.image.encode_base64()}
            response["parts"] = [{"inline_data": blob}]
        return {"function_response": response}
