"""Total the tokens of several files, offline or with the provider's count."""

from typing import Any

from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import Model


class TokenTotals:
    """Accumulates `model`'s counts of files.

    With `exact`, the provider counts where the offline counter would estimate. With
    `include_pieces`, each file's record lists its tokens.
    """

    def __init__(self, model: Model, exact: bool, include_pieces: bool) -> None:
        self.files: list[dict[str, Any]] = []
        self._model, self._counter = model, counter_for(model)
        self._uses_provider = exact and not self._counter.exact
        self._include_pieces = include_pieces

    def add_file(self, path: str, text: str) -> None:
        """Count `text`, the content of `path`. Raises `ProviderError` if a provider refuses."""
        pieces = {"pieces": self._counter.split_tokens(text)} if self._include_pieces else {}
        if self._uses_provider:
            # Deferred, since importing the HTTP client takes longer than a cached count.
            from skillkit.providers.token_count import count_text

            tokens = count_text(self._model, text)
        else:
            [tokens] = self._counter.count_many([text])
        self.files.append({"path": path, **_build_size_fields(tokens, len(text)), **pieces})

    def to_json(self, window: int | None) -> dict[str, Any]:
        """Return the totals as `tokens --json` prints them; `window` overrides the model's."""
        tokens = sum(file["tokens"] for file in self.files)
        return {
            "model": self._model.name,
            "tokenizer": self._counter.name,
            "exact": self._counter.exact or self._uses_provider,
            "label": "counted by the provider" if self._uses_provider else self._counter.label,
            **_build_size_fields(tokens, sum(file["characters"] for file in self.files)),
            "at_most": tokens if self._uses_provider else self._counter.guard(tokens),
            "window": window or self._model.input_limit,
            "files": self.files,
        }


def _build_size_fields(tokens: int, characters: int) -> dict[str, Any]:
    ratio = round(characters / tokens, 2) if tokens else 0.0
    return {"tokens": tokens, "characters": characters, "characters_per_token": ratio}
