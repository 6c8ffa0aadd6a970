"""Register the server and the prompt hook in a host's config, or remove them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

from skillkit.config import find_project_root, list_project_directories, lock_path
from skillkit.connect.config_file import ConfigDocument, Table, read_config_bytes
from skillkit.connect.hook_config import add_hook, remove_hook
from skillkit.connect.launch import (
    VARIABLES,
    LaunchCommand,
    build_local_launch,
    build_portable_launch,
    get_entry,
    is_installed_on_path,
    merge_entry,
    parse_entry,
)
from skillkit.connect.probe import ProbeResult, probe_server
from skillkit.errors import InputError, NotFoundError, SkillkitError
from skillkit.filesystem import make_absolute, write_atomic
from skillkit.hosts import SERVER_NAME, Host, Registration, resolve_host_path
from skillkit.library import Library
from skillkit.links import check_links, find_external_link
from skillkit.skill.discovery import Walker, get_default_roots

_PATH_ADVICE = (
    "install skillkit as a tool (`uv tool install` or `pipx install`, with the source that you "
    "installed it from), so that `skillkit` is on PATH outside any virtual environment"
)


@dataclass(frozen=True)
class FileChange:
    """The effect on one file. After a dry run, `is_changed` says whether it would change."""

    path: Path
    is_changed: bool


@dataclass(frozen=True)
class Connection:
    """The result of `connect_host`."""

    server_file: FileChange
    hook_file: FileChange | None  # None if the host has no hook.
    launch: LaunchCommand
    snippet: str  # The server entry alone, in the format of its file.
    probe_result: ProbeResult
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _FileEdit:
    """An edit that is verified when it is planned, and repeated on the current content later."""

    change: FileChange
    transform: Callable[[bytes], bytes]
    remedy: str


def connect_host(
    host: Host,
    *,
    user: bool = False,
    roots: Sequence[Path] = (),
    workspace: Path | None = None,
    no_hooks: bool = False,
    dry_run: bool = False,
) -> Connection:
    """Register skillkit with `host`, for the current project or for the `user`.

    `roots` and `workspace` are passed to the server and the hook. `no_hooks` leaves the host
    without skillkit's hook, and `dry_run` writes nothing. Raises `SkillkitError`, before writing
    anything, if a file cannot be edited safely or the server does not start.
    """
    for root in roots:
        if not os.path.isdir(root.expanduser()):
            raise NotFoundError(f"there is no directory {root}", "Check the path in `root=`.")
    project = _find_project()
    paths = _list_config_paths(host, project, user)
    document = ConfigDocument.parse(paths[0], b"")
    launch, _ = _select_launch(host, document, project, user, roots, workspace)
    remedy = "add this to it yourself:\n" + _format_snippet(paths[0], launch)
    with _suggest_remedy(remedy):
        document = _read_config(host.registration, paths, user)
        launch, notes = _select_launch(host, document, project, user, roots, workspace)
        merged = merge_entry(launch, document)
    server_edit = _plan_edit(document.path, partial(_add_server, launch, document.path), remedy)
    hook_edit = _plan_hook_edit(host, project, user, None if no_hooks else merged.launch)
    # A host that has no notion of a project starts its servers outside any.
    directory = project if host.project_directories else Path(project.anchor)
    probe_result = probe_server(merged.launch, directory)
    if not dry_run:
        _apply_edits([server_edit, hook_edit], user)
    if host.hook and not no_hooks and not dry_run:
        # The hook never waits for indexing, so it would miss the first prompt.
        paths = [project / root for root in launch.roots]
        Library(paths or None, workspace=workspace or project).prepare_search()
    return Connection(
        server_edit.change,
        hook_edit.change if hook_edit else None,
        merged.launch,
        _format_snippet(document.path, merged.launch),
        probe_result,
        (*merged.notes, *notes),
    )


def disconnect_host(
    host: Host, *, user: bool = False, dry_run: bool = False
) -> tuple[FileChange, FileChange | None]:
    """Remove skillkit from the project's or the `user`'s config of `host`, unless `dry_run`.

    Returns the effects on the server's file and on the hook's. Raises `SkillkitError` if a file
    cannot be edited safely.
    """
    registration, project = host.registration, _find_project()
    paths = _list_config_paths(host, project, user)
    remedy = f"delete `{SERVER_NAME}` under `{registration.table_key}` yourself."
    with _suggest_remedy(remedy):
        path = _read_config(registration, paths, user).path
    server_edit = _plan_edit(path, partial(_remove_server, registration, path), remedy)
    hook_edit = _plan_hook_edit(host, project, user, None)
    if not dry_run:
        _apply_edits([server_edit, hook_edit], user)
    return server_edit.change, hook_edit.change if hook_edit else None


def _find_project() -> Path:
    """Return the project root; in a monorepo, the nearest directory that has its own skills."""
    project_root, directories = find_project_root(), list_project_directories()
    for directory in directories[: directories.index(project_root)]:
        inherited_roots = get_default_roots(directory.parent)
        own_roots = [root for root in get_default_roots(directory) if root not in inherited_roots]
        if Walker().walk(own_roots).locations:
            return directory
    return project_root


def _list_config_paths(host: Host, project: Path, user: bool) -> list[Path]:
    registration = host.registration
    hint = "Pass `user=` to connect it for all of your projects."
    if not user and not registration.project_files:
        raise InputError(f"{host.title} has no config for a single project", hint)
    # There the project's file is the user's own, and would tie every project to one directory.
    if not user and project.resolve() == Path.home().resolve():
        raise InputError(f"{project} is your home directory, not a project", hint)
    templates = registration.user_files if user else registration.project_files
    return [resolve_host_path(template, project) for template in templates]


def _read_config(registration: Registration, paths: list[Path], user: bool) -> ConfigDocument:
    """Return the one of `paths` that the host reads, or in which it would find a new entry."""
    candidates = [path for path in paths if os.path.lexists(path)]
    if not candidates:
        # Files that are not merged belong to different installations, and the last to the default.
        is_installed = [registration.merges_files or path.parent.is_dir() for path in paths]
        candidates = [next(compress(paths, is_installed), paths[-1])]
    documents = []
    for path in candidates if registration.merges_files else candidates[:1]:
        if not user:
            check_links(path)
        documents.append(ConfigDocument.parse(path, read_config_bytes(path)))
    return next((item for item in documents if get_entry(item, registration)), documents[0])


def _select_launch(
    host: Host,
    document: ConfigDocument,
    project: Path,
    user: bool,
    roots: Sequence[Path],
    workspace: Path | None,
) -> tuple[LaunchCommand, list[str]]:
    """Return a portable command if possible, else one for this machine, and notes for the user."""
    if user:
        return build_local_launch(host, roots, workspace), []
    existing = parse_entry(host, document)
    portable = build_portable_launch(host, roots, project)
    is_on_path = is_installed_on_path()
    if not portable or make_absolute(workspace or project) != project:
        advice = "name no root or workspace outside the project"
    elif is_on_path or (existing and existing.is_portable):
        # A teammate's `connect` must not change the entry that the team shares.
        if existing and existing.is_portable and not roots:
            existing_roots = [project / root for root in existing.roots]
            portable = build_portable_launch(host, existing_roots, project) or portable
        notes = [] if is_on_path else [f"The entry runs `skillkit` from PATH, so {_PATH_ADVICE}."]
        names = [name for name in VARIABLES if name.startswith("SKILLKIT") and os.environ.get(name)]
        if names:
            notes.append(
                f"The entry omits {', '.join(names)}; start {host.title} with the same set."
            )
        return portable, notes
    else:
        advice = _PATH_ADVICE
    note = (
        "The entry names paths of this machine, so do not commit it. For a portable entry, "
        f"{advice}, and connect again."
    )
    return build_local_launch(host, roots, workspace or project), [note]


def _add_server(launch: LaunchCommand, path: Path, data: bytes) -> bytes:
    registration, document = launch.host.registration, ConfigDocument.parse(path, data)
    if registration.schema_url and not data:
        document = document.replace_values({"$schema": registration.schema_url})
    entry = merge_entry(launch, document).entry
    line = registration.top_level_line
    servers = document.get_table(registration.table_key) | {SERVER_NAME: entry}
    document = _replace_servers(document, registration, servers)
    if line and line.partition(" ")[0] not in document.values:
        lines = document.text.split("\n")
        # Editors read a schema directive only from the first line.
        lines.insert(1 if lines[0].startswith("#:") else 0, line + "\n")
        document = document.replace_text("\n".join(lines))
    return document.data


def _remove_server(registration: Registration, path: Path, data: bytes) -> bytes:
    document = ConfigDocument.parse(path, data)
    servers = dict(document.get_table(registration.table_key))
    if servers.pop(SERVER_NAME, None) is None:
        return data
    if line := registration.top_level_line:
        text = document.text.replace(f"{line}\n\n", "", 1).replace(f"{line}\n", "", 1)
        document = document.replace_text(text)
    return _replace_servers(document, registration, servers).data


def _replace_servers(
    document: ConfigDocument, registration: Registration, servers: Table
) -> ConfigDocument:
    return document.replace_values(document.values | {registration.table_key: servers})


def _format_snippet(path: Path, launch: LaunchCommand) -> str:
    return _add_server(launch, path, b"").decode().strip()


def _plan_hook_edit(
    host: Host, project: Path, user: bool, launch: LaunchCommand | None
) -> _FileEdit | None:
    """Plan to add a hook that runs `launch`, or to remove the hook if `launch` is None."""
    if not (hook := host.hook):
        return None
    path = resolve_host_path(hook.user_file if user else hook.project_file, project)
    if not launch:
        if not user and find_external_link(path):
            return None
        return _plan_edit(path, partial(remove_hook, host, hook, path), "remove the hook yourself.")
    remedy = "pass `no_hooks=`."
    if not user:
        with _suggest_remedy(remedy):
            check_links(path)
    return _plan_edit(path, partial(add_hook, launch, hook, path), remedy)


def _plan_edit(path: Path, transform: Callable[[bytes], bytes], remedy: str) -> _FileEdit:
    with _suggest_remedy(remedy):
        data = read_config_bytes(path)
        is_changed = transform(data) != data
        if is_changed and os.path.exists(path) and not os.access(path, os.W_OK):
            raise SkillkitError(f"{path} is read-only")
    return _FileEdit(FileChange(path, is_changed), transform, remedy)


def _apply_edits(edits: list[_FileEdit | None], is_private: bool) -> None:
    for edit in edits:
        if not edit or not edit.change.is_changed:
            continue
        path = edit.change.path
        with _suggest_remedy(edit.remedy), lock_path(path):
            # A running host, or the previous edit, may have changed the file since it was read.
            data = edit.transform(read_config_bytes(path))
            if data or path.is_symlink():
                write_atomic(path, data or _get_empty_content(path), private=is_private)
            else:
                path.unlink(missing_ok=True)


def _get_empty_content(path: Path) -> bytes:
    return b"{}\n" if path.suffix == ".json" else b""


@contextmanager
def _suggest_remedy(remedy: str) -> Iterator[None]:
    """Add `remedy`, which starts with a lowercase verb, to the hint of any error."""
    try:
        yield
    except SkillkitError as error:
        hint = f"{error.hint} Or {remedy}" if error.hint else f"You can {remedy}"
        error.message, error.hint = f"{error.message}; it was not changed", hint
        raise
