"""User-invocable skills as MCP prompts, which hosts show as slash commands."""

import shlex
from typing import Any

import mcp_types as types
from anyio import to_thread
from mcp import MCPError
from mcp.server import ServerRequestContext

from skillkit.errors import NotFoundError, SkillkitError
from skillkit.server.listing import get_page, select_listed_skills
from skillkit.skill.model import Skill
from skillkit.text import escape_line, truncate_text
from skillkit.tools import Tools

MAX_LISTED_PROMPTS = 500
MAX_NAMED_ARGUMENTS = 20
_FREE_TEXT_ARGUMENT = "arguments"


class PromptHandlers:
    """Answers `prompts/list` and `prompts/get` for the skills of `tools`."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def list_skills(self) -> list[Skill]:
        """Return the skills that `prompts/list` includes."""
        skills = (s for s in self._tools.library.skills if s.user_invocable and not s.shadowed)
        return select_listed_skills(skills, MAX_LISTED_PROMPTS)

    async def on_list_prompts(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListPromptsResult:
        page, cursor = get_page(self.list_skills(), params.cursor if params else None)
        return types.ListPromptsResult(prompts=list(map(create_prompt, page)), next_cursor=cursor)

    async def on_get_prompt(
        self, context: ServerRequestContext[Any], params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        try:
            text = await to_thread.run_sync(self._start_skill, params.name, params.arguments or {})
        except SkillkitError as error:
            raise MCPError(types.INVALID_PARAMS, self._tools.format_error(error)) from None
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(messages=[message])

    def _start_skill(self, prompt_name: str, arguments: dict[str, str]) -> str:
        library = self._tools.library
        matches = (skill for skill in library.skills if _get_prompt_name(skill) == prompt_name)
        skill = next(matches, None) or library.get(prompt_name)
        if not skill.user_invocable:
            raise NotFoundError(f"{skill.id!r} is for the model to load", "Describe the task.")
        names = _list_argument_names(skill)
        values = [arguments.get(name, "") for name in names] if arguments.keys() & names else []
        text = " ".join(filter(None, [shlex.join(values), arguments.get(_FREE_TEXT_ARGUMENT)]))
        return self._tools.start_skill(skill.id, text)


def create_prompt(skill: Skill) -> types.Prompt:
    """Return the entry of `skill` in `prompts/list`."""
    hint = truncate_text(escape_line(skill.argument_hint), 200) or "What the skill should work on"
    arguments = [types.PromptArgument(name=n, required=False) for n in _list_argument_names(skill)]
    arguments.append(
        types.PromptArgument(name=_FREE_TEXT_ARGUMENT, description=hint, required=False)
    )
    description = truncate_text(escape_line(skill.description), 300)
    return types.Prompt(name=_get_prompt_name(skill), description=description, arguments=arguments)


def _list_argument_names(skill: Skill) -> list[str]:
    names = skill.argument_names[:MAX_NAMED_ARGUMENTS]
    return [name for name in names if name != _FREE_TEXT_ARGUMENT]


def _get_prompt_name(skill: Skill) -> str:
    """Return the id as one word, since a slash or a space would end a slash command."""
    return skill.id.replace("/", ":").replace(" ", "_")
