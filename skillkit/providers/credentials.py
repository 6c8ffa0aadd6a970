"""Each provider's base URL and API key, from the variables that its own SDK reads."""

import os
from typing import NamedTuple

from skillkit.errors import SkillkitError


class _ProviderVariables(NamedTuple):
    url_variable: str
    default_url: str
    key_variables: tuple[str, ...]
    key_header: str


_PROVIDERS = {
    "anthropic": _ProviderVariables(
        "ANTHROPIC_BASE_URL", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "x-api-key"
    ),
    "openai": _ProviderVariables(
        "OPENAI_BASE_URL", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "Authorization"
    ),
    "gemini": _ProviderVariables(
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "x-goog-api-key",
    ),
}


def get_endpoint(provider: str, parameter_name: str) -> tuple[str, dict[str, str]]:
    """Return the base URL and the request headers for `provider`.

    Raises `SkillkitError` if a key is needed and unset. The error names `parameter_name`, the
    parameter that asked for the provider.
    """
    variables = _PROVIDERS[provider]
    base_url = read_variable(variables.url_variable).rstrip("/") or variables.default_url
    key = next(filter(None, map(read_variable, variables.key_variables)), "")
    # The user's own server may need no key.
    if base_url == variables.default_url and not key:
        names = " or ".join(variables.key_variables)
        hint = f"Set {names}, or leave out `{parameter_name}=` to work offline."
        raise SkillkitError(f"`{parameter_name}=` needs an API key", hint)
    headers = {"anthropic-version": "2023-06-01"} if provider == "anthropic" else {}
    if key:
        headers[variables.key_header] = f"Bearer {key}" if provider == "openai" else key
    return base_url, headers


def read_variable(name: str) -> str:
    """Return the environment variable `name` without surrounding whitespace; "" if it is unset."""
    return os.environ.get(name, "").strip()
