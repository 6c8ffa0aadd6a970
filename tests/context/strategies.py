"""Hypothesis strategies for valid tool-using conversations. Imports nothing from skillkit."""

from hypothesis import strategies as st

from tests.context.conversations import (
    LOAD_TOOL_NAMES,
    Conversation,
    build_message,
    build_skill_page,
    build_text,
    build_tool_result,
    build_tool_use,
)

_MODELS = {
    "chat": ["gpt-4o", "anthropic/claude-sonnet-5.6", "mistral:7b"],
    "responses": ["gpt-5.6-sol"],
    "anthropic": ["claude-sonnet-5-6", "claude-sonnet-4-6"],
    "gemini": ["gemini-3.5-flash"],
}
_DEFERRED_TOOL = {"name": "deploy", "description": build_text(30), "defer_loading": True}
_TOOLS = {
    "anthropic": [_DEFERRED_TOOL | {"input_schema": {"type": "object"}}],
    "responses": [_DEFERRED_TOOL | {"type": "function", "parameters": {}}],
}

_skill_pages = st.builds(
    build_skill_page, st.sampled_from(["s0", "s1", "s2"]), st.just(60), st.sampled_from([None, 2])
)
_result_texts = st.builds(build_text, st.sampled_from([200, 0, 30, 900, 6_000]), st.just("result"))
_results = st.one_of(
    _result_texts, _result_texts, st.tuples(st.sampled_from(LOAD_TOOL_NAMES), _skill_pages)
)


def _add_function_calls(conversation, draw):
    user_text = f"remark{len(conversation.items)}" if draw(st.integers(0, 9)) == 9 else None
    results = draw(st.lists(_results, min_size=1, max_size=3))
    conversation.add_calls(*results, has_reasoning=draw(st.booleans()), user_text=user_text)


def _add_calls_with_empty_ids(conversation, draw):
    conversation.add_calls(draw(_result_texts), "ok")
    message, *results = conversation.items[-3:]
    for call, result in zip(message["tool_calls"], results, strict=True):
        call["id"] = result["tool_call_id"] = ""


def _add_anthropic_server_call(conversation, draw):
    """The result is in the response after that of the call, and the code calls a client tool."""
    server_id, first_id, second_id = (conversation.create_call_id() for _ in range(3))
    source = build_tool_use(server_id, "code_execution") | {"type": "server_tool_use"}
    result = build_tool_result(server_id, {"stdout": build_text(40)})
    caller = {"type": "code_execution_20260120", "tool_id": server_id}
    conversation.add_message("assistant", [source, build_tool_use(first_id, caller=caller)])
    conversation.add_message("user", [build_tool_result(first_id, draw(_result_texts))])
    blocks = [result | {"type": "code_execution_tool_result"}, build_tool_use(second_id)]
    conversation.add_message("assistant", blocks)
    conversation.add_message("user", [build_tool_result(second_id, draw(_result_texts))])


def _add_anthropic_async_call(conversation, draw):
    call_id = conversation.create_call_id()
    conversation.add_message("assistant", [build_tool_use(call_id)])
    conversation.add_message("user", [build_tool_result(call_id, "started", status="running")])
    for status in draw(st.sampled_from([["completed"], ["running", "failed"], []])):
        conversation.add_calls("ok", tool="wait")
        result = build_tool_result(call_id, draw(_result_texts), status=status)
        conversation.items[-1]["content"].append(result)


def _add_deferred_call(conversation, draw):
    """Call the deferred tool, after a search that loads it if there has been none."""
    if "deploy" not in str(conversation.items):
        if conversation.format == "anthropic":
            conversation.add_calls([{"type": "tool_reference", "tool_name": "deploy"}])
        else:
            fields = {"call_id": conversation.create_call_id(), "execution": "client"}
            conversation.add_items(
                {"type": "tool_search_call", "arguments": {}, **fields},
                {"type": "tool_search_output", "tools": _TOOLS["responses"], **fields},
            )
    conversation.add_calls(draw(_result_texts), tool="deploy")


def _add_anthropic_system_message(conversation, draw):
    fields = draw(st.sampled_from([{}, {"clear_at": "next_user_message"}]))
    conversation.add_items(build_message("system", f"rule{len(conversation.items)}.", **fields))
    _add_function_calls(conversation, draw)


def _add_developer_message(conversation, draw):
    conversation.add_message("developer", f"rule{len(conversation.items)}.")
    _add_function_calls(conversation, draw)


def _add_compaction(conversation, draw):
    summary = f"summary{len(conversation.items)}"
    if conversation.format == "responses":
        conversation.add_items({"type": "compaction", "encrypted_content": summary})
        conversation.add_calls("ok")
    else:
        conversation.add_calls("ok")
        conversation.items[-2]["content"].insert(0, {"type": "compaction", "content": summary})


def _add_responses_async_call(conversation, draw):
    call_id = conversation.create_call_id()
    call = {"type": "function_call", "call_id": call_id, "name": "build", "arguments": "{}"}
    conversation.add_items(call | {"async": True})
    for _ in range(draw(st.integers(0, 2))):
        conversation.add_calls("ok")
        output = {"type": "function_call_output", "call_id": call_id}
        conversation.add_items(output | {"output": draw(_result_texts)})


def _add_responses_program(conversation, draw):
    call_id = conversation.create_call_id()
    conversation.start_response(draw(st.booleans()))
    conversation.add_items({"type": "program", "call_id": call_id, "code": build_text(40)})
    for _ in range(2):
        conversation.add_calls(draw(_result_texts))
        conversation.items[-2]["caller"] = {"type": "program", "caller_id": call_id}
    conversation.add_items({"type": "program_output", "call_id": call_id, "result": "ok"})


def _add_gemini_code_execution(conversation, draw):
    conversation.add_calls(draw(_result_texts), has_reasoning=True)
    conversation.items[-2]["parts"][:0] = [
        {"executableCode": {"language": "PYTHON", "code": build_text(40)}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "ok"}},
    ]


_STEPS = {
    "chat": [_add_calls_with_empty_ids, _add_developer_message],
    "responses": [
        *(_add_responses_async_call, _add_responses_program, _add_deferred_call),
        *(_add_developer_message, _add_compaction),
    ],
    "anthropic": [
        *(_add_anthropic_server_call, _add_anthropic_async_call, _add_deferred_call),
        *(_add_anthropic_system_message, _add_anthropic_system_message, _add_compaction),
    ],
    "gemini": [_add_gemini_code_execution],
}


@st.composite
def generate_conversations(draw, format, has_special_steps=True):
    """Draw a conversation, and the history lengths at which a request would be sent."""
    system = draw(st.sampled_from(["Be brief.", build_text(200) + build_skill_page("s0", 60)]))
    conversation = Conversation(format, system, draw(st.sampled_from(_MODELS[format])))
    steps = st.just(_add_function_calls)
    if has_special_steps:
        steps |= st.sampled_from(_STEPS[format])
        conversation.fields |= {"tools": _TOOLS[format]} if format in _TOOLS else {}
    history_lengths = []
    for turn in range(draw(st.integers(3, 9))):
        question = build_text(draw(st.sampled_from([300, 40, 5])), f"question{turn}")
        question += draw(_skill_pages) if draw(st.integers(0, 5)) == 5 else ""
        conversation.add_user(question, has_image=draw(st.integers(0, 5)) == 5)
        history_lengths.append(len(conversation.items))
        for add_step in draw(st.lists(steps, max_size=5)):
            add_step(conversation, draw)
            history_lengths.append(len(conversation.items))
        answer = build_text(draw(st.sampled_from([400, 5])), f"answer{turn}")
        conversation.add_reply(answer, has_reasoning=draw(st.booleans()))
    return conversation, history_lengths
