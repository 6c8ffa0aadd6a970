"""Count with an open model's own tokenizer and chat template."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from skillkit.errors import InputError
from skillkit.filesystem import MIB, read_bytes, read_text
from skillkit.schema import convert
from skillkit.tokens.counters import TokenCounter
from skillkit.tokens.hub import (
    MAX_CONFIG_BYTES,
    fetch_model_file,
    fetch_tokenizer_file,
    read_config,
)

if TYPE_CHECKING:
    from jinja2 import Template
    from tokenizers import CompiledTokenizer

MAX_TOKENIZER_BYTES = 256 * MIB


class _NamedTemplate(Struct):
    name: str = ""
    template: str = ""


class _TokenizerConfig(Struct):
    chat_template: str | list[_NamedTemplate] | None = None


def open_counter(name: str) -> TokenCounter:
    """Return the counter for the Hub name or directory `name`. Raises `SkillkitError`."""
    path = fetch_tokenizer_file(name)
    return _create_counter(name, path, path.stat().st_mtime_ns)


@cache
def _create_counter(name: str, path: Path, modified_ns: int) -> TokenCounter:
    """`modified_ns` is only part of the cache key, so that a replaced file is read again."""
    return HuggingFaceCounter(name, path)


class HuggingFaceCounter(TokenCounter):
    """Counts with the `tokenizer.json` at `path`, which belongs to the model `name`."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path

    @cached_property
    def cache_key(self) -> str:
        return sha256(read_bytes(self._path, MAX_TOKENIZER_BYTES)).hexdigest()

    def count(self, text: str) -> int:
        return len(self._encode_text(text))

    def split_tokens(self, text: str) -> list[str]:
        return self._tokenizer.decode_tokens(self._encode_text(text))

    def count_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> int | None:
        if self._template is None:
            return None
        try:
            prompt = self._template.render(
                messages=messages, tools=tools or None, add_generation_prompt=True
            )
        except Exception as error:  # A template is a program, and can raise any exception.
            raise InputError(
                f"the chat template of {self.name} refuses these messages: {error}",
                "Use only the roles and content types that this model accepts.",
            ) from error
        return self.count(prompt)

    def _encode_text(self, text: str) -> list[int]:
        # Rust rejects lone surrogates. A special token's text counts as one token, as in a server.
        valid_text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        # Some files configure truncation or padding, which would falsify a count.
        encoding = self._tokenizer.encode(
            valid_text, add_special_tokens=False, padding=None, truncation=None
        )
        return encoding.ids

    @cached_property
    def _tokenizer(self) -> CompiledTokenizer:
        from tokenizers import Tokenizer

        text = read_text(self._path, MAX_TOKENIZER_BYTES)
        try:
            return Tokenizer.from_str(text).compile()
        except ValueError as error:
            hint = "Download or export the tokenizer again."
            raise InputError(f"{self._path} is not a tokenizer: {error}", hint) from error

    @cached_property
    def _template(self) -> Template | None:
        config_path = fetch_model_file(self.name, "tokenizer_config.json")
        config = read_config(config_path)
        source = convert(config, _TokenizerConfig, config_path).chat_template
        # A local template file takes precedence; the Hub is asked for one only when it is needed.
        if not source or os.path.exists(self._path.with_name("chat_template.jinja")):
            template_path = fetch_model_file(self.name, "chat_template.jinja")
            source = read_text(template_path, MAX_CONFIG_BYTES) if template_path else None
        if isinstance(source, list):
            source = next((entry.template for entry in source if entry.name == "default"), None)
        if not source:
            return None
        special_tokens = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and value is not None
        }
        return _compile_template(source, special_tokens, self.name)


def _compile_template(source: str, special_tokens: dict[str, Any], model_name: str) -> Template:
    """Compile the chat template `source` with the globals that transformers provides."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    def format_json(value: object, **options: Any) -> str:
        return json.dumps(value, **{"ensure_ascii": False, **options})

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = format_json  # Jinja's own escapes for HTML and sorts keys.
    functions = {
        "raise_exception": raise_exception,
        "strftime_now": lambda time_format: datetime.now().strftime(time_format),
    }
    # The generation tag only marks text for training; an empty `with` block has no effect either.
    source = re.sub(r"(\{%-?\s*+(?:end)?)generation(?=\s*+-?%\})", r"\1with", source)
    try:
        return environment.from_string(source, special_tokens | functions)
    except TemplateError as error:
        hint = "Correct the template, or download the model's files again."
        raise InputError(
            f"the chat template of {model_name} is not valid: {error}", hint
        ) from error
