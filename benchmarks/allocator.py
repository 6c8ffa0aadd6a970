"""The allocator beside langchain-core's `trim_messages`, over 200-turn conversations.

    python benchmarks/allocator.py [--turns N] [--window N] [--alone]

Run it where langchain-core is installed too, or pass --alone. Each turn, both trimmers are given
the whole history. The prefix is the leading messages that equal the previous request's. Cost is
input only, at $3 a million: the prefix at 0.1 times that, and the rest at 1.25 times.
"""

import argparse
import json
import random
import time
from dataclasses import dataclass
from functools import cache
from statistics import mean

from skillkit import Allocator
from skillkit.tokens import vocabulary
from skillkit.tokens.counters import counter_for

MODEL = "gpt-5.6-sol"
DOLLARS_PER_TOKEN = 3e-6
CACHE_READ_RATIO, CACHE_WRITE_RATIO = 0.1, 1.25

count_tokens = counter_for(MODEL).count


@dataclass(frozen=True)
class TurnMeasurement:
    cpu_seconds: float
    tokens: int
    prefix_tokens: int
    has_changed_prefix: bool
    is_window_full: bool


def build_conversation(turn_count, has_tools):
    """Return the messages, and the length of the history in each turn's request."""
    rng = random.Random(int(has_tools))
    tokens = vocabulary.get_encoding("o200k_base").decode_tokens_bytes(range(1_000, 20_000))
    words = [t.decode() for t in tokens if t[:1] == b" " and t[1:].isalpha() and t.islower()]

    def build_message(role, token_count, **fields):
        return {"role": role, "content": "".join(rng.choices(words, k=token_count)), **fields}

    messages, history_lengths = [build_message("system", 2_000)], []
    for turn in range(turn_count):
        messages.append(build_message("user", 100))
        if has_tools:
            function = {"name": "look_up", "arguments": json.dumps({"query": rng.choice(words)})}
            call = {"id": f"call_{turn}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append(build_message("tool", 500, tool_call_id=call["id"]))
        history_lengths.append(len(messages))
        messages.append(build_message("assistant", 400))
    return messages, history_lengths


def create_skillkit_trimmer(messages, window):
    allocator = Allocator(MODEL, window, reserve=0)
    return lambda length: allocator.fit({"messages": messages[:length]}).request["messages"]


def create_langchain_trimmer(messages, window):
    from langchain_core.messages import convert_to_messages, trim_messages

    converted_messages = convert_to_messages(messages)
    originals_by_id = dict(zip(map(id, converted_messages), messages, strict=True))

    def trim_history(length):
        retained_messages = trim_messages(
            converted_messages[:length],
            max_tokens=window,
            token_counter=lambda batch: sum(count_tokens(message.content) for message in batch),
            strategy="last",
            start_on="human",
            include_system=True,
        )
        return [originals_by_id[id(message)] for message in retained_messages]

    return trim_history


def measure_turns(trim_history, messages, history_lengths, window):
    """Token counts are of content alone, and are computed here, not by the trimmer."""
    count_cached = cache(count_tokens)

    def count_messages(batch):
        return sum(count_cached(message["content"]) for message in batch)

    measurements, previous_messages = [], []
    for length in history_lengths:
        start_time = time.process_time()
        sent_messages = trim_history(length)
        cpu_seconds = time.process_time() - start_time
        matches = [a == b for a, b in zip(previous_messages, sent_messages, strict=False)]
        prefix_length = [*matches, False].index(False)
        measurements.append(
            TurnMeasurement(
                cpu_seconds,
                tokens=count_messages(sent_messages),
                prefix_tokens=count_messages(sent_messages[:prefix_length]),
                has_changed_prefix=prefix_length < len(previous_messages),
                is_window_full=count_messages(messages[:length]) > window,
            )
        )
        previous_messages = sent_messages
    return measurements


def compute_cost(turns):
    return DOLLARS_PER_TOKEN * sum(
        CACHE_READ_RATIO * t.prefix_tokens + CACHE_WRITE_RATIO * (t.tokens - t.prefix_tokens)
        for t in turns
    )


def compute_mean_milliseconds(turns):
    return mean(turn.cpu_seconds for turn in turns) * 1e3


def format_row(name, turns, window):
    full_turns = [turn for turn in turns if turn.is_window_full]
    cells = [
        name,
        f"{sum(t.prefix_tokens for t in full_turns) / sum(t.tokens for t in full_turns):.1%}",
        f"{mean(turn.tokens for turn in full_turns) / window:.1%}",
        sum(turn.has_changed_prefix for turn in turns),
        f"${compute_cost(turns):.2f} (${compute_cost(full_turns):.2f})",
        f"{compute_mean_milliseconds(turns):.1f} ({compute_mean_milliseconds(full_turns):.1f})",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--window", type=int, default=32_000)
    parser.add_argument("--alone", action="store_true", help="omit langchain-core")
    options = parser.parse_args()
    factories = {"skillkit": create_skillkit_trimmer}
    if not options.alone:
        factories["trim_messages"] = create_langchain_trimmer
    print(
        "| Trimmer | Prefix kept, once full | Window used, once full | Prefix breaks "
        "| Cost (once full) | CPU ms a turn (once full) |\n" + "|---" * 6 + "|"
    )
    for label, has_tools in (("chat", False), ("tools", True)):
        messages, history_lengths = build_conversation(options.turns, has_tools)
        for name, create_trimmer in factories.items():
            trimmer = create_trimmer(messages, options.window)
            turns = measure_turns(trimmer, messages, history_lengths, options.window)
            if not turns[-1].is_window_full:
                parser.error("the window never fills: raise --turns or lower --window")
            print(format_row(f"{label}: {name}", turns, options.window), flush=True)


if __name__ == "__main__":
    main()
