"""The tool definitions and server instructions, which carry the catalog in every request."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from skillkit.disclosure import arguments
from skillkit.disclosure.catalog import Catalog, build_catalog, format_catalog_block
from skillkit.hosts import Host
from skillkit.providers.formats import ToolDefinition
from skillkit.skill.model import Skill

if TYPE_CHECKING:
    from skillkit.tokens.counters import TokenCounter

# One line of at most 250 characters, because that is all that Codex shows at first.
INSTRUCTIONS = (
    "Skills are tested instructions and scripts for specialised tasks. Before starting a task, "
    "check the list in load_skill's description or call search_skills, then load and follow the "
    "skill that fits."
)
SCRIPT_TOOL = "run_skill_script"
# Each tool's argument type and description. `Tools` has a method `_NAME` for each.
TOOL_SPECIFICATIONS: dict[str, tuple[type[arguments.ToolArguments], str]] = {
    "load_skill": (arguments.LoadSkillArguments, "Load a skill's instructions."),
    "search_skills": (
        arguments.SearchSkillsArguments,
        "Find skills for a task described in plain words. Returns names and descriptions.",
    ),
    "read_skill_file": (
        arguments.ReadSkillFileArguments,
        "Read a file of the named skill, by its path in the skill's folder, or a file that a run "
        "wrote under outputs/.",
    ),
    SCRIPT_TOOL: (
        arguments.RunSkillScriptArguments,
        "Run a script of the named skill, or instead your own code with the skill's packages and "
        "modules. It starts in the user's workspace, which it can read. It can write only under "
        "outputs/ and has no network. Imported packages are installed for you; give packages only "
        "when a hint says so. timeout: seconds.",
    ),
    "context_budget": (
        arguments.ContextBudgetArguments,
        "Report the skills' token costs and what is left of the context window. skills: names to "
        "count as loaded. sections: other content, name to tokens.",
    ),
}
TOOL_DEFINITIONS = tuple(
    ToolDefinition(name, description, *arguments.describe_arguments(arguments_type))
    for name, (arguments_type, description) in TOOL_SPECIFICATIONS.items()
)


@dataclass(frozen=True)
class ToolManifest:
    """Everything that a model is sent before its first tool call."""

    instructions: str
    tools: tuple[ToolDefinition, ...]
    catalog: Catalog


class _TextField(NamedTuple):
    """A tool description or the instructions: text to which a part of the catalog can be added."""

    text: str
    max_length: int | None

    def has_capacity(self, addition: str) -> bool:
        # Hosts written in JavaScript count UTF-16 code units.
        return (
            self.max_length is None
            or len((self.text + addition).encode("utf-16-le")) // 2 <= self.max_length
        )


def build_manifest(
    skills: Sequence[Skill],
    budget: int,
    counter: TokenCounter,
    host: Host | None = None,
    *,
    scripts: bool = True,
    notice: str = "",
    host_listed_digests: Set[str] = frozenset(),
) -> ToolManifest:
    """Return the manifest with a catalog of `skills` in `budget` tokens, within `host`'s limits.

    `scripts` includes `run_skill_script`. The catalog omits the skills in `host_listed_digests`,
    which the host lists by itself, and follows `notice`. Raises `InputError` if no catalog fits.
    """
    # The host's list identifies a skill by name, so the name must be sufficient to load it.
    listed = [s for s in skills if s.digest not in host_listed_digests or s.id != s.name]
    tools = [tool for tool in TOOL_DEFINITIONS if scripts or tool.name != SCRIPT_TOOL]
    max_length = host.max_tool_description_chars if host else None
    fields = [_TextField(tool.description, max_length) for tool in tools]
    fields[0] = _TextField(f"{tools[0].description} {notice}".rstrip(), max_length)
    # The instructions are filled last, because no notification can update them in a client.
    fields.append(_TextField(INSTRUCTIONS, host.max_instructions_chars if host else None))
    catalog = build_catalog(
        listed,
        budget,
        counter,
        lambda candidate: bool(_distribute_catalog(candidate, fields)),
        len(skills) - len(listed),
    )
    *descriptions, instructions = _distribute_catalog(catalog, fields)
    filled = (replace(t, description=text) for t, text in zip(tools, descriptions, strict=True))
    return ToolManifest(instructions, tuple(filled), catalog)


def _distribute_catalog(catalog: Catalog, fields: list[_TextField]) -> list[str]:
    """Return each field's text with its part of `catalog`, or [] if the fields are too small."""
    whole_catalog = f" {catalog.text or 'There are no skills yet.'}"
    if fields[0].has_capacity(whole_catalog):
        return [fields[0].text + whole_catalog, *(field.text for field in fields[1:])]
    header = f" {catalog.header} The list goes on in this server's other descriptions.\n"
    if not fields[0].has_capacity(header):
        return []
    remaining_lines = list(reversed(catalog.lines))
    texts: list[str] = []
    for field in fields:
        lines: list[str] = []
        while remaining_lines and (
            field.max_length is None
            or field.has_capacity(header + format_catalog_block([*lines, remaining_lines[-1]]))
        ):
            lines.append(remaining_lines.pop())
        addition = header + format_catalog_block(lines) if lines or not texts else ""
        texts.append(field.text + addition)
        header = "\nMore skills for load_skill:\n"
    return [] if remaining_lines else texts
