"""Each integration runs under its real framework, and is judged by what reaches the provider."""

import sys
from base64 import b64decode
from itertools import pairwise
from pathlib import Path

import pytest
from pydantic import Field, create_model

from skillkit import Allocator, DoesNotFitError, SkillkitError
from skillkit.integrations.base import SkillIntegration
from tests.context.validity import assert_valid
from tests.integrations.conversation import (
    CALLS_PER_PROMPT,
    SKILL_MARKER,
    answer_request,
    answer_with_reasoning,
    build_prompts,
    compute_prefix_share,
    count_input_tokens,
    write_support_skills,
)
from tests.integrations.frameworks import MAX_OUTPUT_TOKENS, SYSTEM_TEXT, run_with_skills
from tests.mock_provider import ToolCall, mock_provider
from tests.support import write_files

PIXEL_PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents"]
MCP_COMMAND = [sys.executable, str(Path(__file__).with_name("warehouse_server.py"))]


@pytest.fixture
def run_agent(project):
    """Return a function that runs a conversation, and returns its requests and stored history."""
    roots = write_support_skills(project / "skills")

    def run(
        framework, prompts, request_format="chat", model=answer_request, options=None, **settings
    ):
        with mock_provider(model) as requests:
            history = run_with_skills(
                framework, prompts, request_format, roots, settings, **(options or {})
            )
        return requests, history

    return run


def assert_requests_fit(requests, window):
    counts = count_input_tokens(requests)
    assert 0.8 * window < max(counts) + MAX_OUTPUT_TOKENS <= window
    for request in requests:
        assert_valid(request.format, request.body, request.body)
        assert SYSTEM_TEXT in request.text
    assert all(SKILL_MARKER in request.text for request in requests[1:])


@pytest.mark.parametrize(
    ("framework", "request_format"),
    [("pydantic_ai", "anthropic"), ("langchain", "chat"), ("openai_agents", "responses")],
)
def test_200_tool_turns_fit_32000_tokens(run_agent, framework, request_format):
    prompts = build_prompts(200 // CALLS_PER_PROMPT)
    requests, history = run_agent(framework, prompts, request_format, window=32_000)
    assert len(requests) == 200 + len(prompts)
    assert {bool(request.body.get("stream")) for request in requests} == {False, True}
    assert_requests_fit(requests, 32_000)
    assert compute_prefix_share(requests) >= 0.9
    assert "order 1, item 39" not in requests[-1].text
    assert all(f"order {number}, item 39" in history for number in range(1, 200))


@pytest.mark.parametrize(
    ("framework", "output_version"),
    [("pydantic_ai", None), ("langchain", "v0"), ("langchain", "v1"), ("openai_agents", None)],
)
def test_openai_reasoning_stays_with_its_response(run_agent, framework, output_version):
    options = output_version and {"model_settings": {"output_version": output_version}}
    requests, _ = run_agent(
        framework, build_prompts(4), "responses", answer_with_reasoning, options, window=9_000
    )
    assert_requests_fit(requests, 9_000)
    for request in requests:
        for previous_item, item in pairwise(request.messages):
            if item.get("id", "").startswith(("msg_", "fc_")):
                assert previous_item.get("type") in ("reasoning", "function_call")


@pytest.mark.parametrize(
    ("framework", "output_version"),
    [("pydantic_ai", None), ("langchain", "v0"), ("langchain", "v1")],
)
def test_claude_thinking_is_removed_after_trimming(run_agent, framework, output_version):
    options = output_version and {"model_settings": {"output_version": output_version}}
    requests, history = run_agent(
        framework, build_prompts(3), "anthropic", answer_with_reasoning, options, window=11_000
    )
    assert_requests_fit(requests, 11_000)
    assert "Check each order" in requests[1].text
    assert "Check each order" not in requests[-1].text
    assert history.count("Check each order") >= 40 * len(requests)


@pytest.mark.parametrize(
    ("framework", "name", "value"),
    [
        ("pydantic_ai", "openai_previous_response_id", "resp_1"),
        ("pydantic_ai", "openai_conversation_id", "conv_1"),
        ("langchain", "use_previous_response_id", True),
    ],
)
def test_history_on_server_is_rejected(run_agent, framework, name, value):
    with pytest.raises(SkillkitError, match=f"{name} refers to content on the server"):
        run_agent(framework, ["Hello"], "responses", options={"model_settings": {name: value}})


def test_openai_agents_history_on_server_is_rejected(run_agent):
    options = {"run_options": {"session": None, "auto_previous_response_id": True}}
    with pytest.raises(SkillkitError, match="previous_response_id"):
        run_agent("openai_agents", build_prompts(1), "responses", options=options)


def test_default_output_limit_of_chat_anthropic_is_not_reserved(run_agent):
    options = {"model_settings": {"max_tokens": None}}
    [request], _ = run_agent(
        "langchain", ["Hello"], "anthropic", lambda request: "Done.", options, window=32_000
    )
    assert request.body["max_tokens"] > 32_000


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_old_prompt_images_are_cleared(run_agent, framework):
    from pydantic_ai import UploadedFile

    def build_prompt(text):
        if framework == "pydantic_ai":
            return [text, UploadedFile("file-1", "openai", media_type="image/png")]
        blocks = [{"type": "input_text", "text": text}]
        blocks.append({"type": "input_image", "file_id": "file-1", "detail": "auto"})
        return blocks if framework == "langchain" else [{"role": "user", "content": blocks}]

    prompts = [build_prompt(f"Photo {index}.") for index in range(3)]
    requests, _ = run_agent(framework, prompts, "responses", lambda _: "Done.", window=32_000)
    assert [request.text.count("file-1") for request in requests] == [1, 1, 1]
    assert all(f"Photo {index}." in requests[-1].text for index in range(3))


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_mcp_tool_definitions_are_counted(run_agent, framework):
    options = {"mcp_command": MCP_COMMAND}
    requests, _ = run_agent(framework, build_prompts(4), options=options, window=10_000)
    assert "get_stock_9" in requests[-1].tools
    assert_requests_fit(requests, 10_000)


@pytest.mark.parametrize(
    ("framework", "option"),
    [
        ("pydantic_ai", "output_type"),
        ("langchain", "response_format"),
        ("openai_agents", "output_type"),
    ],
)
def test_output_schema_is_counted(run_agent, framework, option):
    schema = create_model("Report", summary=(str, Field(description="One sentence. " * 3_000)))
    with pytest.raises(DoesNotFitError):
        run_agent(framework, ["Hello"], options={option: schema}, window=9_000)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_suggestion_is_sent_but_not_stored(run_agent, framework):
    prompts = [build_prompts(1)[0], "yes go ahead"]
    requests, history = run_agent(framework, prompts, model=lambda request: "Done.")
    suggestion = requests[0].question.removeprefix(prompts[0]).strip()
    assert "refund-policy" in suggestion
    assert requests[1].question == "yes go ahead"
    assert requests[1].messages[: len(requests[0].messages)] == requests[0].messages
    assert suggestion[:20] not in history


def test_suggest_false_leaves_prompts_unchanged(run_agent):
    prompts = build_prompts(1)
    [request], _ = run_agent("langchain", prompts, model=lambda request: "Done.", suggest=False)
    assert request.question == prompts[0]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_failed_skill_call_reaches_the_model(run_agent, framework):
    def call_misspelled_skill(request):
        return "Done." if request.results else ToolCall("load_skill", {"name": "refund-polcy"})

    requests, _ = run_agent(framework, ["Hello"], model=call_misspelled_skill)
    assert "Did you mean: refund-policy" in requests[-1].results[0]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_allocator_options_apply(run_agent, framework):
    async def summarise(messages):
        assert "skillkit_" not in str(messages)
        return "Some orders were checked."

    allocator = Allocator(
        window=4_300, is_pinned=lambda message: "order 2," in str(message), summariser=summarise
    )
    requests, _ = run_agent(framework, build_prompts(6), allocator=allocator)
    assert "Some orders were checked." in requests[-1].text
    assert "order 2, item 39" in requests[-1].text
    assert "order 3, item 39" not in requests[-1].text


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_image_result_reaches_the_model(run_agent, project, framework):
    def read_image(request):
        arguments = {"name": "pdf-forms", "path": "form.png"}
        return "Done." if request.results else ToolCall("read_skill_file", arguments)

    write_files(project, {"skills/pdf-forms/form.png": b64decode(PIXEL_PNG_BASE64)})
    requests, _ = run_agent(framework, ["Hello"], "responses", read_image)
    assert f"data:image/png;base64,{PIXEL_PNG_BASE64}" in requests[-1].text


def test_window_and_allocator_together_are_refused():
    with pytest.raises(SkillkitError, match="both `window=` and `allocator=`"):
        SkillIntegration(window=8_000, allocator=Allocator())
