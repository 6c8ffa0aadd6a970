"""`Library`: the facade through which the command line, the server and agents reach skills."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from skillkit.config import Settings
from skillkit.diagnostics import Diagnostic
from skillkit.errors import InputError
from skillkit.filesystem import StrPath, make_absolute
from skillkit.hosts import DEFAULT_PAGE_BYTES, find_host
from skillkit.search.index import Match, SearchIndex
from skillkit.skill.discovery import select_roots
from skillkit.skill.model import Skill
from skillkit.skill.scanner import Scanner
from skillkit.skill.snapshot import Snapshot

if TYPE_CHECKING:
    from skillkit.budget.report import Budget
    from skillkit.disclosure.definitions import ToolManifest
    from skillkit.scripts.result import RunResult
    from skillkit.tokens.counters import TokenCounter


class Library:
    """The skills in `roots`, where the earlier root wins a name. Safe to share between threads.

    By default the roots are those in `SKILLKIT_PATH`, else the default roots of `workspace` and of
    the user. `workspace` is the project directory, which also selects the settings. `host` names
    the assistant whose limits apply. Raises `InputError` for invalid settings, and `NotFoundError`
    for an unknown `host`.
    """

    def __init__(
        self,
        roots: Iterable[StrPath] | StrPath | None = None,
        *,
        workspace: StrPath | None = None,
        host: str | None = None,
    ) -> None:
        self.workspace = make_absolute(workspace or ".")
        self.host = find_host(host) if host else None
        self.page_bytes = self.host.page_bytes if self.host else DEFAULT_PAGE_BYTES
        self.roots, self._uses_default_roots = select_roots(
            None if roots is None else _list_paths(roots), self.workspace
        )
        self._scanner = Scanner(self.roots, default_roots=self._uses_default_roots)
        self._scan_lock = threading.Lock()
        self._manifests: dict[tuple[bool, bool, str], tuple[Snapshot, ToolManifest]] = {}
        self._initial_host_digests: frozenset[str] | None = None
        self._snapshot = self._scanner.scan(Settings.load(self.workspace))
        self._index = SearchIndex.for_roots(self.roots, self.settings)

    @property
    def settings(self) -> Settings:
        """The user's and the project's settings, as of the last refresh."""
        return self._snapshot.settings

    @property
    def skills(self) -> tuple[Skill, ...]:
        """The enabled skills, sorted by id."""
        return self._snapshot.skills

    @property
    def disabled_skills(self) -> tuple[Skill, ...]:
        """The skills that the settings disable, sorted by id."""
        return self._snapshot.disabled

    @property
    def all_skills(self) -> tuple[Skill, ...]:
        """The enabled and the disabled skills, sorted by id."""
        return self._snapshot.all_skills

    @property
    def discoverable_skills(self) -> tuple[Skill, ...]:
        """The skills in the catalog and in search: enabled, not manual-only and not shadowed."""
        return self._snapshot.discoverable_skills

    @property
    def manual_skills(self) -> tuple[Skill, ...]:
        """The skills that only the user can start."""
        return tuple(self._snapshot.manual_skills_by_directory.values())

    @property
    def problems(self) -> tuple[Diagnostic, ...]:
        """An error for each file that did not load, and warnings about those that did."""
        return self._snapshot.problems

    @property
    def uses_bundled(self) -> bool:
        """Whether the bundled skills are served, because the default roots have no skills."""
        return self._snapshot.uses_bundled

    def get(self, name: str, *, include_manual: bool = True) -> Skill:
        """Return the enabled skill with the id or unambiguous `name`.

        Without `include_manual`, a manual-only skill is refused and never suggested. Raises
        `NotFoundError`, with close matches or the ids that share the name.
        """
        return self._snapshot.find_skill(name, include_manual=include_manual)

    def with_skills(self, skills: Iterable[Skill]) -> Library:
        """Return a copy that serves only `skills`, until it is refreshed.

        The catalog and the search use the records' descriptions, so an edit can be tried unsaved.
        """
        library = copy(self)
        library._manifests = {}
        library._snapshot = replace(
            self._snapshot,
            skills=tuple(sorted(skills, key=lambda skill: skill.id)),
            disabled=(),
            problems=(),
        )
        return library

    def find_manual_owner(self, real_path: Path, skill: Skill) -> Skill | None:
        """Return the manual-only skill, other than `skill`, that contains `real_path`, or None."""
        return self._snapshot.find_manual_owner(real_path, skill)

    def catalog(self, budget: int | None = None, *, model: str | None = None) -> str:
        """Return the names and descriptions for a prompt, in at most `budget` tokens of `model`.

        The text is the same on every call. Raises `InputError` if no catalog fits.
        """
        from skillkit.disclosure.catalog import build_catalog

        budget = self.settings.values.catalog.budget if budget is None else budget
        return build_catalog(self.discoverable_skills, budget, self.get_counter(model)).text

    def get_manifest(
        self, *, scripts: bool = True, local: bool = True, notice: str = ""
    ) -> ToolManifest:
        """Return the tool definitions and instructions, with the catalog fitted to the host.

        `scripts` includes `run_skill_script`. A `local` host reads this machine's directories, so
        the catalog omits the skills that it lists by itself. `notice` precedes the catalog. Raises
        `InputError` if no catalog fits.
        """
        from skillkit.disclosure.definitions import build_manifest

        snapshot, cached = self._snapshot, self._manifests.get((scripts, local, notice))
        if cached is None or cached[0] is not snapshot:
            manifest = build_manifest(
                snapshot.discoverable_skills,
                snapshot.settings.values.catalog.budget,
                self.get_counter(),
                self.host,
                scripts=scripts,
                notice=notice,
                host_listed_digests=self._find_host_listed_digests() if local else frozenset(),
            )
            cached = self._manifests[scripts, local, notice] = snapshot, manifest
        return cached[1]

    def get_counter(self, model: str | None = None) -> TokenCounter:
        """Return the token counter of `model`, which these settings may define.

        Raises `NotFoundError` for an unknown `model`.
        """
        from skillkit.tokens.counters import counter_for
        from skillkit.tokens.models import find_model

        return counter_for(find_model(model, settings=self.settings) if model else None)

    def search(self, query: str, limit: int = 5) -> list[Match]:
        """Return up to `limit` matches for `query`, which may be any text, best first."""
        return self._index.search(self.discoverable_skills, query, limit)

    def suggest_skills(self, prompt: str, limit: int = 3) -> list[Match]:
        """Return up to `limit` matches worth naming to the model for `prompt`, best first.

        Most prompts need no skill, and give an empty list.
        """
        return self._index.find_relevant(self.discoverable_skills, prompt, limit)

    def prepare_search(self) -> None:
        """Update the search index now, so that the next search does not have to."""
        self._index.sync(self.discoverable_skills)

    def match(
        self, query: str, budget: int = 6_000, *, limit: int = 3, model: str | None = None
    ) -> str:
        """Return the instructions of up to `limit` skills relevant to `query`, or "" if none is.

        The text has at most `budget` tokens of `model`.
        """
        from skillkit.disclosure.content import render_instructions

        counter = self.get_counter(model)
        loaded_text = ""
        for match in self._index.find_relevant(self.discoverable_skills, query, limit, "load"):
            with suppress(InputError):  # The file was deleted or broken after the last refresh.
                text = f"{loaded_text}\n\n{render_instructions(match.skill)}".lstrip()
                if counter.guard(counter.count_many([text])[0]) <= budget:
                    loaded_text = text
        return loaded_text

    def load(self, name: str, arguments: str | None = None) -> str:
        """Return the whole instructions of the skill `name`, with `arguments` as `$ARGUMENTS`.

        Raises `NotFoundError` as `get` does, and `InputError` if the file no longer loads.
        """
        from skillkit.disclosure.content import render_instructions

        return render_instructions(self.get(name), arguments)

    def read(self, name: str, path: str) -> str:
        """Return the text of the skill's file at `path`, a directory's listing, or a description.

        Raises `NotFoundError` for a path that is not served, and `InputError` past the size limit.
        """
        from skillkit.disclosure.content import read_file_content

        return read_file_content(self.get(name), path).text

    def run(
        self,
        name: str,
        script: str,
        args: Sequence[str] = (),
        *,
        stdin: str | None = None,
        packages: Sequence[str] = (),
        timeout: float = 60.0,
    ) -> RunResult:
        """Run `script` of the skill `name` in the sandbox, for at most `timeout` seconds.

        `args` are its arguments, `stdin` is its input, and `packages` are installed in addition to
        the skill's own. Returns its output, exit code and written files, even if it fails. Raises
        `SkillkitError` if it cannot be started.
        """
        from skillkit.scripts.runner import run_script

        return run_script(
            self.get(name),
            script,
            args,
            stdin=stdin,
            packages=packages,
            timeout=timeout,
            workspace=self.workspace,
            settings=self.settings,
            page_bytes=self.page_bytes,
        )

    def run_code(
        self,
        name: str,
        code: str,
        language: str = "python",
        args: Sequence[str] = (),
        *,
        stdin: str | None = None,
        packages: Sequence[str] = (),
        timeout: float = 60.0,
    ) -> RunResult:
        """Run `code` in the sandbox, with the packages and import path of the skill `name`.

        `language` is `python`, `node` or `bash`. The code gets none of the skill's other grants.
        The other parameters, the result and the exceptions are those of `run`.
        """
        from skillkit.scripts.runner import run_script

        return run_script(
            self.get(name),
            args=args,
            code=code,
            language=language,
            stdin=stdin,
            packages=packages,
            timeout=timeout,
            workspace=self.workspace,
            settings=self.settings,
            page_bytes=self.page_bytes,
        )

    def budget(
        self,
        model: str | None = None,
        *,
        window: int | None = None,
        skills: Iterable[str] = (),
        sections: Mapping[str, int] | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Budget:
        """Return each skill's token counts for `model`, and the allocation of `window`.

        The window contains the `skills` that are loaded, and `sections`, a token count by name.
        `progress` receives status messages. Raises `NotFoundError` for an unknown model or skill,
        and `InputError` for an invalid count or if no window is known.
        """
        from skillkit.budget.report import build_budget
        from skillkit.tokens.models import find_model

        return build_budget(
            self.skills,
            self.get_manifest(),
            find_model(model, lenient=window is not None, settings=self.settings),
            page_bytes=self.page_bytes,
            window=window,
            loaded_skills=[self.get(name) for name in skills],
            host_listed_skills=self._list_host_listed_skills(),
            sections=sections,
            progress=progress,
        )

    def render_budget(
        self,
        manifest: ToolManifest,
        page_bytes: int,
        *,
        local: bool,
        scripts: bool,
        model: str | None,
        window: int | None,
        skills: Sequence[str],
        sections: Mapping[str, int],
    ) -> str:
        """Return `budget` as text of at most `page_bytes`, for a model that was sent `manifest`.

        `local` and `scripts` are as for `get_manifest`. The other parameters and the exceptions are
        those of `budget`.
        """
        from skillkit.budget.render import render_budget_text, sample_skills
        from skillkit.budget.report import build_budget
        from skillkit.tokens.models import find_model

        all_skills = self.discoverable_skills
        budget = build_budget(
            sample_skills(all_skills),
            manifest,
            # The name comes from a model, so it must not start a download or open a directory.
            find_model(model, lenient=window is not None, hub=False, settings=self.settings),
            page_bytes=page_bytes,
            window=window,
            loaded_skills=[self.get(name, include_manual=False) for name in skills],
            host_listed_skills=self._list_host_listed_skills() if local else (),
            sections=sections,
            local=local,
            scripts=scripts,
        )
        return render_budget_text(budget, len(all_skills), page_bytes)

    def validate(
        self,
        paths: Iterable[StrPath] | StrPath | None = None,
        *,
        spec: bool = False,
        select: Sequence[str] = (),
        ignore: Sequence[str] = (),
    ) -> list[Diagnostic]:
        """Return the findings for the skills in `paths`, or for all, as they are on disk now.

        `spec` applies the specification's rules alone. `select` and `ignore` take rule codes.
        With the default roots, "all" includes the skills anywhere in the project. Raises
        `NotFoundError` for an unknown path or code.
        """
        from skillkit.validation.rules import select_rules
        from skillkit.validation.runner import validate
        from skillkit.validation.scope import find_scope

        scope = find_scope(
            None if paths is None else _list_paths(paths),
            None if self._uses_default_roots else self.roots,
            workspace=self.workspace,
        )
        return list(validate(scope, select_rules(self.settings, select, ignore, spec, self.host)))

    def redact_paths(self, text: str) -> str:
        """Return `text` with this machine's directories replaced by labels such as `<skills>`."""
        from skillkit.disclosure.redaction import redact_paths

        directories = [*self._snapshot.trees, *map(str, self.roots)]
        return redact_paths(text, directories, self.workspace)

    def refresh(self) -> None:
        """Read the settings and the skills again. Raises `InputError` for invalid settings."""
        self._scan_and_publish(Settings.load(self.workspace))

    @contextmanager
    def watch(self, on_change: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Refresh in the background until the context exits, calling `on_change` after changes.

        `on_change` runs on the watcher's thread, or on the caller's for changes before the call.
        """
        import logging

        from skillkit.skill.watcher import Watcher

        def rescan_paths(
            changed_paths: Iterable[str] | None, should_publish: Callable[[Snapshot], bool]
        ) -> Snapshot:
            previous_snapshot = self._snapshot
            try:
                settings = Settings.load(self.workspace)
            except InputError as error:
                # A settings file is often invalid for a moment while it is being edited.
                logging.getLogger(__name__).warning("keeping the last valid settings: %s", error)
                settings = self.settings
            if (
                self._scan_and_publish(settings, changed_paths, should_publish)
                is not previous_snapshot
            ):
                on_change()
            return self._snapshot

        watcher = Watcher(self.roots, self._snapshot, rescan_paths)
        try:
            yield
        finally:
            watcher.stop()

    def _scan_and_publish(
        self,
        settings: Settings,
        changed_paths: Iterable[str] | None = None,
        should_publish: Callable[[Snapshot], bool] = lambda snapshot: True,
    ) -> Snapshot:
        with self._scan_lock:
            snapshot = self._scanner.scan(settings, changed_paths)
            # Derived values are cached by the identity of the snapshot.
            if should_publish(snapshot) and snapshot != self._snapshot:
                self._snapshot = snapshot
                self._index.apply_settings(settings)
            return self._snapshot

    def _list_host_listed_skills(self) -> list[Skill]:
        digests = self._find_host_listed_digests()
        return [skill for skill in self.discoverable_skills if skill.digest in digests]

    def _find_host_listed_digests(self) -> frozenset[str]:
        if not self.host or self.settings.values.catalog.repeat_native:
            return frozenset()
        from skillkit.disclosure.host_listing import find_host_listed_digests

        digests = find_host_listed_digests(self.host)
        if self._initial_host_digests is None:
            self._initial_host_digests = digests
        # Most hosts read their directories once, and never list a skill that is added later.
        return digests & self._initial_host_digests


def _list_paths(paths: Iterable[StrPath] | StrPath) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
