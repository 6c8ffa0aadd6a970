"""Every block, item and tool type of the installed provider SDKs is classified.

A new SDK release that adds a type fails here until the type has a parser and a row below. Each
sample is built from the SDK's own definition, and each fitted request is checked against it.
"""

from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

import pytest
from anthropic import types as anthropic_types
from anthropic.types import beta as anthropic_beta
from google.genai import types as gemini_types
from openai.types import beta as openai_beta
from openai.types import chat as openai_chat
from openai.types import responses as openai_responses
from typing_extensions import is_typeddict

from skillkit import Allocator
from skillkit.context.formats import anthropic, blocks, gemini, responses
from skillkit.errors import InputError
from skillkit.tokens.counters import counter_for
from tests.context.conversations import Conversation, build_text
from tests.context.fitting import fit_conversation

CONTENT_TOKENS = 150
CONTENT = build_text(CONTENT_TOKENS, "sample")
# Identifiers and other strings that the model does not read as content.
IDENTIFIER_SUFFIXES = ("id", "name", "label", "url", "status", "signature")


class Classification(NamedTuple):
    # The type that must precede it, and with which it is retained or dropped.
    source: str | None = None
    is_clearable: bool = False
    # It is retained however old it is.
    is_persistent: bool = False


def classify_types(type_names, source=None, **fields):
    return dict.fromkeys(type_names.split(), Classification(source, **fields))


ANTHROPIC_BLOCKS = {
    **classify_types("text search_result container_upload fallback thinking redacted_thinking"),
    **classify_types("tool_use server_tool_use mcp_tool_use"),
    **classify_types("image document", is_clearable=True),
    **classify_types("tool_result", "tool_use", is_clearable=True),
    **classify_types("mcp_tool_result", "mcp_tool_use", is_clearable=True),
    **classify_types(
        "advisor_tool_result bash_code_execution_tool_result code_execution_tool_result "
        "text_editor_code_execution_tool_result tool_search_tool_result web_fetch_tool_result "
        "web_search_tool_result",
        "server_tool_use",
    ),
    **classify_types("compaction mcp_tool_listing tool_addition tool_removal", is_persistent=True),
}
RESPONSES_ITEMS = {
    **classify_types(
        "message reasoning agent_message current_time_reminder function_call custom_tool_call "
        "code_interpreter_call file_search_call image_generation_call web_search_call "
        "apply_patch_call clock_call computer_call local_shell_call mcp_approval_request "
        "multi_agent_call program shell_call tool_search_call video_metadata_call video_read_call"
    ),
    **classify_types("mcp_call", is_clearable=True),
    **{
        f"{name}_call_output": Classification(f"{name}_call", is_clearable=True)
        for name in (
            *("function", "custom_tool", "apply_patch", "computer", "local_shell", "shell"),
            "video_read",
        )
    },
    **{
        f"{name}_output": Classification(name)
        for name in ("clock_call", "multi_agent_call", "program", "video_metadata_call")
    },
    **classify_types("tool_search_output", "tool_search_call"),
    **classify_types("mcp_approval_response", "mcp_approval_request"),
    **classify_types(
        "additional_tools compaction compaction_trigger configuration_update mcp_list_tools "
        "reasoning_deadline",
        is_persistent=True,
    ),
}
GEMINI_PARTS = {
    **classify_types("text thought_signature audio_transcription speech_metadata"),
    **classify_types("function_call executable_code tool_call"),
    **classify_types("inline_data file_data", is_clearable=True),
    **classify_types("function_response", "function_call", is_clearable=True),
    **classify_types("code_execution_result", "executable_code"),
    **classify_types("tool_response", "tool_call"),
}
GEMINI_SAMPLES = {
    "text": CONTENT,
    "thought_signature": "c2ln" * 200,
    "audio_transcription": {"text": CONTENT},
    "speech_metadata": {"speaker": CONTENT},
    "function_call": {"id": "s1", "name": "build", "args": {"target": CONTENT}},
    "function_response": {"id": "s1", "name": "build", "response": {"output": CONTENT}},
    "executable_code": {"code": CONTENT},
    "code_execution_result": {"output": CONTENT},
    "tool_call": {"id": "s1", "args": {"query": CONTENT}},
    "tool_response": {"id": "s1", "response": {"text": CONTENT}},
    "inline_data": {"mime_type": "text/plain", "data": CONTENT.encode()},
    "file_data": {"mime_type": "image/png", "file_uri": "gs://bucket/a.png"},
}


def list_members(hint):
    """Return the alternatives of a type hint, without its aliases and annotations."""
    if hasattr(hint, "__value__"):  # A type alias.
        return list_members(hint.__value__)
    if get_origin(hint) is Annotated:
        return list_members(get_args(hint)[0])
    if isinstance(hint, UnionType):
        return [member for argument in get_args(hint) for member in list_members(argument)]
    return [hint]


def get_element_hint(hint):
    is_list = get_origin(hint) not in (None, Literal, dict)
    return get_args(hint)[0] if is_list else None


def index_by_type(*hints):
    """Map each value of the `type` field in the unions `hints` to its first definition."""
    definitions = {}
    for member in [member for hint in hints for member in list_members(hint)]:
        if is_typeddict(member):
            for literal in list_members(get_type_hints(member)["type"]):
                for type_name in get_args(literal):
                    definitions.setdefault(type_name, member)
        elif element_hint := get_element_hint(member):
            definitions = index_by_type(element_hint) | definitions
    return definitions


def build_sample(hint, key=""):
    """Return a value of type `hint` that has its required fields and its content fields."""
    members = [member for member in list_members(hint) if member is not NoneType]
    member = str if key == "output" and str in members else members[0]
    if is_typeddict(member):
        return {
            name: build_sample(field_hint, name)
            for name, field_hint in get_type_hints(member).items()
            if name in ("type", "call_id", "content", "output")
            or get_origin(get_type_hints(member, include_extras=True)[name]) is Required
        }
    if get_origin(member) is Literal:
        return get_args(member)[0]
    if element_hint := get_element_hint(member):
        return [build_sample(element_hint, key)]
    if member is str and key.endswith("data"):
        return "AAAA"  # Base64 of binary content.
    if member is str:
        return "s1" if key.endswith(IDENTIFIER_SUFFIXES) else CONTENT
    return {int: 1, float: 1.0, bool: True}.get(member, {"text": CONTENT})


def matches_hint(value, hint):
    """Return whether `value` has the type `hint`, with no unknown field."""

    def matches_member(member):
        if is_typeddict(member):
            hints = get_type_hints(member)
            return isinstance(value, dict) and all(
                key in hints and matches_hint(child, hints[key]) for key, child in value.items()
            )
        if get_origin(member) is Literal:
            return value in get_args(member)
        if element_hint := get_element_hint(member):
            return isinstance(value, list) and all(matches_hint(v, element_hint) for v in value)
        return member is Any or isinstance(value, get_origin(member) or member)

    return any(map(matches_member, list_members(hint)))


ANTHROPIC_DEFINITIONS = index_by_type(
    anthropic_beta.BetaContentBlockParam, anthropic_types.ContentBlockParam
)
RESPONSES_ITEM_HINT = (
    openai_responses.ResponseInputItemParam | openai_beta.BetaResponseInputItemParam
)
RESPONSES_DEFINITIONS = index_by_type(RESPONSES_ITEM_HINT)
TOOL_DEFINITIONS = {
    "anthropic": index_by_type(anthropic_beta.BetaToolUnionParam, anthropic_types.ToolUnionParam),
    "responses": index_by_type(openai_responses.ToolParam, openai_beta.BetaToolParam),
    "chat": index_by_type(openai_chat.ChatCompletionToolUnionParam),
}


def list_type_pair(type_name, classifications):
    """Return `type_name` with its source before it, or with a type that depends on it after it."""
    if source := classifications[type_name].source:
        return [source, type_name]
    dependents = [name for name, row in classifications.items() if row.source == type_name]
    return [type_name, *dependents[:1]]


def test_anthropic_block_types_are_classified():
    assert ANTHROPIC_DEFINITIONS.keys() == ANTHROPIC_BLOCKS.keys()
    assert ANTHROPIC_BLOCKS.keys() <= anthropic.BLOCK_PARSERS.keys()


def test_anthropic_result_content_types_are_classified():
    content_hint = get_type_hints(anthropic_beta.BetaToolResultBlockParam)["content"]
    known_types = {*anthropic.BLOCK_PARSERS, *anthropic.PERSISTENT_RESULT_TYPES}
    assert "image" in index_by_type(content_hint).keys() <= known_types


def test_responses_item_types_are_classified():
    assert RESPONSES_DEFINITIONS.keys() == responses.ITEM_PARSERS.keys()
    assert RESPONSES_DEFINITIONS.keys() == {*RESPONSES_ITEMS, "item_reference"}


def test_responses_content_types_are_classified():
    block_types = set()
    for member in list_members(RESPONSES_ITEM_HINT):
        hints = get_type_hints(member)
        type_names = index_by_type(member).keys()
        if type_names & {"message", "function_call_output", "custom_tool_call_output"}:
            block_types |= index_by_type(hints.get("content") or hints["output"]).keys()
    assert "input_audio" in block_types <= responses.BLOCK_PARSERS.keys()


def test_chat_roles_fields_and_content_types_are_classified():
    messages = list(map(get_type_hints, list_members(openai_chat.ChatCompletionMessageParam)))
    assert {get_args(hints["role"])[0] for hints in messages} == blocks.ROLES.keys()
    assert {name for hints in messages for name in hints} == {
        *("role", "name", "content", "audio", "refusal"),
        *("function_call", "tool_calls", "tool_call_id"),
    }
    block_types = index_by_type(*(hints["content"] for hints in messages)).keys()
    assert "input_audio" in block_types <= blocks.COMMON_BLOCK_PARSERS.keys()
    call_types = index_by_type(openai_chat.ChatCompletionMessageToolCallUnionParam).keys()
    assert call_types == {"function", "custom"}


def test_gemini_part_and_tool_fields_are_classified():
    assert gemini.PART_PARSERS.keys() == GEMINI_PARTS.keys()
    assert gemini_types.Part.model_fields.keys() == {*GEMINI_PARTS, *gemini.PART_OPTION_FIELDS}
    tool_fields = {*gemini.HOSTED_TOOL_TOKENS, "function_declarations"}
    assert gemini_types.Tool.model_fields.keys() == tool_fields


@pytest.mark.parametrize(
    ("format", "type_name"),
    [(format, name) for format, definitions in TOOL_DEFINITIONS.items() for name in definitions],
)
def test_tool_type_is_classified_and_counted(format, type_name):
    tool = build_sample(TOOL_DEFINITIONS[format][type_name]) | {"type": type_name}
    hosted_types = (anthropic if format == "anthropic" else responses).HOSTED_TOOL_TOKENS
    is_defined_by_caller = type_name in ("function", "custom", "namespace")
    assert is_defined_by_caller or type_name.partition("_20")[0] in hosted_types
    body = Conversation(format).add_user("Hi").build_body()
    added_tokens = Allocator().count(body | {"tools": [tool]}) - Allocator().count(body)
    assert added_tokens >= (10 if is_defined_by_caller else 325)


def assert_sample_behaviour(conversation, sample_index, classification, is_valid_item):
    """Assert that the item at `sample_index` is cleared and dropped as it is classified."""
    conversation.add_reply("Ready.").add_user("Next.").add_calls("ok").add_reply("Done.")
    tokens = Allocator().count(conversation.add_turns(4).add_user("Last.").build_body())
    window = counter_for(conversation.fields["model"]).guard(tokens) - 10
    fits = [fit_conversation(conversation, window)]
    conversation.add_reply("Done.").add_turns(tokens // 100, 200).add_user("Last.")
    fits.append(fit_conversation(conversation, window))
    kinds = {r.kind for fit in fits for r in fit.dropped if sample_index in r.messages}
    assert ("messages" not in kinds) == classification.is_persistent
    assert bool(kinds & {"result", "media"}) == classification.is_clearable
    edited_items = [
        item
        for fit in fits
        for item in fit.request[conversation.key]
        if item not in conversation.items
    ]
    assert all(map(is_valid_item, edited_items))


def assert_content_counted(conversation, sample_index):
    """Assert that the text or media in the item at `sample_index` adds to the count."""
    length = sample_index + 1
    tokens, earlier_tokens = (
        Allocator().analyze_request(conversation.build_body(n)).tokens for n in (length, length - 1)
    )
    has_content = "sample" in str(conversation.items[sample_index])
    assert tokens - earlier_tokens >= (CONTENT_TOKENS * 0.8 if has_content else 1)


@pytest.mark.parametrize("type_name", ANTHROPIC_BLOCKS)
def test_anthropic_block_behaves_as_classified(type_name):
    roles = {
        **dict.fromkeys(("tool_addition", "tool_removal"), "system"),
        **dict.fromkeys(("image", "document", "search_result", "tool_result"), "user"),
        "container_upload": "user",
    }
    conversation = Conversation("anthropic").add_turns(1, 8).add_user("Go.")
    for name in list_type_pair(type_name, ANTHROPIC_BLOCKS):
        block = build_sample(ANTHROPIC_DEFINITIONS[name])
        conversation.add_message(roles.get(name, "assistant"), [block])
        if name == type_name:
            sample_index = len(conversation.items) - 1
    if "thinking" in type_name:
        conversation.items[-1]["content"].append({"type": "text", "text": "Yes."})
    if type_name != "compaction":  # It replaces the tokens of the earlier messages.
        assert_content_counted(conversation, sample_index)
    assert_sample_behaviour(
        conversation,
        sample_index,
        ANTHROPIC_BLOCKS[type_name],
        lambda item: matches_hint(item, anthropic_beta.BetaMessageParam),
    )


@pytest.mark.parametrize("type_name", RESPONSES_ITEMS)
def test_responses_item_behaves_as_classified(type_name):
    conversation = Conversation("responses").add_turns(1, 8).add_user("Go.")
    for name in list_type_pair(type_name, RESPONSES_ITEMS):
        item = build_sample(RESPONSES_DEFINITIONS[name])
        conversation.add_items(item | ({"execution": "client"} if "execution" in item else {}))
        if name == type_name:
            sample_index = len(conversation.items) - 1
    assert_content_counted(conversation, sample_index)
    assert_sample_behaviour(
        conversation,
        sample_index,
        RESPONSES_ITEMS[type_name],
        lambda item: matches_hint(item, RESPONSES_ITEM_HINT),
    )


def test_responses_item_reference_is_rejected():
    with pytest.raises(InputError, match=r"input\[0\] refers to content on the server"):
        Allocator().fit({"input": [build_sample(RESPONSES_DEFINITIONS["item_reference"])]})


@pytest.mark.parametrize("field_name", GEMINI_PARTS)
def test_gemini_part_behaves_as_classified(field_name):
    conversation = Conversation("gemini").add_turns(1, 8).add_user("Go.")
    for name in list_type_pair(field_name, GEMINI_PARTS):
        part = {gemini_types.Part.model_fields[name].alias: GEMINI_SAMPLES[name]}
        gemini_types.Part.model_validate(part)
        is_user_part = name in ("function_response", "inline_data", "file_data")
        conversation.add_message("user" if is_user_part else "assistant", [part])
        if name == field_name:
            sample_index = len(conversation.items) - 1
    assert_content_counted(conversation, sample_index)
    assert_sample_behaviour(
        conversation, sample_index, GEMINI_PARTS[field_name], gemini_types.Content.model_validate
    )
