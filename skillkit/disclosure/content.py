"""What a model receives on request: a skill's instructions (level 2) and its files (level 3)."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path

from skillkit.disclosure.pagination import Page, paginate, select_page
from skillkit.disclosure.placeholders import substitute_arguments, substitute_directories
from skillkit.errors import InputError, NotFoundError
from skillkit.filesystem import EncodingError, decode_text, read_bytes
from skillkit.providers.formats import Image
from skillkit.scripts.output_files import find_output_path, read_output
from skillkit.scripts.summary import describe_run_environment
from skillkit.skill import files
from skillkit.skill.model import Skill
from skillkit.skill.script_metadata import describe_scripts
from skillkit.text import escape_line, escape_wrapper_tags, truncate_text

MAX_LISTED_SCRIPTS = 30
MAX_LISTED_FILES = 40
MAX_LISTED_FILES_PER_TYPE = 8
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as Base64, the smallest limit among providers.

# These are for the skill's author or a host, so they are listed only if the body names them.
_AUTHOR_PATH_PREFIXES = ("evals/", "tests/", "agents/openai.yaml")
# A model chooses such files by name, so they are never summarized by type.
_DOCUMENT_SUFFIXES = ("", ".md", ".mdx", ".markdown", ".rst", ".txt")
_FILE_NAME = re.compile(r"(?<![\w.-])[\w-]++\.[\w.-]++")
# Detected by content, since a provider rejects the whole request over one mislabelled image.
_IMAGE_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


def render_instructions(
    skill: Skill, arguments: str | None = None, *, local: bool = True, scripts: bool = True
) -> str:
    """Return the body of `skill` in its wrapper tag, with `arguments` and a list of its files.

    Unless `local`, the text names no path of this machine. Without `scripts`, scripts are listed
    as ordinary files. Raises `InputError` if the skill file no longer loads.
    """
    return _wrap_page(skill, Page(_render_content(skill, arguments, local, scripts)))


def render_instructions_pages(
    skill: Skill, page_bytes: int, *, local: bool = True, scripts: bool = True
) -> list[str]:
    """Return `render_instructions` in pages of at most `page_bytes`, each in its own wrapper."""
    return [
        _wrap_page(skill, page) for page in _paginate_content(skill, page_bytes, local, scripts)
    ]


def render_instructions_page(
    skill: Skill, number: int, page_bytes: int, *, local: bool = True, scripts: bool = True
) -> str:
    """Return page `number` of `render_instructions_pages`. Raises `InputError` if there is none."""
    pages = _paginate_content(skill, page_bytes, local, scripts)
    return _wrap_page(skill, select_page(pages, number))


def list_model_files(skill: Skill, body: str) -> list[str]:
    """Return the files of `skill` that a model is told about, given its `body`.

    Raises `InputError` as `list_files` does.
    """
    hidden_prefixes = tuple(prefix for prefix in _AUTHOR_PATH_PREFIXES if prefix not in body)
    paths = (path for path in files.list_files(skill) if not path.startswith(hidden_prefixes))
    return files.exclude_secret_files(skill.folder, paths)


def _paginate_content(skill: Skill, page_bytes: int, local: bool, scripts: bool) -> list[Page]:
    wrapper_bytes = len(_wrap_page(skill, Page("")).encode())
    return paginate(_render_content(skill, None, local, scripts), page_bytes - wrapper_bytes)


def _wrap_page(skill: Skill, page: Page) -> str:
    attributes = f'name="{escape(skill.id)}"'
    if page.page_count > 1:
        attributes += f' page="{page.number}" pages="{page.page_count}"'
    footer = page.format_footer("load_skill")
    return f"<skill_content {attributes}>\n{page.text}\n</skill_content>{footer}"


def _render_content(skill: Skill, arguments: str | None, local: bool, scripts: bool) -> str:
    document = skill.read()
    body = substitute_directories(document.body, skill, local=local)
    notes = [f"Skill folder: {escape_line(str(skill.folder))}"] if local else []
    if arguments is not None:
        body = substitute_arguments(body, arguments, document)
    elif "$ARGUMENTS" in body:
        notes.append("$ARGUMENTS stands for what the user asked for.")
    compatibility = document.fields.get("compatibility")
    if isinstance(compatibility, str) and compatibility.strip():
        notes.append(f"Compatibility: {truncate_text(escape_line(compatibility), 1_000)}")
    notes += _render_resources(skill, document.body, local, scripts)
    # A path or an argument can contain a lone surrogate, which cannot be sent.
    body = escape_wrapper_tags(body).encode(errors="replace").decode()
    return "\n\n".join(filter(None, [body, "\n".join(notes)]))


def _render_resources(skill: Skill, body: str, local: bool, scripts: bool) -> list[str]:
    try:
        paths = list_model_files(skill, body)
    except InputError:
        return ["The skill has too many files to list. read_skill_file reads any by its path."]
    run_notes = describe_run_environment(skill, body, paths, local=local) if scripts else []
    if not paths:
        return run_notes
    # A body usually refers to the shallowest files, so those stay when a list is truncated.
    paths.sort(key=lambda path: path.count("/"))
    summaries = describe_scripts(skill, paths) if scripts else {}
    script_items = [f"{path}: {text}" if text else path for path, text in summaries.items()]
    file_items = _summarize_file_types([path for path in paths if path not in summaries], body)
    return [
        "<skill_resources>",
        "Paths are relative to the skill's folder.",
        *_render_list("Run with run_skill_script:", script_items, MAX_LISTED_SCRIPTS),
        *_render_list("Read with read_skill_file:", file_items, MAX_LISTED_FILES),
        *run_notes,
        "</skill_resources>",
    ]


def _summarize_file_types(paths: list[str], body: str) -> list[str]:
    """Return `paths` with each large group of one type, such as schemas or fonts, as one item."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        suffix = posixpath.splitext(path)[1].lower()
        if "/" in path and suffix not in _DOCUMENT_SUFFIXES:
            groups.setdefault((path.partition("/")[0], suffix), []).append(path)
    groups = {key: group for key, group in groups.items() if len(group) > MAX_LISTED_FILES_PER_TYPE}
    if not groups:
        return paths
    # Searching the body once keeps this linear in the number of files.
    mentioned_names = {name.rstrip(".") for name in _FILE_NAME.findall(body)}
    summaries, summarized_paths = [], set()
    for (_, suffix), group in groups.items():
        unmentioned = [path for path in group if posixpath.basename(path) not in mentioned_names]
        if len(unmentioned) > MAX_LISTED_FILES_PER_TYPE:
            directory = posixpath.commonpath(unmentioned)
            summaries.append(f"{directory}/ ({len(unmentioned):,} {suffix} files; read it to list)")
            summarized_paths.update(unmentioned)
    return [path for path in paths if path not in summarized_paths] + summaries


def _render_list(title: str, items: list[str], limit: int) -> list[str]:
    lines = [title, *(f"- {escape_line(item)}" for item in sorted(items[:limit]))] if items else []
    if len(items) > limit:
        lines.append(f'({len(items) - limit:,} more: read_skill_file with path "." lists all)')
    return lines


@dataclass(frozen=True)
class FileContent:
    """A file's text or a directory's listing. For an image or binary file, `text` describes it."""

    text: str
    image: Image | None = None


def read_file_content(skill: Skill, path: str) -> FileContent:
    """Return the content of the file or directory of `skill` at `path`.

    Raises `NotFoundError` as `resolve_file` does, and `InputError` past `MAX_FILE_BYTES`.
    """
    real_path = files.resolve_file(skill, path, allow_directory=True)
    if real_path.is_dir():
        return FileContent(_render_directory(skill, real_path))
    return describe_file(read_bytes(real_path, files.MAX_FILE_BYTES), path)


def read_output_content(skill: Skill, workspace: Path, path: str) -> FileContent:
    """Return the content at `path` under the `outputs/` of `workspace`, else that of `skill`.

    Raises as `read_output` and `read_file_content` do.
    """
    if (output_path := find_output_path(workspace, path)) is None:
        return read_file_content(skill, path)
    try:
        output = read_output(workspace, output_path)
    except NotFoundError:
        with suppress(NotFoundError):  # A skill may have a directory of that name too.
            return read_file_content(skill, path)
        raise
    if isinstance(output, bytes):
        return describe_file(output, path)
    return FileContent("\n".join(map(escape_line, output)) or "The directory has no files.")


def describe_file(data: bytes, path: str) -> FileContent:
    """Return `data`, the content of the file at `path`, as text, an image or a description."""
    name = escape_line(path)
    if signature := _IMAGE_SIGNATURE.match(data):
        if len(data) > MAX_IMAGE_BYTES:
            return FileContent(
                f"{name} is an image of {len(data):,} bytes, and cannot be shown above "
                f"{MAX_IMAGE_BYTES:,}. A script can write a smaller copy."
            )
        mime_type = f"image/{signature.lastgroup}"
        text = f"{name} is an image ({mime_type}, {len(data):,} bytes)."
        return FileContent(text, Image(data, mime_type))
    if (content := decode_text_content(data)) is not None:
        return FileContent(content)
    return FileContent(
        f"{name} is a binary file, or text in an encoding other than UTF-8 ({len(data):,} bytes). "
        "It cannot be shown; a script can read it."
    )


def decode_text_content(data: bytes) -> str | None:
    """Return the text that a model receives for `data`, or None if it is not text."""
    if b"\0" in data or data.startswith(b"%PDF-"):
        return None
    try:
        return decode_text(data, "")
    except EncodingError:
        return None


def _render_directory(skill: Skill, directory: Path) -> str:
    paths = files.exclude_secret_files(
        directory, files.list_directory_files(directory, skill.folder)
    )
    relative_directory = Path(os.path.relpath(directory, skill.real_directory)).as_posix()
    prefix = "" if relative_directory == "." else f"{relative_directory}/"
    lines = [escape_line(prefix + path) for path in paths if prefix + path != skill.path.name]
    return "\n".join(lines) or "The directory has no files."
