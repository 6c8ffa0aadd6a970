"""Symlinks from hosts' own skill directories into a store."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from skillkit.errors import InputError
from skillkit.hosts import HOSTS, Host, get_user_skill_directories
from skillkit.install.candidates import make_slug
from skillkit.install.lock import LockEntry
from skillkit.install.store import Store, get_store_key
from skillkit.links import check_links


def get_host_directory(store: Store, host: Host) -> Path:
    """Return the real directory in which `host` finds skills by itself, for the scope of `store`.

    Raises `InputError` if it has none, or if a project's link redirects it.
    """
    if project_root := store.project_root:
        directories = [project_root / name / "skills" for name in host.project_directories]
    else:
        directories = get_user_skill_directories(host)
    if not directories:
        hint = f"Omit `host=`, and run: skillkit connect {host.name}"
        raise InputError(f"{host.title} reads no skills directory", hint)
    check_links(directories[0])
    real_path = Path(os.path.realpath(directories[0]))
    # Projects often link one host's `skills` to another's, and only such a link is followed.
    if project_root and not (real_path.is_relative_to(project_root) and real_path.name == "skills"):
        message = f"{directories[0]} is a link to {real_path}, not to a project's skills directory"
        raise InputError(message, "Replace it with a directory, or omit `host=`.")
    return real_path


def check_host_links(store: Store, host: Host, entries: Mapping[str, LockEntry | None]) -> None:
    """Raise `InputError` if something else is where a link to one of `entries` would be."""
    directory = get_host_directory(store, host)
    for name in _list_targets(store, entries):
        link = directory / name
        if os.path.lexists(link) and _find_linked_key(link, store) not in entries:
            hint = "Nothing was changed. Move it away, or omit `host=`."
            raise InputError(f"{link} already exists, and skillkit did not create it", hint)


def sync_host_links(
    store: Store, entries: Mapping[str, LockEntry | None], host: Host | None
) -> list[str]:
    """Make every host's links to `entries` match them, and create the missing links of `host`.

    Returns a message for each link that could not be changed. Links are optional, and Windows
    often forbids them, so such a failure must not leave a change to the store unfinished.
    """
    targets, errors = _list_targets(store, entries), []
    names_by_directory: dict[Path, set[str]] = {}
    for each_host in HOSTS.values():
        try:
            directory = get_host_directory(store, each_host)
        except InputError as error:
            errors += [error.message] if each_host == host else []
            continue
        if directory != store.directory.resolve():
            names = names_by_directory.setdefault(directory, set())
            names.update(targets if each_host == host else ())
            with suppress(OSError):
                links = (path for path in directory.iterdir() if path.is_symlink())
                names.update(p.name for p in links if _find_linked_key(p, store) in entries)
    for directory, names in names_by_directory.items():
        for name in sorted(names):
            try:
                _set_link(directory / name, targets.get(name), store)
            except OSError as error:
                errors.append(f"cannot link {directory / name}: {error.strerror}")
    return errors


def _set_link(link: Path, target: Path | None, store: Store) -> None:
    """Make `link` lead to `target`. Without one, remove `link` unless the user gave it its name."""
    if link.is_symlink():
        if os.path.realpath(link) == os.path.realpath(target) if target else link.exists():
            return
        if _find_linked_key(link, store):
            link.unlink()
    if target:
        link.parent.mkdir(parents=True, exist_ok=True)
        # A relative link stays valid when the project is moved or cloned.
        link_text = os.path.relpath(target, link.parent) if store.project_root else target
        link.symlink_to(link_text, target_is_directory=True)


def _list_targets(store: Store, entries: Mapping[str, LockEntry | None]) -> dict[str, Path]:
    """Return the directory of each skill by the name of its link. Hosts look one level deep."""
    targets = {}
    for key, entry in entries.items():
        for path, name in entry.get_skill_names(key).items() if entry else ():
            link_name = make_slug(name) if path else key.removeprefix("@").replace("/", "-")
            if link_name in targets or not link_name:
                link_name = make_slug(f"{key}-{path}")
            targets[link_name] = store.directory / key / path
    return targets


def _find_linked_key(link: Path, store: Store) -> str:
    """Return the key into which `link` leads, or "". The target need not exist."""
    if not link.is_symlink():
        return ""
    target = Path(os.path.normpath(link.parent / os.readlink(link)))
    return get_store_key(target, store.directory)
