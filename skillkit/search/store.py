"""Keep the shards in sync with a set of skills: most in the cache, the latest edits in memory.

Writing each edit to disk would make tantivy merge the whole index at every eighth one.
"""

import os
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from zlib import crc32

from tantivy import Query

from skillkit.filesystem import write_atomic
from skillkit.search.fields import build_fields, read_skill_text
from skillkit.search.profile import SkillProfile
from skillkit.search.shard import Entry, Shard
from skillkit.skill.model import Skill

MAX_UNSAVED_CHANGES = 64
MAX_CACHED_PROFILES = 1_024  # About 20 kB each.
_MAX_CACHED_COUNTS = 16_384
_MAX_WRITER_THREADS = 4
_INDEX_ERRORS = (OSError, ValueError)  # tantivy reports every failure as ValueError.


class IndexStore:
    """The indexed terms of exactly one set of skills. Safe between processes, but not threads.

    The saved shard is in `cache_directory`. Without one, every skill is indexed in memory.
    """

    def __init__(self, cache_directory: Path | None) -> None:
        self._cache_directory = cache_directory
        self._source: Sequence[Skill] | None = None
        self.skills: dict[int, Skill] = {}  # By key; see `compute_key`.
        self._shards: list[Shard] = []
        self._memory_shard: Shard | None = None
        self._fingerprint = b""  # Of the saved shard's files when it was opened.
        # A key identifies the content, so a profile never becomes stale.
        self.get_profile = lru_cache(MAX_CACHED_PROFILES)(self._build_profile)
        self.count_skills = lru_cache(_MAX_CACHED_COUNTS)(self._count_skills)

    @property
    def is_saved(self) -> bool:
        """Whether the saved shard had every skill at the last `sync`."""
        return self._memory_shard is None

    def sync(
        self,
        skills: Sequence[Skill],
        max_new_skills: int | None = None,
        max_unsaved_changes: int | None = None,
    ) -> bool:
        """Make the store hold `skills` and no others. Return whether it does.

        With `max_new_skills`, neither write to the cache nor wait for its lock, and return False
        if it lacks more skills than that. Otherwise write to the cache if it differs in more than
        `max_unsaved_changes` skills, which by default is a small part of the library.
        """
        if max_unsaved_changes is None:
            max_unsaved_changes = min(MAX_UNSAVED_CHANGES, len(skills) // 10)
        else:
            self.close()
        if skills is not self._source:
            self.close()
            self.skills = {compute_key(skill): skill for skill in skills}
            self._source = skills
            self.count_skills.cache_clear()
            self.__dict__.pop("vocabulary", None)
        # The files are mapped into memory, so reading one that was overwritten could crash.
        if self._shards and self._fingerprint == self._compute_fingerprint():
            return True
        self.close()
        saved = self._open_saved_shard()
        if max_new_skills is None and self._count_changes(saved) > max_unsaved_changes:
            saved = self._save_shard(max_unsaved_changes)
        unsaved_keys = self.skills.keys() - (saved.keys if saved else ())
        if max_new_skills is not None and len(unsaved_keys) > max_new_skills:
            return False
        # A failed update leaves the shard unusable, so it is put back only on success.
        shard, self._memory_shard = self._memory_shard, None
        if unsaved_keys:
            shard = shard or Shard()
            if shard.keys != unsaved_keys:
                self._update_shard(shard, unsaved_keys)
            self._memory_shard = shard
        if saved:
            saved.hide_documents(saved.keys - self.skills.keys())
        self._shards = [shard for shard in (saved, self._memory_shard) if shard]
        return True

    def close(self) -> None:
        """Close the cache's files. While they are open, tantivy polls them twice a second."""
        self._shards = []

    def _count_skills(self, field: str, term: str) -> int:
        """Return the number of skills that have `term` in `field`."""
        return sum(shard.count_documents(field, term) for shard in self._shards)

    @cached_property
    def vocabulary(self) -> str:
        """The words of names and descriptions, also of removed skills, with spaces around each."""
        return " ".join(["", *(word for shard in self._shards for word in shard.list_words()), ""])

    def retrieve_keys(self, query: Query, limit: int) -> list[int]:
        """Return the keys of the top `limit` matches of `query`, with ties in id order."""
        scores: dict[int, float] = {}
        for shard in self._shards:
            scores |= shard.search(query, max(1, min(limit, len(self.skills))))
        return sorted(scores, key=lambda key: (-scores[key], self.skills[key].id))[:limit]

    def _build_profile(self, key: int) -> SkillProfile:
        shard = next(shard for shard in self._shards if key in shard.keys)
        return SkillProfile(self.skills[key], shard.read_text(key))

    def _compute_fingerprint(self) -> bytes:
        """Return the names, sizes and modification times of the saved shard's files."""
        with suppress(OSError):
            if self._cache_directory:
                with os.scandir(self._cache_directory / "index") as entries:
                    # Files that start with a dot are tantivy's locks and bookkeeping.
                    files = {e.name: e.stat() for e in entries if not e.name.startswith(".")}
                states = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files.items()]
                return ascii(sorted(states)).encode()
        return b""

    def _open_saved_shard(self) -> Shard | None:
        """Return the saved shard, if its files are as the last complete write left them.

        tantivy itself reads a damaged file without reporting an error.
        """
        self._fingerprint = self._compute_fingerprint()
        if self._cache_directory and self._fingerprint:
            with suppress(*_INDEX_ERRORS):
                if (self._cache_directory / "fingerprint").read_bytes() == self._fingerprint:
                    return Shard(self._cache_directory / "index")
        return None

    def _count_changes(self, saved: Shard | None) -> int:
        return len(self.skills.keys() ^ (saved.keys if saved else set()))

    def _save_shard(self, max_unsaved_changes: int) -> Shard | None:
        """Update the saved shard and return it, or return None if the cache is unusable."""
        if not self._cache_directory:
            return None
        # These imports would be a third of the time of a search that writes nothing.
        from shutil import rmtree

        from filelock import FileLock

        index_directory = self._cache_directory / "index"
        # Allow another process time to index the skills, without waiting indefinitely.
        lock_timeout_seconds = 5 + len(self.skills) / 400
        lock = FileLock(self._cache_directory / "lock", timeout=lock_timeout_seconds)
        with suppress(*_INDEX_ERRORS), lock:
            if not (shard := self._open_saved_shard()):
                rmtree(index_directory, ignore_errors=True)
                index_directory.mkdir()
                shard = Shard(index_directory)
            if self._count_changes(shard) > max_unsaved_changes:
                self._update_shard(shard, set(self.skills))
                self._fingerprint = self._compute_fingerprint()
                write_atomic(self._cache_directory / "fingerprint", self._fingerprint)
            return shard
        # Retrying could cost every search a long wait, or a build that a full disk undoes.
        self._cache_directory, self._fingerprint = None, b""
        return None

    def _update_shard(self, shard: Shard, keys: Set[int]) -> None:
        new_keys = keys - shard.keys
        # Each thread writes a segment of its own, and every segment slows a search slightly.
        # One core is left for this thread, which prepares the text.
        max_thread_count = max(1, min(_MAX_WRITER_THREADS, (os.process_cpu_count() or 1) - 1))
        thread_count = min(1 + len(new_keys) // 2_000, max_thread_count)
        shard.update(shard.keys - keys, self._generate_entries(new_keys), thread_count)

    def _generate_entries(self, keys: Set[int]) -> Iterator[Entry]:
        for key in keys:
            skill = self.skills[key]
            if not (text := read_skill_text(skill)):
                # The file changed after the scan. Its old text may come back, so terms that lack
                # the body must not be saved under the old text's key.
                del self.skills[key]
                key = int.from_bytes(os.urandom(7))
                self.skills[key] = skill
            frontmatter, body = text or ("", "")
            yield key, *build_fields(skill, frontmatter, body)


def compute_key(skill: Skill) -> int:
    """Return an integer that changes whenever the indexed content of `skill` does."""
    # The digest covers the file. A caller may also have replaced the id or the description.
    text = f"{skill.id} {skill.name} {skill.description}"
    return int(skill.digest[:14], 16) ^ crc32(text.encode(errors="backslashreplace"))
