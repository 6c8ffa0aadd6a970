"""Turn the skill files under the roots into a snapshot, parsing only new and changed files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from skillkit.cache import (
    get_blob_path,
    get_code_version,
    get_file_fingerprint,
    read_blob,
    write_blob,
)
from skillkit.config import Settings
from skillkit.diagnostics import Diagnostic, Severity
from skillkit.errors import InputError
from skillkit.filesystem import read_text
from skillkit.links import check_links, find_external_link
from skillkit.skill.discovery import (
    SKILL_FILE,
    ScanLimitError,
    SkillLocation,
    Walker,
    get_bundled_root,
)
from skillkit.skill.files import list_files
from skillkit.skill.filters import apply_filters
from skillkit.skill.ids import IdAssigner
from skillkit.skill.model import Skill, sanitize_name
from skillkit.skill.snapshot import Snapshot
from skillkit.skill.snapshot_cache import restore_snapshot, save_snapshot

# Some file systems do not update a directory's timestamps, so a cached listing is used only where
# listing again would take noticeable time.
MIN_CACHED_DIRECTORIES = 500


class _ParsedFile(NamedTuple):
    """What the cache stores for a skill file. `name` is empty if the file does not load."""

    fingerprint: str
    issues: tuple[tuple[str, str, str, int], ...]  # Each has a code, message, help and line.
    name: str = ""
    description: str = ""
    digest: str = ""
    manual: bool = False
    user_invocable: bool = True
    argument_hint: str = ""
    argument_names: tuple[str, ...] = ()


class _LoadedFile(NamedTuple):
    location: SkillLocation
    parsed: _ParsedFile
    skill: Skill | None  # Its id is still its name.
    problems: Sequence[Diagnostic]


class Scanner:
    """Scans `roots` repeatedly, reusing what has not changed.

    If they are the `default_roots`, they need not exist, and the bundled skills replace them when
    they have no skills. Otherwise the user named them, and a link may lead into them. A scan
    raises `ScanLimitError` instead of parsing more than `max_parsed_count` files, or listing
    the directories of far more skills than that.
    """

    def __init__(
        self, roots: Sequence[Path], *, default_roots: bool = False, max_parsed_count: float = inf
    ) -> None:
        self._max_parsed_count = max_parsed_count
        self._roots, self._uses_default_roots = roots, default_roots
        self._cache_key = ascii([get_code_version("skill"), *map(str, roots)])
        self._cached_files: dict[str, tuple[Any, ...]] = {}
        self._walker, self._id_assigner = Walker(), IdAssigner()
        self._loaded_files: dict[str, _LoadedFile] = {}
        self._allowed_roots: tuple[Path, ...] = ()
        self._parsed_count = 0
        self._is_first_scan = True

    def has_cache(self) -> bool:
        """Return whether an earlier process has saved a scan of these roots."""
        return get_blob_path("skills", self._cache_key).exists()

    def scan(self, settings: Settings, changed_paths: Iterable[str] | None = None) -> Snapshot:
        """Return the skills under `settings`, rereading the real paths `changed_paths`, or all."""
        problems = list(settings.find_unknown_keys())
        if not self._uses_default_roots:
            # Naming a link does not name its target.
            self._allowed_roots = tuple(r for r in self._roots if not find_external_link(r))
            problems += [_report_missing(r) for r in self._allowed_roots if not os.path.exists(r)]
        snapshot_key = f"{self._uses_default_roots} {self._cache_key}"
        if is_first_scan := self._is_first_scan:
            # A watcher's later scans need the listings, which a restored snapshot does not have.
            if changed_paths is None and (
                snapshot := restore_snapshot(
                    snapshot_key, settings, self._roots, self._allowed_roots
                )
            ):
                return snapshot
            cached_listings, self._cached_files = read_blob("skills", self._cache_key) or ({}, {})
            # On Windows no listing is cached, so no number of directories means a cold cache.
            max_listed_count = inf if os.name == "nt" else 8 * self._max_parsed_count
            self._walker = Walker(cached_listings, max_listed_count)
        self._walker.invalidate_listings(changed_paths)
        walk = self._walker.walk(self._roots, self._allowed_roots, settings.project.path.parent)
        uses_bundled = self._uses_default_roots and not walk.locations
        locations = (
            Walker().walk([get_bundled_root()]).locations if uses_bundled else walk.locations
        )
        relisted_names = self._load_files(locations)
        if is_first_scan:
            self._save_cache()
        files = self._loaded_files.values()
        skills, name_conflicts = self._id_assigner.assign_ids(
            [file.skill for file in files if file.skill], relisted_names
        )
        enabled, disabled = apply_filters(skills, settings)
        problems += dict.fromkeys(walk.problems)
        problems += [problem for file in files for problem in file.problems]
        snapshot = Snapshot(
            tuple(enabled),
            tuple(disabled),
            (*problems, *name_conflicts),
            settings,
            uses_bundled,
            tuple(walk.trees),
            tuple(dict.fromkeys(walk.dependencies)),
        )
        if is_first_scan and not uses_bundled and self._can_reuse_listings():
            other_paths = [*map(str, self._roots), *walk.dependencies, *self._list_bundled_inputs()]
            fingerprints = self._collect_fingerprints()
            save_snapshot(snapshot_key, snapshot, self._roots, fingerprints, other_paths)
        return snapshot

    def _load_files(self, locations: list[SkillLocation]) -> set[str]:
        """Update `_loaded_files`. Return the names of the skills in relisted directories."""
        previous_files, self._loaded_files = self._loaded_files, {}
        relisted_names = set()
        for location in locations:
            directory, root, listing = location
            file = previous_files.get(directory)
            if not (file and file.location.listing is listing and file.location.root == root):
                path = directory + os.sep + listing.skill_files[0]
                cached = file.parsed if file else self._cached_files.get(directory)
                parsed = _ParsedFile._make(cached) if cached else None
                fingerprint = get_file_fingerprint(path)
                if not (parsed and fingerprint and parsed.fingerprint == fingerprint):
                    if self._parsed_count >= self._max_parsed_count:
                        raise ScanLimitError("too many skill files are new or changed")
                    parsed = _parse_file(path, fingerprint)
                    self._parsed_count += 1
                file = self._create_loaded_file(location, Path(path), parsed)
                relisted_names.add(parsed.name)
            self._loaded_files[directory] = file
        return relisted_names

    def _create_loaded_file(
        self, location: SkillLocation, path: Path, parsed: _ParsedFile
    ) -> _LoadedFile:
        directory, root, listing = location
        has_problems = parsed.issues or listing.skill_files != (SKILL_FILE,)
        problems = _list_problems(path, parsed, listing.skill_files) if has_problems else ()
        if not parsed.name:
            return _LoadedFile(location, parsed, None, problems)
        collection, is_nested, _ = directory[len(str(root)) + 1 :].partition(os.sep)
        skill = Skill(
            parsed.name,
            parsed.name,
            parsed.description,
            path,
            root,
            parsed.digest,
            collection if is_nested else "",
            parsed.manual or ("agents" in listing.directories and _is_manual_for_codex(directory)),
            parsed.user_invocable,
            parsed.argument_hint,
            parsed.argument_names,
            allowed_roots=self._allowed_roots,
        )
        return _LoadedFile(location, parsed, skill, problems)

    def _can_reuse_listings(self) -> bool:
        return len(self._walker.listings) >= MIN_CACHED_DIRECTORIES and os.name != "nt"

    def _collect_fingerprints(self) -> dict[str, str]:
        """Return the fingerprint that each directory and skill file had when it was read."""
        # The listing of a dangling link is empty. The link itself is among the dependencies.
        fingerprints = {
            path: listing.fingerprint
            for path, listing in self._walker.listings.items()
            if listing.fingerprint or os.path.exists(path)
        }
        for directory, file in self._loaded_files.items():
            path = directory + os.sep + file.location.listing.skill_files[0]
            fingerprints[path] = file.parsed.fingerprint
        return fingerprints

    def _list_bundled_inputs(self) -> Iterator[str]:
        """Yield the bundled paths that can make a skill manual-only, or a copy of another."""
        files = self._loaded_files
        digest_counts = Counter(file.parsed.digest for file in files.values())
        for directory, file in files.items():
            if "agents" in file.location.listing.directories:
                yield os.path.join(directory, "agents", "openai.yaml")
            if file.skill and digest_counts[file.skill.digest] > 1:
                with suppress(InputError):
                    for relative_path in list_files(file.skill):
                        path = os.path.join(directory, relative_path)
                        yield from (path, os.path.dirname(path))

    def _save_cache(self) -> None:
        """Only the first scan is saved: a later process parses the few files edited since."""
        listings = self._walker.listings if self._can_reuse_listings() else {}
        if self._parsed_count or (listings and self._walker.listed_count):
            files = {path: tuple(file.parsed) for path, file in self._loaded_files.items()}
            rows = {path: tuple(listing) for path, listing in listings.items()}
            write_blob("skills", self._cache_key, (rows, files))
        self._is_first_scan, self._cached_files = False, {}


def _parse_file(path: str, fingerprint: str) -> _ParsedFile:
    # A scan that the cache answers completely does not pay for importing the YAML parser.
    from skillkit.skill.document import read_document
    from skillkit.skill.frontmatter import LoadError

    try:
        document = read_document(path)
    except LoadError as error:
        issue = error.issue
        return _ParsedFile(fingerprint, ((issue.code, issue.message, issue.help, issue.line),))
    except InputError as error:
        # Without a fingerprint it is never reused: readability depends on the process's user.
        return _ParsedFile("", (("file-unreadable", error.message, error.hint, 1),))
    issues = [(issue.code, issue.message, issue.help, issue.line) for issue in document.repairs]
    name = sanitize_name(document.name) or "_"
    if name != document.name:
        message = f"the name cannot be shown safely, so the skill is served as `{name}`"
        help = "Use lowercase letters, digits and hyphens."
        issues.append(("name-invalid", message, help, document.spans.get("name", (1,))[0]))
    return _ParsedFile(
        fingerprint,
        tuple(issues),
        name,
        document.description,
        document.digest,
        document.get_flag("disable-model-invocation", False),
        document.get_flag("user-invocable", True),
        str(document.fields.get("argument-hint", "")),
        tuple(map(sanitize_name, document.argument_names)),
    )


def _list_problems(path: Path, parsed: _ParsedFile, file_names: Sequence[str]) -> list[Diagnostic]:
    severity: Severity = "warning" if parsed.name else "error"
    problems = [
        Diagnostic(code, severity, path, message, help, line)
        for code, message, help, line in parsed.issues
    ]
    for name in file_names[1:]:
        message = f"not loaded, because the directory also has {path.name}"
        problems.append(
            Diagnostic("file-name", "warning", path.with_name(name), message, "Keep one.")
        )
    if parsed.name and path.name != SKILL_FILE:
        message = f"hosts on Linux look for {SKILL_FILE}, not {path.name}"
        problems.append(
            Diagnostic("file-name", "warning", path, message, f"Rename it {SKILL_FILE}.")
        )
    return problems


def _is_manual_for_codex(directory: str) -> bool:
    key, path = "allow_implicit_invocation", os.path.join(directory, "agents", "openai.yaml")
    with suppress(InputError):
        if os.path.islink(path):
            check_links(path)
        if key in (text := read_text(path, 128 * 1024)):
            from skillkit.skill.frontmatter import parse_flag, parse_frontmatter

            policy = parse_frontmatter(text, 1).fields.get("policy")
            return isinstance(policy, dict) and not parse_flag(policy.get(key), True)
    return False


def _report_missing(root: Path) -> Diagnostic:
    message = "there is no such directory"
    return Diagnostic("root-missing", "warning", root, message, "Check the path.")
