"""A long tool-using conversation, and measurements of the requests that it puts on the wire."""

import json
import re
from itertools import pairwise, takewhile

from skillkit import Allocator
from tests.mock_provider import ReasonedAnswer, ToolCall
from tests.support import write_skill

CALLS_PER_PROMPT = 4
SKILL_MARKER = "Refund at most 30 days after delivery."


def write_support_skills(root):
    body = f"{SKILL_MARKER}\n\n" + "Check the order, then explain the decision.\n" * 100
    description = (
        "Decides refund requests under the refund policy. Use when a customer wants a refund."
    )
    write_skill(root / "refund-policy", description, body)
    write_skill(root / "pdf-forms", "Fills PDF forms. Use when a PDF form has fields to fill.")
    return [root]


def build_prompts(count):
    first_prompt = "Task 0: a customer wants a refund, what does the refund policy say?"
    return [first_prompt, *(f"Task {index}: look up these orders." for index in range(1, count))]


def answer_request(request):
    """Call `CALLS_PER_PROMPT` tools for each prompt. The very first call loads a skill."""
    task_index = int(re.search(r"Task (\d+)", request.question)[1])
    call_index = len(request.results)
    if call_index >= CALLS_PER_PROMPT:
        return f"The orders of task {task_index} have shipped."
    if (task_index, call_index) == (0, 0) and "load_skill" in request.tools:
        return ToolCall("load_skill", {"name": "refund-policy"})
    return ToolCall("fetch_order", {"number": task_index * CALLS_PER_PROMPT + call_index})


def answer_with_reasoning(request):
    """Like `answer_request`, with reasoning before each reply and two orders in each step."""
    answer = answer_request(request)
    if isinstance(answer, ToolCall) and answer.tool == "fetch_order":
        answer = [answer, ToolCall("fetch_order", {"number": -answer.arguments["number"]})]
    return ReasonedAnswer("Check each order first. " * 40, answer)


def count_input_tokens(requests):
    """Return the tokens of each request in its provider's format, not the integration's own."""
    allocator = Allocator(format=requests[0].format)
    return [allocator.count(request.body) for request in requests]


def compute_prefix_share(requests):
    """Return the share of all input that is in leading items equal to the previous request's."""
    item_lists = [
        [*map(request.body.get, ("tools", "system", "instructions")), *request.messages]
        for request in requests
    ]
    shared_length = total_length = 0
    for previous_items, items in pairwise(item_lists):
        pairs = takewhile(lambda pair: pair[0] == pair[1], zip(previous_items, items, strict=False))
        shared_length += len(json.dumps([item for item, _ in pairs]))
        total_length += len(json.dumps(items))
    return shared_length / total_length
