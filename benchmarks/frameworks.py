"""Each framework integration beside that framework's own trimming, judged on the wire.

    python -m benchmarks.frameworks [--turns N] [--window N]

It runs the conversation of the integration tests against the loopback mock provider. CPU time is
that of the whole process, so it includes the framework, the provider's SDK and the mock.
"""

import argparse
import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

from agents import RunConfig
from agents.extensions import ToolOutputTrimmer
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from pydantic_ai import UserPromptPart
from pydantic_ai.capabilities import ProcessHistory

from tests.integrations import conversation, frameworks
from tests.mock_provider import mock_provider

FORMATS = {"pydantic_ai": "anthropic", "langchain": "chat", "openai_agents": "responses"}
# The conversation's size for each prompt, rounded up, under the tokenizer that counts the most.
TOKENS_PER_PROMPT = 3_500


def keep_recent_prompts(prompt_count, messages):
    starts = [i for i, m in enumerate(messages) if isinstance(m.parts[-1], UserPromptPart)]
    return messages[starts[-prompt_count:][0] :]


def build_peer(framework, input_limit):
    """Return the name of the framework's own trimming, and a runner that uses it."""
    if framework == "pydantic_ai":
        capability = ProcessHistory(partial(keep_recent_prompts, input_limit // TOKENS_PER_PROMPT))
        return "ProcessHistory", partial(frameworks.run_pydantic_ai, capability=capability)
    if framework == "langchain":
        middleware = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=input_limit)])
        return "ContextEditingMiddleware", partial(frameworks.run_langchain, middleware=middleware)
    run_config = RunConfig(call_model_input_filter=ToolOutputTrimmer())
    return "ToolOutputTrimmer", partial(frameworks.run_openai_agents, attach=lambda _: run_config)


def print_measurements(label, run_conversation, input_limit):
    with mock_provider(conversation.answer_request) as requests:
        start = time.process_time()
        run_conversation()
        seconds = time.process_time() - start
    counts = conversation.count_input_tokens(requests)
    cells = [
        label,
        f"{sum(count > input_limit for count in counts)} of {len(counts)}",
        f"{conversation.compute_prefix_share(requests):.1%}",
        "yes" if "Task 0:" in requests[-1].text else "no",
        f"{seconds / len(requests) * 1e3:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_trimming(framework, prompts, roots, window):
    input_limit = window - frameworks.MAX_OUTPUT_TOKENS
    request_format = FORMATS[framework]
    run_skillkit = partial(
        frameworks.run_with_skills,
        framework,
        request_format=request_format,
        roots=roots,
        settings={"window": window},
    )
    with mock_provider(conversation.answer_request):
        run_skillkit(prompts[:2])  # Imports are not part of the time for each request.
    print_measurements(f"{framework}: skillkit", lambda: run_skillkit(prompts), input_limit)
    peer_name, run_peer = build_peer(framework, input_limit)
    print_measurements(
        f"{framework}: {peer_name}",
        lambda: asyncio.run(run_peer(prompts, request_format)),
        input_limit,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=200, help="the number of tool calls")
    parser.add_argument("--window", type=int, default=32_000)
    options = parser.parse_args()
    prompts = conversation.build_prompts(options.turns // conversation.CALLS_PER_PROMPT)
    print("| Trimming | Over the window | Prefix kept | First prompt kept | CPU ms a request |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as directory:
        roots = conversation.write_support_skills(Path(directory))
        for framework in FORMATS:
            compare_trimming(framework, prompts, roots, options.window)


if __name__ == "__main__":
    main()
