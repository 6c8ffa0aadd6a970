"""The files of an open model, from the Hugging Face Hub or a local directory."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import Struct

from skillkit.errors import NotFoundError, SkillkitError
from skillkit.filesystem import MIB, parse_json, read_text
from skillkit.schema import PositiveInteger, convert

MAX_CONFIG_BYTES = 16 * MIB
_INSTALL_HINT = 'Install the extra: `pip install ".[huggingface]"` in a clone of skillkit.'


class _WindowConfig(Struct):
    max_position_embeddings: PositiveInteger | None = None
    n_positions: PositiveInteger | None = None


def fetch_model_file(name: str, file_name: str) -> Path | None:
    """Return the path of `file_name` of the model `name`, or None if the model has no such file.

    A Hub name is downloaded once. Raises `NotFoundError` if the model cannot be reached.
    """
    directory = Path(os.path.expanduser(name))
    if os.path.isdir(directory):
        return (directory / file_name).absolute() if os.path.exists(directory / file_name) else None
    if directory.is_absolute() or name.startswith("."):
        hint = "Give the directory that holds the model's tokenizer.json and config.json."
        raise NotFoundError(f"there is no directory {name}", hint)
    if not find_spec("huggingface_hub"):
        message = f"{name} is a Hugging Face name, which needs `tokenizers`"
        raise SkillkitError(message, _INSTALL_HINT)
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # The Hub's cache also records that a file does not exist, so later runs work offline.
        if (cached := try_to_load_from_cache(name, file_name)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(name, file_name))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The Hub's errors and its HTTP library's share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise NotFoundError(
            f"cannot get {file_name} of {name} from Hugging Face: {cause}",
            "Check the name and the network, set HF_TOKEN for a gated model, or give a directory.",
        ) from error


def fetch_tokenizer_file(name: str) -> Path:
    """Return the path of the `tokenizer.json` of the model `name`. Raises `SkillkitError`."""
    if not (path := fetch_model_file(name, "tokenizer.json")):
        hint = "Name a model or directory that has one; transformers' `save_pretrained` writes it."
        raise NotFoundError(f"{name} has no tokenizer.json", hint)
    if not find_spec("tokenizers"):
        raise SkillkitError(f"counting for {name} needs `tokenizers`", _INSTALL_HINT)
    return path


def read_config(path: Path | None) -> dict[str, Any]:
    """Return the JSON object at `path`, or {} for None. Raises `InputError` if it is malformed."""
    data = parse_json(read_text(path, MAX_CONFIG_BYTES), path) if path else {}
    return convert(data, dict[str, Any], path)


def convert_text_config[T](config: dict[str, Any], target_type: type[T], source: object) -> T:
    """Convert the part of `config` that describes the text model, which multimodal models nest."""
    if config.get("text_config") is not None:
        return convert(config["text_config"], target_type, source, "text_config")
    return convert(config, target_type, source)


def get_config_window(config: dict[str, Any], source: object) -> int | None:
    """Return the context window in `config`, which was read from `source`, if it states one."""
    window_config = convert_text_config(config, _WindowConfig, source)
    return window_config.max_position_embeddings or window_config.n_positions


def read_model_window(name: str) -> int | None:
    """Return the context window of the model `name`. Raises `NotFoundError` if there is none."""
    fetch_tokenizer_file(name)
    path = fetch_model_file(name, "config.json")
    return get_config_window(read_config(path), path)
