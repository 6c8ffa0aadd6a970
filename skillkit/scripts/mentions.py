"""Find the packages that a skill's Markdown names, which is how most skills declare them."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from skillkit.errors import InputError
from skillkit.scripts.packages import (
    WELL_KNOWN_PROVIDERS,
    Ecosystem,
    Package,
    is_well_known,
    list_providers,
    normalize_name,
    parse_package,
)

_NAME = r"[A-Za-z0-9](?:[\w.-]{0,98}[A-Za-z0-9])?"
_SPECIFIER = r"(?:\[[\w, -]*+\])?(?: ?[<>=!~]=?=? ?\d[\w.*,<>=!~]*+)?"
_COMMAND_ARGUMENTS = r"[ \t]((?:[^`\n#;&|().]|\.(?! [A-Z]))*+)"  # Up to a sentence's end.
_INSTALL_SUBCOMMANDS: dict[Ecosystem, dict[str, str]] = {
    "python": {"pip": r"[3x]?\s++install"} | dict.fromkeys(("uv", "poetry", "pdm"), r"\s++add"),
    "node": dict.fromkeys(("npm", "pnpm", "yarn", "bun"), r" (?:global )?(?:install|add|i)"),
}
# A pattern that starts with a literal is ten times faster than one that starts with `\b`.
_INSTALL_COMMANDS = [
    (ecosystem, program, rf"{program}(?<!\w{program})(?<![Nn]o {program}){subcommand}")
    for ecosystem, subcommands in _INSTALL_SUBCOMMANDS.items()
    for program, subcommand in subcommands.items()
]
_UV_COMMAND = r"uv(?<!\wuv)x? [^`\n]*+"
_WITH_OPTION = r"""--with[ =]["']?([^\s"']++)"""
_PACKAGE_SEPARATOR = r",(?=[A-Za-z])(?![\w,-]{0,99}\])"  # Not a comma in a range or in extras.
_OPTION_WITH_VALUE = (
    r"-[rceiftpCw]|--(?:requirements?|constraints?|editable|(?:extra-)?index(?:-url)?|find-links"
    r"|target|python|group|prefix|(?:no|only)-binary|trusted-host|upgrade-strategy|extra|registry)"
)
# A word that ends a command which is quoted in a sentence without backticks.
_PROSE_WORD = (
    r"and|or|to|if|for|then|first|in|with|the|before|on|needed|required|necessary|steps?"
    r"|commands?|is|will"
)
# A fenced code block, a heading, a list item or a table row's first cell, or an unindented line.
_BLOCK = (
    r"(?m)^(?:[ \t]*+(?:```|~~~).*+(?:\n(?![ \t]*+(?:```|~~~)).*+)*+\n?.*+|(#{1,6}) ++(.++)"
    r"|[ \t]*+(?:[-*+] |\d++[.)] |\|) *+([^|\n]++)|(\S.*+))"
)
_COMPATIBILITY_FIELD = r"\ncompatibility:.*+(?:\n .*+)*+"
_ENUMERATION = r"(?<![\w.-])[\w.-]++`?(?:,\s++(?:and )?`?[\w.-]++`?){2,}+"
_LIST_TITLE = r"(?i)\b(?:dependenc|librar(?:ies|y selection)|packages\b|requirements|prerequisites)"
_PYTHON_LIST_TITLE = (
    r"(?i)\bpython\b|^[\W\d]*+(?:(?:required|optional|core|key) )?"
    r"(?:dependencies|libraries|requirements|prerequisites)\W*+(?:$|requi|the follow|install)"
)
_INLINE_LIST = (
    r"(?im)^[ \t>*_-]{0,12}(?:\w++ )?(?:dependencies|packages|requires)[*_]*+:[*_ ]*+(.+)$"
)
_OTHER_ECOSYSTEM = (
    r"(?i)\b(?:npm|npx|yarn|pnpm|node|javascript|typescript|apt|apt-get|brew|cargo|latex)\b"
)
_NON_PACKAGE_NAMES = {"python", "python3", "pip", "uv", "git", "bash", "none", "requirements-txt"}


def find_command_packages(text: str) -> list[Package]:
    """Return the packages in the install commands that `text` quotes, with their version ranges."""
    text = text.replace("\\\n", " ")
    arguments: list[tuple[Ecosystem, str]] = [
        (ecosystem, argument)
        for ecosystem, program, pattern in _INSTALL_COMMANDS
        if program in text  # Compiling the patterns would slow down the first load.
        for text_after_command in re.findall(pattern + _COMMAND_ARGUMENTS, text)
        for argument in _split_arguments(text_after_command)
    ]
    for command in re.findall(_UV_COMMAND, text) if "--with" in text else ():
        for value in re.findall(_WITH_OPTION, command):
            arguments += [("python", name) for name in re.split(_PACKAGE_SEPARATOR, value)]
    packages = []
    for ecosystem, argument in dict.fromkeys(arguments):
        with suppress(InputError):  # A URL, a path or a placeholder names no package.
            packages.append(parse_package(argument, "Markdown", ecosystem))
    return [package for package in packages if _is_installable(package)]


@lru_cache(maxsize=4)  # Every run may call this, and parsing takes longer than a short run.
def find_listed_packages(documents: tuple[str, ...], imported: frozenset[str]) -> set[Package]:
    """Return the Python packages in the dependency lists and library headings of `documents`.

    The first document is the skill file. `imported` has the modules that the skill's scripts
    import, which distinguishes a heading about `pypdf` from one about `Overview`.
    """
    from skillkit.scripts.imports import scan_source  # Loading most skills does not need it.

    modules = set(imported)
    for index, document in enumerate(documents):
        sample_modules = {module for _, module in scan_source(document, "python").imports}
        # A sample on a reference page may import `app` or `google`, which are not those packages.
        is_skill_file = index == 0
        modules |= {
            m for m in sample_modules if is_skill_file or m in WELL_KNOWN_PROVIDERS["python"]
        }
    libraries = {package.name for m in modules for package in list_providers("python", m)}
    names = set(_find_in_enumerations(documents[0], libraries))
    for compatibility in re.findall(_COMPATIBILITY_FIELD, documents[0]):
        names.update(_find_library_names(compatibility, libraries))
    for document in documents:
        names.update(_find_in_inline_lists(document), _find_in_sections(document, libraries))
    return set(filter(_is_installable, (Package("python", normalize_name(n)) for n in names)))


def _is_installable(package: Package) -> bool:
    is_standard = package.ecosystem == "python" and package.name in sys.stdlib_module_names
    return not is_standard and package.name not in _NON_PACKAGE_NAMES


def _split_arguments(text: str) -> Iterator[str]:
    arguments = iter(text.split())
    for argument in arguments:
        if re.fullmatch(_OPTION_WITH_VALUE, argument):
            next(arguments, None)
        elif re.fullmatch(_PROSE_WORD, argument):
            break
        elif not argument.startswith("-"):
            yield argument.rstrip(".,").removesuffix('\\n"').strip("\"'")
            if argument.endswith((".", ",")):  # The sentence continues, but the command has ended.
                break


def _find_in_inline_lists(text: str) -> Iterator[str]:
    for line in re.findall(_INLINE_LIST, text):
        if not re.search(_OTHER_ECOSYSTEM, line):
            for item in re.split(r",| and ", line.strip("[]. ")):
                if match := re.fullmatch(rf"({_NAME}){_SPECIFIER}", item.strip(" `*\"'")):
                    yield match[1]


def _find_in_enumerations(text: str, libraries: set[str]) -> Iterator[str]:
    """Yield the `libraries` that a sentence enumerates beside two or more well-known packages."""
    for enumeration in re.findall(_ENUMERATION, text):
        packages = (Package("python", normalize_name(n)) for n in re.findall(_NAME, enumeration))
        if sum(map(is_well_known, packages)) >= 2:
            yield from _find_library_names(enumeration, libraries)


def _find_in_sections(text: str, libraries: set[str]) -> Iterator[str]:
    """A full Markdown parser would make the first load of a skill several times slower."""
    headings: dict[int, str] = {}  # The enclosing headings, by level.
    list_caption = ""  # The line that introduces a list, such as "Dependencies:".
    for hashes, heading, item, line in re.findall(_BLOCK, text):
        if heading:
            headings = {level: title for level, title in headings.items() if level < len(hashes)}
            yield from _find_in_heading(heading, " ".join(headings.values()), libraries)
            headings[len(hashes)], list_caption = heading[:200], ""
        elif item:
            title = f"{headings[max(headings)] if headings else ''} {list_caption}"
            context = " ".join([*headings.values(), list_caption])
            if re.search(_LIST_TITLE, title) and not re.search(_OTHER_ECOSYSTEM, context):
                yield from _find_in_list_item(item, title, libraries)
        elif line:
            list_caption = line if len(line) < 80 else ""


def _find_library_names(text: str, libraries: set[str]) -> Sequence[str]:
    return [word for word in re.findall(_NAME, text) if normalize_name(word) in libraries]


def _find_in_heading(title: str, parent_titles: str, libraries: set[str]) -> Iterator[str]:
    yield from _find_library_names(title, libraries)
    if re.search(_OTHER_ECOSYSTEM, f"{parent_titles} {title}"):
        return
    match = re.match(rf"`?({_NAME})`?( [Ll]ibrary\b| [-\u2013\u2014] |:|$)", title)
    if (
        match
        and match[1].islower()
        and ("ibrary" in match[2] or re.search(_LIST_TITLE, parent_titles))
    ):
        yield match[1]


def _find_in_list_item(item: str, title: str, libraries: set[str]) -> Iterator[str]:
    """Yield the names that start `item`. Most lists have plain words or other languages' names."""
    if re.search(_OTHER_ECOSYSTEM, item):
        return
    yield from _find_library_names(item, libraries)
    for part in re.split(r":| [-\u2013\u2014(]", item, maxsplit=1)[0].split(","):
        match = re.fullmatch(rf"({_NAME})({_SPECIFIER})", part.strip(" *`"))
        if not match or match[1].isdigit() or match[1].endswith(".md"):
            continue
        is_marked = "`" in part or not re.search(r"(?i)requirements|prerequisites", title)
        if match[2] or (is_marked and match[1].islower() and re.search(_PYTHON_LIST_TITLE, title)):
            yield match[1]
