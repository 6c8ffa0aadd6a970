"""`SearchIndex`: the thread-safe interface of the search package."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from skillkit.cache import get_cache_directory, get_code_version
from skillkit.config import Settings
from skillkit.errors import InputError, SkillkitError
from skillkit.skill.model import Skill

if TYPE_CHECKING:
    from skillkit.search.embeddings import SkillEmbeddings
    from skillkit.search.store import IndexStore

IDLE_SECONDS = 2.0
# Indexing this many skills takes about a tenth of a second.
MAX_SKILLS_INDEXED_WITHOUT_WAIT = 128


@dataclass(frozen=True, slots=True)
class Match:
    """A skill that a search found. A higher `score` is a better fit to the same query."""

    skill: Skill
    score: float


class IndexNotReadyError(SkillkitError):
    """The caller declined to wait, and too many skills are not indexed yet."""


class SearchIndex:
    """Searches the skills that each call passes, indexing those that are new or changed.

    The index is saved in the cache under `cache_key`, or kept in memory if that is None. A call
    with the same `skills` object as the previous call does no indexing. Nothing is opened, and
    tantivy is not imported, before the first call.

    `embedding_model` names a Model2Vec model whose similarity is added to the scores. It is
    fetched from the hub on first use if `download` allows. Without the model, only words count.
    """

    def __init__(
        self, cache_key: str | None = None, embedding_model: str = "", *, download: bool = True
    ) -> None:
        self._cache_key, self._embedding_model = cache_key, embedding_model
        self._download = download
        self._lock = threading.Lock()
        self._store: IndexStore | None = None
        self._embeddings: dict[str, SkillEmbeddings | None] = {}  # Of the last model used.
        self._idle_deadline: float | None = None

    @classmethod
    def for_roots(cls, roots: Sequence[Path], settings: Settings, *, download: bool = True) -> Self:
        """Return the index that every process with these `roots` shares, under `settings`."""
        index = cls(ascii([str(root) for root in roots]), download=download)
        index.apply_settings(settings)
        return index

    def apply_settings(self, settings: Settings) -> None:
        """Use the embedding model of the user's `settings`. A project cannot start a download."""
        self._embedding_model = settings.user.values.search.embedding_model

    @property
    def is_saved(self) -> bool:
        """Whether the cache has every skill of the last call, so that no process indexes any."""
        return bool(self._store and self._store.is_saved)

    def sync(self, skills: Sequence[Skill]) -> None:
        """Index `skills` now, so that the next search need not. Searches wait meanwhile."""
        with self._open_store(skills):
            pass

    def save(self, skills: Sequence[Skill]) -> None:
        """Like `sync`, but write even a few changes to the cache, for other processes."""
        with self._open_store(skills, max_unsaved_changes=0):
            pass

    def search(self, skills: Sequence[Skill], query: str, limit: int) -> list[Match]:
        """Return up to `limit` of `skills` that fit `query`, which may be any text, best first."""
        from skillkit.search.query import parse_query
        from skillkit.search.ranking import rank_skills

        with self._open_store(skills) as (store, embeddings):
            similarities = embeddings.compute_similarities(query) if embeddings else {}
            ranked = rank_skills(store, parse_query(store, query), limit, similarities)
            return [Match(store.skills[key], score) for key, score in ranked]

    def find_relevant(
        self,
        skills: Sequence[Skill],
        prompt: str,
        limit: int,
        purpose: Literal["suggest", "load"] = "suggest",
        *,
        wait: bool = True,
    ) -> list[Match]:
        """Like `search`, but return only skills with enough evidence for `purpose`, often none.

        Unless `wait`, raise `IndexNotReadyError` instead of building the index or waiting for
        another process to build it.
        """
        from skillkit.search.relevance import THRESHOLDS, select_relevant_skills

        with self._open_store(skills, wait=wait) as (store, embeddings):
            ranked = select_relevant_skills(store, prompt, limit, THRESHOLDS[purpose], embeddings)
            return [Match(store.skills[key], score) for key, score in ranked]

    @contextmanager
    def _open_store(
        self, skills: Sequence[Skill], *, wait: bool = True, max_unsaved_changes: int | None = None
    ) -> Iterator[tuple[IndexStore, SkillEmbeddings | None]]:
        from skillkit.search.store import IndexStore

        max_new_skills = None if wait else MAX_SKILLS_INDEXED_WITHOUT_WAIT
        with self._lock:
            if self._store is None:
                key = self._cache_key
                self._store = IndexStore(None if key is None else get_index_directory(key))
            store = self._store
            is_ready = store.sync(skills, max_new_skills, max_unsaved_changes)
            if self._idle_deadline is None:
                threading.Thread(target=self._close_when_idle, args=[store], daemon=True).start()
            self._idle_deadline = time.monotonic() + IDLE_SECONDS
            embeddings = self._get_embeddings() if is_ready else None
            if not is_ready or (embeddings and not embeddings.sync(store.skills, max_new_skills)):
                raise IndexNotReadyError("the search index is not built yet", "Pass `wait=True`.")
            yield store, embeddings

    def _get_embeddings(self) -> SkillEmbeddings | None:
        model = self._embedding_model
        if model and model not in self._embeddings:
            self._embeddings = {model: _load_embeddings(model, self._download)}
        return self._embeddings.get(model)

    def _close_when_idle(self, store: IndexStore) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            with self._lock:
                if time.monotonic() >= (self._idle_deadline or 0):
                    store.close()
                    self._idle_deadline = None
                    return


def get_index_directory(cache_key: str) -> Path:
    """Return the cache directory of the index with `cache_key`, creating it if possible."""
    import tantivy

    versions = get_code_version("search", "skill"), tantivy.__version__  # type: ignore[attr-defined]
    return get_cache_directory("search", "\n".join((cache_key, *versions)))


def _load_embeddings(model: str, download: bool) -> SkillEmbeddings | None:
    """Return the embeddings for `model`, or None if it is unavailable: words still find skills."""
    try:
        from skillkit.search.embeddings import SkillEmbeddings, find_model_directory

        directory = find_model_directory(model, download=download)
        return SkillEmbeddings(directory) if directory else None
    except ImportError:
        cause = "skillkit was installed without its `semantic` extra"
    except InputError as error:
        cause = str(error)
    import logging

    logging.getLogger(__name__).warning("`search.embedding_model` has no effect: %s", cause)
    return None
