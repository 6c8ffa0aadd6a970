"""A chat agent with skills and a bounded context, in one process and with no server.

    python examples/chat_agent.py qwen3 --window 8192 --tokenizer Qwen/Qwen3-8B

It talks to Ollama, or to the OpenAI-compatible endpoint that OPENAI_BASE_URL names. Start Ollama
with OLLAMA_CONTEXT_LENGTH set to the same window: its default may be smaller, and it truncates
prompts silently. Without --tokenizer, the counts for a local model are estimates.
"""

import argparse
import json
import os
import sys
from collections import Counter
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from skillkit import Allocator, Library, SkillkitError, Tools

MAX_STEPS = 20
OLLAMA_BASE_URL = "http://localhost:11434/v1"


def request_completion(body):
    base_url = os.environ.get("OPENAI_BASE_URL")
    url = f"{(base_url or OLLAMA_BASE_URL).rstrip('/')}/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    if base_url and (key := os.environ.get("OPENAI_API_KEY", "").strip()):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urlopen(request, timeout=600) as response:
            return json.load(response)
    except HTTPError as error:
        sys.exit(f"error: {url} answered {error.code}: {error.read(500).decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"error: cannot reach {url}: {error}\nhint: Start Ollama, or set OPENAI_BASE_URL.")


def run_turn(model, history, tools, allocator):
    """Let the model call tools until it answers. `history` stays whole; each request is fitted."""
    token_totals = Counter()
    for _ in range(MAX_STEPS):
        # The catalog is part of the description of load_skill.
        fit = allocator.fit({"model": model, "messages": history, "tools": tools.openai()})
        reply = request_completion(fit.request)
        usage = reply.get("usage") or {}
        if usage.get("prompt_tokens"):
            allocator.correct(fit, usage)
        token_totals["read"] += usage.get("prompt_tokens", 0)
        token_totals["written"] += usage.get("completion_tokens", 0)
        input_details = usage.get("prompt_tokens_details") or {}
        token_totals["cached"] += input_details.get("cached_tokens") or 0
        message = reply["choices"][0]["message"]
        history.append(message)
        if not message.get("tool_calls"):
            print(message["content"])
            break
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            print(f"  {name} {arguments}")
            history.append(tools.call(name, arguments).openai(call["id"]))
    else:
        print(f"Stopped after {MAX_STEPS} steps.")
    print(
        f"[read {token_totals['read']:,} ({token_totals['cached']:,} cached), "
        f"written {token_totals['written']:,}; "
        f"context {fit.tokens:,} of {fit.limit:,}, {len(fit.dropped)} dropped]"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--window", type=int, default=8_192, help="the model's context, in tokens")
    parser.add_argument("--tokenizer", help="the model's Hugging Face name or directory")
    parser.add_argument("--root", action="append", help="a directory of skills")
    args = parser.parse_args()
    tools = Tools(Library(args.root))
    allocator = Allocator(args.tokenizer or args.model, args.window, reserve=args.window // 8)
    history = [{"role": "system", "content": tools.offer.instructions}]
    while True:
        if question := input("> ").strip():
            content = f"{question}\n\n{tools.suggest(question)}".strip()
            history.append({"role": "user", "content": content})
            run_turn(args.model, history, tools, allocator)


if __name__ == "__main__":
    try:
        main()
    except EOFError, KeyboardInterrupt:
        print()
    except SkillkitError as error:
        sys.exit(f"error: {error}")
