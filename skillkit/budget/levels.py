"""Counting the tokens of each skill's three levels: description, instructions and files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from skillkit.cache import Cache, get_code_version, get_files_fingerprint
from skillkit.errors import InputError
from skillkit.filesystem import read_bytes
from skillkit.scripts.grants import read_all_grants
from skillkit.skill.files import MAX_FILE_BYTES, list_files
from skillkit.skill.model import Skill
from skillkit.tokens.counters import TokenCounter

_BATCH_CHARACTERS = 1_500_000
_PROGRESS_INTERVAL = 50

type _Level = Literal["level1", "level2", "level3"]


@dataclass(slots=True)
class SkillTokenCounts:
    """The tokens of one skill. The field names are keys of `budget --json`."""

    id: str
    level1: int = 0  # Its name and whole description; 0 for a manual-only skill.
    level2: int = 0  # Its body in the wrapper, with the list of its files.
    level3: int = 0  # The text files that a model is told about.
    files: int = 0
    uncounted: int = 0  # Files that are not text or cannot be read.

    @property
    def total(self) -> int:
        """The tokens of all three levels."""
        return self.level1 + self.level2 + self.level3


def count_skill_tokens(
    skills: Sequence[Skill],
    counter: TokenCounter,
    *,
    local: bool = True,
    scripts: bool = True,
    progress: Callable[[str], None] | None = None,
) -> list[SkillTokenCounts]:
    """Return the counts of each of `skills`, in order. A skill with unchanged files is not read.

    `local` and `scripts` are as for `render_instructions`. `progress` receives status messages.
    """
    code_version = get_code_version("budget", "disclosure", "scripts", "skill")
    cache_key = repr([counter.cache_key, local, scripts, code_version])
    skill_paths = {str(skill.path) for skill in skills}
    skills_by_key = {f"{skill.id} {skill.path}": skill for skill in skills}
    fingerprints, inner_prefixes = {}, {}
    try:
        stored_grants = read_all_grants()
    except InputError:  # The instructions then list neither packages nor grants.
        stored_grants = None
    for key, skill in skills_by_key.items():
        file_paths = _list_absolute_paths(skill)
        # The files of a nested skill count under that skill's own id.
        inner_prefixes[key] = tuple(
            path.rpartition("/")[0] + "/" for path in file_paths if path in skill_paths
        )
        fingerprint = get_files_fingerprint([skill.path, *file_paths])
        # The instructions also list the skill's grants.
        grants = stored_grants and stored_grants.get(skill.real_directory)
        other_inputs = skill.digest, inner_prefixes[key], stored_grants is None, grants or None
        fingerprints[key] = fingerprint and ascii([fingerprint, *other_inputs])

    def count_stale_skills(keys: list[str]) -> list[SkillTokenCounts]:
        all_counts = []
        batch: list[tuple[SkillTokenCounts, _Level, str]] = []
        batch_characters = 0
        for index, key in enumerate(keys):
            if progress and index % _PROGRESS_INTERVAL == 0:
                progress(f"Counting skill {index + 1:,} of {len(keys):,}")
            skill = skills_by_key[key]
            all_counts.append(counts := SkillTokenCounts(skill.id))
            for level, text in _read_texts(skill, inner_prefixes[key], local, scripts):
                counts.files += level == "level3"
                if text is None:
                    counts.uncounted += 1
                    continue
                batch.append((counts, level, text))
                if (batch_characters := batch_characters + len(text)) >= _BATCH_CHARACTERS:
                    _count_batch(batch, counter)
                    batch, batch_characters = [], 0
        _count_batch(batch, counter)
        return all_counts

    cache = Cache("levels", cache_key, SkillTokenCounts)
    counts_by_key = cache.get_or_compute(fingerprints, count_stale_skills)
    return [counts_by_key[f"{skill.id} {skill.path}"] for skill in skills]


def _list_absolute_paths(skill: Skill) -> list[str]:
    directory = str(skill.folder)
    try:
        return [f"{directory}/{path}" for path in list_files(skill)]
    except InputError:
        return []


def _read_texts(
    skill: Skill, excluded_prefixes: tuple[str, ...], local: bool, scripts: bool
) -> Iterator[tuple[_Level, str | None]]:
    """Yield each text as a model receives it, or None for a file that is not sent as text."""
    from skillkit.disclosure.catalog import format_catalog_entry
    from skillkit.disclosure.content import (
        decode_text_content,
        list_model_files,
        render_instructions,
    )

    if not skill.manual:
        yield "level1", format_catalog_entry(skill)
    instructions, relative_paths = None, []
    with suppress(InputError):  # The skill file was deleted or broken after the scan.
        instructions = render_instructions(skill, local=local, scripts=scripts)
        relative_paths = list_model_files(skill, skill.read().body)
    yield "level2", instructions
    for path in (f"{skill.folder}/{relative_path}" for relative_path in relative_paths):
        if not path.startswith(excluded_prefixes):
            text = None
            with suppress(InputError):
                text = decode_text_content(read_bytes(path, MAX_FILE_BYTES))
            yield "level3", text


def _count_batch(batch: list[tuple[SkillTokenCounts, _Level, str]], counter: TokenCounter) -> None:
    token_counts = counter.count_many(text for _, _, text in batch)
    for (counts, level, _), token_count in zip(batch, token_counts, strict=True):
        setattr(counts, level, getattr(counts, level) + token_count)
