"""Building request bodies in each format. Imports nothing from skillkit."""

import json
import random
import struct
from base64 import b64encode
from functools import cache

import pytest

MODELS = {
    "chat": "gpt-4o",
    "responses": "gpt-5",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-3.5-flash",
}
MESSAGES_KEYS = {
    "chat": "messages",
    "responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
}
LOAD_TOOL_NAMES = (
    *("load_skill", "mcp__s__load_skill", "mcp_s_load_skill", "s_load_skill", "s.load_skill"),
)
DROPPED_MESSAGES_NOTICE = "[Earlier messages were removed to fit the context window.]"
_WORDS = [" the", " cat", " sat", " on", " a", " red", " mat", " and", " ran", " home"]

parametrize_formats = pytest.mark.parametrize("format", MODELS)


@cache
def build_text(token_count, label="x"):
    """Return about `token_count` tokens that start with `label` and end with `label`-end."""
    return f"{label}{''.join(random.Random(label).choices(_WORDS, k=token_count))} {label}-end"


def build_skill_page(name, token_count=100, page=None):
    page_attributes = f' page="{page}" pages="3"' if page else ""
    body = build_text(token_count, f"body-{name}-{page or 1}")
    return f'<skill_content name="{name}"{page_attributes}>\n{body}\n</skill_content>'


def build_png_header(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(20)


def build_data_url(media_type, content):
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def build_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def build_user_request(content, **fields):
    return {"messages": [build_message("user", content)], **fields}


def build_tool_use(call_id, name="build", **fields):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}, **fields}


def build_tool_result(call_id, content="ok", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


class Conversation:
    """A history in one format. Each `add_` method returns the conversation."""

    def __init__(self, format, system="Be brief.", model=None):
        self.format, self.key, self.items = format, MESSAGES_KEYS[format], []
        self.fields = {"model": model or MODELS[format], "x_unknown": {"retained": [1]}}
        self._call_count = 0
        if format == "chat":
            self.items.append(build_message("system", system))
        elif format == "gemini":
            self.fields["systemInstruction"] = {"parts": [{"text": system}]}
        else:
            self.fields["instructions" if format == "responses" else "system"] = system

    def build_body(self, length=None):
        return {**self.fields, self.key: self.items[:length]}

    def create_call_id(self):
        self._call_count += 1
        return f"c{self._call_count}"

    def build_text_block(self, text):
        if self.format == "gemini":
            return {"text": text}
        return {"type": "input_text" if self.format == "responses" else "text", "text": text}

    def build_image_block(self):
        data = b64encode(build_png_header(700, 700)).decode()
        url = f"data:image/png;base64,{data}"
        return {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
            "anthropic": {"type": "image", "source": {"type": "base64", "data": data}},
            "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
        }[self.format]

    def add_items(self, *items):
        self.items += items
        return self

    def add_message(self, role, content):
        if self.format != "gemini":
            return self.add_items(build_message(role, content))
        parts = [{"text": content}] if isinstance(content, str) else content
        return self.add_items({"role": "model" if role == "assistant" else role, "parts": parts})

    def add_user(self, text, has_image=False):
        blocks = [self.build_text_block(text), self.build_image_block()]
        return self.add_message("user", blocks if has_image else text)

    def add_reply(self, text, has_reasoning=False):
        blocks = self.start_response(has_reasoning)
        return self.add_message(
            "assistant", [*blocks, self.build_text_block(text)] if blocks else text
        )

    def add_turns(self, turn_count, token_count=100):
        for _ in range(turn_count):
            index = len(self.items)
            self.add_user(build_text(token_count // 4, f"question{index}"))
            self.add_reply(build_text(token_count, f"answer{index}"))
        return self

    def add_calls(self, *results, tool="look_up", has_reasoning=False, user_text=None):
        """Add parallel calls and their results. Each result is its content, or (tool, content)."""
        calls = [
            (self.create_call_id(), *(result if type(result) is tuple else (tool, result)))
            for result in results
        ]
        blocks = self.start_response(has_reasoning)
        user_blocks = [self.build_text_block(user_text)] if user_text else []
        if self.format == "chat":
            tool_calls = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
                for id, name, _ in calls
            ]
            self.add_items(build_message("assistant", blocks or None, tool_calls=tool_calls))
            self.items += [build_message("tool", text, tool_call_id=id) for id, _, text in calls]
        elif self.format == "responses":
            for id, name, _ in calls:
                call = {"call_id": id, "name": name, "arguments": json.dumps({"q": "x"})}
                self.add_items({"type": "function_call", **call})
            for id, _, content in calls:
                self.add_items({"type": "function_call_output", "call_id": id, "output": content})
        elif self.format == "anthropic":
            uses = [build_tool_use(id, name) for id, name, _ in calls]
            self.add_message("assistant", blocks + uses)
            self.add_message("user", [build_tool_result(i, c) for i, _, c in calls] + user_blocks)
        else:
            parts = [{"functionCall": {"id": id, "name": name}} for id, name, _ in calls]
            parts[0] |= {"thoughtSignature": "c2ln" * 20} if has_reasoning else {}
            self.add_message("assistant", blocks + parts)
            responses = [{"id": i, "name": n, "response": {"output": c}} for i, n, c in calls]
            self.add_message("user", [{"functionResponse": r} for r in responses] + user_blocks)
        return self

    def start_response(self, has_reasoning):
        """Add a reasoning item, or return the reasoning blocks that start the next message."""
        id = f"r{len(self.items)}"
        if has_reasoning and self.format == "responses":
            item = {"type": "reasoning", "id": id, "summary": [], "encrypted_content": "e" * 100}
            self.add_items(item)
        elif has_reasoning and self.format == "gemini":
            return [{"text": build_text(20, id), "thought": True, "thoughtSignature": "c2ln"}]
        elif has_reasoning and "claude" in self.fields["model"]:
            return [{"type": "thinking", "thinking": build_text(20, id), "signature": id}]
        return []
