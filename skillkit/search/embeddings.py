"""Similarity between a query and each skill, from a Model2Vec model. Needs the `semantic` extra."""

import os
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import numpy as np
from model2vec_rs import StaticModel

from skillkit.cache import Cache, get_code_version
from skillkit.errors import InputError
from skillkit.search.fields import read_skill_text
from skillkit.skill.model import Skill

MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json")
MAX_EMBEDDED_LENGTH = 6_000
BODY_WEIGHT = 0.5  # Relative to the name and the description.
# Unrelated texts reach about this cosine similarity, so only the excess counts.
BASELINE_SIMILARITY = 0.15

_HINT = "Set `search.embedding_model` to a Model2Vec model's hub name or directory, or remove it."


class SkillEmbeddings:
    """The vectors of one set of skills, from the Model2Vec model in `model_directory`.

    Raises `InputError` if the directory holds no such model.
    """

    def __init__(self, model_directory: Path) -> None:
        try:
            stats = [os.stat(model_directory / name) for name in MODEL_FILES]
            self._model = StaticModel.from_pretrained(
                model_directory, normalize=True, max_length=None
            )
        except (OSError, ValueError, RuntimeError) as error:
            message = f"cannot load the embedding model in {model_directory}: {error}"
            raise InputError(message, _HINT) from None
        versions = get_code_version("search"), [(s.st_size, s.st_mtime_ns) for s in stats]
        self._cache = Cache[bytes]("embeddings", ascii((str(model_directory), versions)), bytes)
        self._keys: list[int] = []
        self._vectors = np.zeros((0, self._model.dim), np.float32)

    def sync(self, skills: Mapping[int, Skill], max_new_skills: int | None = None) -> bool:
        """Load or compute the vectors of `skills`, given by key. Return whether that was done.

        It is not done if the cache lacks more than `max_new_skills` of them.
        """
        if list(skills) == self._keys:
            return True
        vectors = dict(zip(self._keys, self._vectors, strict=True))
        digests = {key: _hash_content(skills[key]) for key in skills.keys() - vectors.keys()}
        cached = self._cache.get(digests.values())
        new_keys = [key for key, digest in digests.items() if digest not in cached]
        if max_new_skills is not None and len(new_keys) > max_new_skills:
            return False
        computed = {}
        for key in new_keys:
            text = read_skill_text(skills[key])
            cached[digests[key]] = self._embed_skill(skills[key], text[1] if text else "")
            if text:  # Otherwise the file has changed since the scan, and the vector lacks a body.
                computed[digests[key]] = cached[digests[key]]
        self._cache.put(computed)
        vectors |= {key: np.frombuffer(cached[digests[key]], np.float16) for key in digests}
        self._keys = list(skills)
        self._vectors = np.array([vectors[key] for key in skills], np.float32)
        return True

    def compute_similarities(self, text: str) -> dict[int, float]:
        """Return each skill's similarity to `text` above the baseline, by key, where positive."""
        if not self._keys:
            return {}
        similarities = self._vectors @ self._embed_text(text) - BASELINE_SIMILARITY
        indices = np.flatnonzero(similarities > 0).tolist()
        keys = map(self._keys.__getitem__, indices)
        return dict(zip(keys, similarities[indices].tolist(), strict=True))

    def _embed_skill(self, skill: Skill, body: str) -> bytes:
        # Embedded separately, so that a long body does not outweigh the description.
        summary = f"{skill.name.replace('-', ' ')}. {skill.description}"
        vector = self._embed_text(summary) + BODY_WEIGHT * self._embed_text(body)
        return bytes((vector / (np.linalg.norm(vector) or 1)).astype(np.float16).data)

    def _embed_text(self, text: str) -> np.typing.NDArray[np.float32]:
        return self._model.encode(text[:MAX_EMBEDDED_LENGTH].encode(errors="replace").decode())


def find_model_directory(model: str, *, download: bool) -> Path | None:
    """Return the directory of `model`, which is a directory or a name on the Hugging Face hub.

    A hub model is downloaded on first use, with progress on stderr; unless `download`, the result
    is None instead. Raises `InputError` if the download fails.
    """
    if (directory := Path(os.path.expanduser(model))).is_absolute():
        return directory
    # Importing the hub's client, just to find a downloaded model, would double a hook's time.
    locations = Cache[Path]("embedding-models", "", Path)
    location = locations.get([model]).get(model)
    if location and all(os.path.exists(location / name) for name in MODEL_FILES):
        return location
    if not download:
        return None
    from huggingface_hub import snapshot_download

    try:
        location = Path(snapshot_download(model, allow_patterns=list(MODEL_FILES)))
    except Exception as error:  # The client raises errors of its own, of httpx and of the system.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot download the embedding model {model!r}: {cause}", _HINT) from None
    locations.put({model: location})
    return location


def _hash_content(skill: Skill) -> str:
    return sha256(ascii((skill.digest, skill.name, skill.description)).encode()).hexdigest()[:32]
