"""`Installer`: install, restore, update and remove skills, and decide when the user must agree."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from skillkit.config import Settings
from skillkit.errors import InputError, SkillkitError
from skillkit.filesystem import StrPath, make_absolute
from skillkit.hosts import Host, find_host
from skillkit.install.builder import PlanBuilder
from skillkit.install.fetch import Fetcher
from skillkit.install.host_links import check_host_links, get_host_directory
from skillkit.install.lock import read_lock
from skillkit.install.plan import InstallPlan, Progress, SkillFilter
from skillkit.install.plan_restore import plan_restore
from skillkit.install.sources import NPM_LOCK_FILE, Source, reject_network_path
from skillkit.install.status import Difference, find_differences
from skillkit.install.store import Store
from skillkit.install.transaction import ApplyResult, apply_plan, lock_store
from skillkit.schema import to_list
from skillkit.tokens.models import find_model

if TYPE_CHECKING:
    from skillkit.install.preview import Preview
    from skillkit.tokens.counters import TokenCounter


@dataclass
class InstallReport:
    """What an operation is about to do, or has done. The first four fields list skill names."""

    installed: list[str]  # These get new files.
    removed: list[str]
    unchanged: list[str]
    redirected: list[str]  # These keep their files, and take later updates from another source.
    skipped: list[str]  # "name: cause" for each skill that was omitted.
    notes: list[str]
    # Sources outside the project from which the user has not yet installed into it.
    untrusted_sources: list[str]
    previews: list[Preview] = field(default_factory=list)
    effects: ApplyResult = field(default_factory=ApplyResult)  # Empty until it is applied.
    host_directory: Path | None = None


class InstallListener(Progress):
    """Receives the events of an `Installer`. This base class ignores them."""

    def report_recovery(self, effects: ApplyResult) -> None:
        """Called after an earlier, interrupted change has been completed."""

    def report_plan(self, report: InstallReport) -> None:
        """Called once by `install` and `update`, before they ask or change anything."""


class Installer:
    """Manages the store and the lock of the project around `workspace`, or the `user`'s own.

    `confirm` receives a report with previews, and returns whether to continue. It is called before
    new skills or versions are installed, and before a lock's untrusted source is restored. Without
    it, the sources that the caller names are installed, and untrusted sources are refused.
    `model` selects the tokenizer of previews. Every method raises `SkillkitError` on failure,
    leaving the store and the lock unchanged.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        user: bool = False,
        confirm: Callable[[InstallReport], bool] | None = None,
        model: str | None = None,
        listener: InstallListener | None = None,
    ) -> None:
        self.workspace = make_absolute(workspace or ".")
        self.store = Store.find(self.workspace, user=user)
        self._confirm = confirm
        self._model = find_model(model, settings=Settings.load(self.workspace)) if model else None
        self._listener = listener or InstallListener()
        self._fetcher = Fetcher(self.store, self.workspace, self._listener)

    @property
    def counter(self) -> TokenCounter:
        """The token counter of the previews."""
        from skillkit.tokens.counters import counter_for

        return counter_for(self._model)

    def list_skills(
        self,
        source: StrPath,
        *,
        skills: Sequence[str] = (),
        exclude: Sequence[str] = (),
        ref: str = "",
        rename: Mapping[str, str] | None = None,
    ) -> InstallReport:
        """Return a report with a preview of each skill in `source`, and change nothing.

        The parameters are those of `install`. A skill that cannot be installed is in `skipped`.
        """
        from skillkit.install.plan_install import plan_install

        with self._open_builder() as builder:
            plan = plan_install(
                builder,
                self._resolve_source(source, ref),
                _make_filter(skills, exclude),
                rename or {},
                is_listing=True,
            )
            return self._build_report(plan, preview=True)

    def install(
        self,
        source: StrPath | None = None,
        *,
        skills: Sequence[str] = (),
        exclude: Sequence[str] = (),
        ref: str = "",
        rename: Mapping[str, str] | None = None,
        host: str | None = None,
        force: bool = False,
        preview: bool = False,
    ) -> InstallReport:
        """Install from `source` or, without one, make the store match the lock. Return the report.

        In a project without a lock, `source` defaults to its `skills-lock.json`, if it has one.
        `skills` and `exclude` select by name, path or pattern. `ref` is a branch, tag or commit.
        `rename` maps names in the source to new ones. `host` also links the skills into that
        assistant's directory. `force` replaces local edits, keeping a copy. `preview` adds previews
        to the report even if `confirm` is not called.
        """
        if source is None and (ref or rename):
            raise InputError("`ref=` and `rename=` need a source", "Give one, or omit them.")
        linked_host = find_host(host) if host else None
        skill_filter = _make_filter(skills, exclude)
        with self._open_builder() as builder:
            resolved_source = (
                self._find_npm_lock() if source is None else self._resolve_source(source, ref)
            )
            if resolved_source is None:
                plan = plan_restore(builder, skill_filter)
            else:
                from skillkit.install.plan_install import plan_install

                plan = plan_install(builder, resolved_source, skill_filter, rename or {})
            if not force:
                plan.reject_conflicts()
            if linked_host:
                entries = {change.key: change.new_entry for change in plan.changes}
                check_host_links(self.store, linked_host, entries)
            # A matching digest does not prove that a lock's author may read a private source,
            # since an entry can be copied from another lock.
            has_new_files = bool(plan.incoming and (resolved_source or plan.untrusted_sources))
            needs_consent = has_new_files or bool(plan.redirected)
            report = self._build_report(plan, preview or bool(has_new_files and self._confirm))
            self._listener.report_plan(report)
            if needs_consent:
                self._require_consent(report, is_source_named=isinstance(resolved_source, Source))
            return self._apply_plan(plan, report, linked_host)

    def check(self) -> dict[str, Difference]:
        """Return how each directory of the store differs from the lock, or {} if none does.

        A value is "missing", "outdated", "modified" or "unlocked". Nothing is fetched or changed.
        """
        return find_differences(self.store, read_lock(self.store.lock_path))

    def update(
        self,
        skills: Sequence[str] = (),
        *,
        exclude: Sequence[str] = (),
        check: bool = False,
        diff: bool = False,
        force: bool = False,
    ) -> InstallReport:
        """Update `skills`, or all, to the latest version of their refs. Return the report.

        `check` changes nothing, and lists the skills with a new version in `installed`. `diff` adds
        the changed lines to the previews. `exclude` and `force` are as for `install`.
        """
        from skillkit.install.plan_update import plan_update

        with self._open_builder() as builder:
            plan = plan_update(builder, _make_filter(skills, exclude), is_check=check)
            report = self._build_report(plan, preview=True, diff=diff)
            self._listener.report_plan(report)
            if check:
                return report
            if not force:
                plan.reject_conflicts()
            if plan.incoming:
                self._require_consent(report, is_source_named=False)
            return self._apply_plan(plan, report)

    def remove(
        self, skills: Sequence[str], *, exclude: Sequence[str] = (), force: bool = False
    ) -> InstallReport:
        """Uninstall `skills`, with their links and grants. Return the report.

        `exclude` and `force` are as for `install`.
        """
        from skillkit.install.plan_remove import plan_remove

        with self._open_builder() as builder:
            plan = plan_remove(builder, _make_filter(skills, exclude))
            if not force:
                plan.reject_conflicts()
            return self._apply_plan(plan, self._build_report(plan, preview=False))

    @contextmanager
    def _open_builder(self) -> Iterator[PlanBuilder]:
        """Yield a builder while the store is locked. Its prepared files last as long."""
        self._listener.report_progress("Waiting for the store")
        with (
            lock_store(self.store) as recovered_effects,
            TemporaryDirectory(prefix="skillkit-") as temp_directory,
        ):
            if recovered_effects:
                self._listener.report_recovery(recovered_effects)
            entries = read_lock(self.store.lock_path)
            yield PlanBuilder(self._fetcher, entries, Path(temp_directory).resolve())

    def _find_npm_lock(self) -> Path | None:
        """Return the `skills-lock.json` of a project that has no lock of its own yet."""
        path = self.store.lock_path.with_name(NPM_LOCK_FILE)
        is_new_project = self.store.project_root and not self.store.lock_path.exists()
        return path if is_new_project and path.exists() else None

    def _resolve_source(self, source: StrPath, ref: str) -> Source | Path:
        """Return the source, or the path of a `skills-lock.json`."""
        text = os.fspath(source)
        if isinstance(source, os.PathLike) and not os.path.isabs(text):
            text = f"./{text}"  # A path object never means `owner/repo`.
        if os.path.basename(text) != NPM_LOCK_FILE or "://" in text:
            return self._fetcher.resolve_source(text, ref)
        if ref:
            raise InputError("`ref=` applies only to a repository", "Omit it.")
        reject_network_path(text)
        return self.workspace / os.path.expanduser(text)

    def _build_report(self, plan: InstallPlan, preview: bool, diff: bool = False) -> InstallReport:
        new_names = {name for change in plan.changes for name in change.new_names}
        report = InstallReport(
            installed=[name for change in plan.incoming for name in change.new_names],
            removed=[name for c in plan.changes for name in c.old_names if name not in new_names],
            unchanged=[n for c in plan.changes if not c.moves_files for n in c.new_names],
            redirected=[name for change in plan.redirected for name in change.new_names],
            skipped=plan.skipped,
            notes=plan.notes,
            untrusted_sources=plan.untrusted_sources,
        )
        if preview and plan.incoming:
            from skillkit.install.preview import build_previews

            report.previews = build_previews(plan, self.store, self.counter, self._listener, diff)
        return report

    def _require_consent(self, report: InstallReport, is_source_named: bool) -> None:
        if self._confirm:
            if not self._confirm(report):
                raise SkillkitError("`confirm=` returned false, so nothing was changed")
        elif report.untrusted_sources and not is_source_named:
            raise SkillkitError(
                f"you have not yet installed from {report.untrusted_sources[0]} in this project",
                "A project's lock can name a private source. Pass `confirm=` to review and accept.",
            )

    def _apply_plan(
        self, plan: InstallPlan, report: InstallReport, host: Host | None = None
    ) -> InstallReport:
        report.effects = apply_plan(self.store, plan, host, self._listener)
        report.host_directory = get_host_directory(self.store, host) if host else None
        return report


def _make_filter(skills: Sequence[str], exclude: Sequence[str]) -> SkillFilter:
    # A string is a sequence too, and each of its characters would be a pattern.
    return SkillFilter(*(to_list(p if isinstance(p, str) else list(p)) for p in (skills, exclude)))
