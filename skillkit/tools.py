"""The tools that a model calls, implemented once for the MCP server and for in-process agents."""

import threading
import time
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from skillkit.disclosure import arguments as tool_arguments
from skillkit.disclosure.activation import Activations
from skillkit.disclosure.catalog import render_search_results
from skillkit.disclosure.content import (
    read_file_content,
    read_output_content,
    render_instructions,
    render_instructions_page,
)
from skillkit.disclosure.definitions import SCRIPT_TOOL, TOOL_SPECIFICATIONS, ToolManifest
from skillkit.disclosure.pagination import paginate, select_page
from skillkit.disclosure.suggestions import format_suggestion_statement
from skillkit.errors import NotFoundError, SkillkitError
from skillkit.library import Library
from skillkit.providers import formats
from skillkit.providers.formats import Json, ToolResult
from skillkit.skill.files import resolve_file
from skillkit.skill.model import ManualSkillError, Skill
from skillkit.text import truncate_text

MAX_MATCHES = 50
MAX_ERROR_LENGTH = 4_000
STOP_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class _CallContext:
    page_bytes: int
    progress: Callable[[str], None] | None = None
    cancel_event: threading.Event = field(default_factory=threading.Event)


class Tools:
    """The tools of `library`.

    `scripts` includes `run_skill_script`, and `timeout` is a run's default, in seconds. Unless
    `local`, no result names a path of this machine. An instance that serves several users needs a
    `signing_key`, so that a manual-only skill that one user starts stays unavailable to the others.
    `get_notice` returns a warning, or "", which is added to the catalog and to each result.
    """

    def __init__(
        self,
        library: Library,
        *,
        scripts: bool = True,
        local: bool = True,
        timeout: float = 60.0,
        signing_key: str | None = None,
        get_notice: Callable[[], str] = str,
    ) -> None:
        self.library, self.scripts, self.local, self.timeout = library, scripts, local, timeout
        self._get_notice = get_notice
        self._activations = Activations(signing_key)
        self._cancel_events: set[threading.Event] = set()  # One for each running script.

    @property
    def offer(self) -> ToolManifest:
        """The current instructions and tool definitions, which contain the catalog."""
        notice = self._get_notice()
        return self.library.get_manifest(scripts=self.scripts, local=self.local, notice=notice)

    def openai(self) -> list[Json]:
        """Return the `tools` field of an OpenAI Chat Completions request."""
        return formats.format_chat_tools(self.offer.tools)

    def responses(self) -> list[Json]:
        """Return the `tools` field of an OpenAI Responses request."""
        return formats.format_responses_tools(self.offer.tools)

    def anthropic(self) -> list[Json]:
        """Return the `tools` field of an Anthropic Messages request."""
        return formats.format_anthropic_tools(self.offer.tools)

    def gemini(self) -> list[Json]:
        """Return the `tools` field of a Gemini request."""
        return formats.format_gemini_tools(self.offer.tools)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        page_bytes: int | None = None,
    ) -> ToolResult:
        """Run the tool `name` with `arguments`, an object or its JSON text.

        `page_bytes` is the client's limit on a result, used if the library has no host. An invalid
        call raises nothing: its result has `is_error` set, and says what to try.
        """
        return self._dispatch_call(name, arguments, _CallContext(self._get_page_bytes(page_bytes)))

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        page_bytes: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> ToolResult:
        """Run `call` on a worker thread. Cancelling the task stops a running script.

        `progress` receives status messages on the worker thread.
        """
        from anyio import CapacityLimiter, to_thread

        context = _CallContext(self._get_page_bytes(page_bytes), progress)
        # The runner limits concurrent scripts; a queued script must not occupy a shared thread.
        limiter = CapacityLimiter(1) if name == SCRIPT_TOOL else None
        try:
            return await to_thread.run_sync(
                self._dispatch_call,
                *(name, arguments, context),
                abandon_on_cancel=True,
                limiter=limiter,
            )
        finally:
            context.cancel_event.set()

    def suggest(self, prompt: str, exclude: Container[str] = ()) -> str:
        """Return a statement that names the skills that fit `prompt`, or "" if none does.

        It is the text of `skillkit hook`, to be added after the user's message. `exclude` has the
        ids of skills that the conversation has already named or loaded.
        """
        skill_ids = (match.skill.id for match in self.library.suggest_skills(prompt))
        return format_suggestion_statement(id for id in skill_ids if id not in exclude)

    def start_skill(self, name: str, arguments: str | None = None) -> str:
        """Return the instructions of the skill `name`, which the user started with `arguments`.

        This makes a manual-only skill available to the tools. Raises as `Library.load` does.
        """
        skill = self.library.get(name)
        text = render_instructions(skill, arguments, local=self.local, scripts=self.scripts)
        if skill.manual and (handle := self._activations.activate_skill(skill)) != skill.id:
            text += f"\nIn tool calls, the name of this skill is: {handle}"
        return text + self._format_notice_suffix()

    def get_skill(self, name: str, path: str | None = None) -> Skill:
        """Return the skill `name` if a model may use it, and its file at `path`.

        Raises `NotFoundError` if there is no such skill, or if the skill or the file belongs to a
        manual-only skill that the user has not started.
        """
        if skill_id := self._activations.get_skill_id(name):
            skill = self.library.get(skill_id)
        else:
            skill = self.library.get(name, include_manual=False)
        owner = None
        if path is not None and self.library.manual_skills:
            with suppress(SkillkitError):  # The tool reports a path that does not resolve.
                real_path = resolve_file(skill, path, allow_directory=True)
                owner = self.library.find_manual_owner(real_path, skill)
        if owner and not self._activations.get_skill_id(owner.id):
            raise ManualSkillError(owner)
        return skill

    def stop_scripts(self) -> None:
        """Stop the running scripts, and wait until they have removed their temporary files."""
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        # This takes no lock, so that a signal handler may call it.
        while (cancel_events := self._cancel_events.copy()) and time.monotonic() < deadline:
            for cancel_event in cancel_events:
                cancel_event.set()
            time.sleep(0.01)

    def format_error(self, error: SkillkitError | OSError) -> str:
        """Return the message of `error` for a client: redacted, truncated and valid Unicode."""
        message = truncate_text(self.redact_text(str(error)), MAX_ERROR_LENGTH)
        return message.encode(errors="replace").decode()

    def redact_text(self, text: str) -> str:
        """Return `text`, without this machine's paths unless the client is `local`."""
        return text if self.local else self.library.redact_paths(text)

    def _get_page_bytes(self, client_page_bytes: int | None) -> int:
        library = self.library
        return client_page_bytes if client_page_bytes and not library.host else library.page_bytes

    def _format_notice_suffix(self) -> str:
        return f"\n\n{notice}" if (notice := self._get_notice()) else ""

    def _dispatch_call(self, name: str, arguments: object, context: _CallContext) -> ToolResult:
        if not (suffix := self._format_notice_suffix()):
            return self._call_handler(name, arguments, context)
        context = replace(context, page_bytes=context.page_bytes - len(suffix.encode()))
        result = self._call_handler(name, arguments, context)
        return replace(result, text=result.text + suffix)

    def _call_handler(self, name: str, arguments: object, context: _CallContext) -> ToolResult:
        try:
            names = [tool for tool in TOOL_SPECIFICATIONS if self.scripts or tool != SCRIPT_TOOL]
            if name not in names:
                hint = f"Use one of: {', '.join(names)}"
                raise NotFoundError(f"there is no tool {name!r:.200}", hint)
            parsed = tool_arguments.parse_arguments(arguments, TOOL_SPECIFICATIONS[name][0], name)
            handler: Callable[[Any, _CallContext], ToolResult] = getattr(self, f"_{name}")
            return handler(parsed, context)
        except (SkillkitError, OSError) as error:
            return ToolResult(self.format_error(error), is_error=True)

    def _load_skill(
        self, arguments: tool_arguments.LoadSkillArguments, context: _CallContext
    ) -> ToolResult:
        skill = self.get_skill(arguments.name)
        text = render_instructions_page(
            skill, arguments.page, context.page_bytes, local=self.local, scripts=self.scripts
        )
        return ToolResult(text)

    def _search_skills(
        self, arguments: tool_arguments.SearchSkillsArguments, context: _CallContext
    ) -> ToolResult:
        matches = self.library.search(arguments.query, max(1, min(arguments.limit, MAX_MATCHES)))
        skills = [match.skill for match in matches]
        return ToolResult(render_search_results(skills, context.page_bytes))

    def _read_skill_file(
        self, arguments: tool_arguments.ReadSkillFileArguments, context: _CallContext
    ) -> ToolResult:
        from skillkit.scripts.stored_output import read_stored_output
        from skillkit.scripts.workspace import resolve_workspace

        skill = self.get_skill(arguments.name, arguments.path)
        if (stored_output := read_stored_output(skill, arguments.path)) is not None:
            text, image = self.redact_text(stored_output), None
        else:
            if self.scripts and "outputs" in arguments.path:
                workspace = resolve_workspace(self.library.workspace)
                content = read_output_content(skill, workspace, arguments.path)
            else:
                content = read_file_content(skill, arguments.path)
            text, image = content.text or "The file is empty.", content.image
        is_markdown = arguments.path.lower().endswith((".md", ".mdx", ".markdown"))
        page = select_page(paginate(text, context.page_bytes, markdown=is_markdown), arguments.page)
        return ToolResult(page.text + page.format_footer("read_skill_file"), image=image)

    def _run_skill_script(
        self, arguments: tool_arguments.RunSkillScriptArguments, context: _CallContext
    ) -> ToolResult:
        from skillkit.scripts.runner import get_max_timeout, run_script
        from skillkit.scripts.script import resolve_script_path

        skill = self.get_skill(arguments.name)
        if arguments.script and self.library.manual_skills:
            self.get_skill(arguments.name, str(resolve_script_path(skill, arguments.script)))
        # Code for one skill could otherwise run a manual-only skill's scripts in the workspace.
        hidden_paths = [
            manual_skill.real_directory
            for manual_skill in (self.library.manual_skills if arguments.code else ())
            if not self._activations.get_skill_id(manual_skill.id)
        ]
        self._cancel_events.add(context.cancel_event)
        try:
            result = run_script(
                skill,
                arguments.script or None,
                arguments.args,
                code=arguments.code or None,
                language=arguments.language,
                stdin=arguments.stdin,
                packages=arguments.packages,
                timeout=arguments.timeout or self.timeout,
                max_timeout=get_max_timeout(self.library.settings, self.timeout),
                workspace=self.library.workspace,
                settings=self.library.settings,
                hidden_paths=hidden_paths,
                by_model=True,
                page_bytes=context.page_bytes,
                progress=context.progress,
                cancel=context.cancel_event,
            )
        finally:
            self._cancel_events.discard(context.cancel_event)
        return ToolResult(self.redact_text(result.to_text()), is_error=result.exit_code != 0)

    def _context_budget(
        self, arguments: tool_arguments.ContextBudgetArguments, context: _CallContext
    ) -> ToolResult:
        text = self.library.render_budget(
            self.offer,
            context.page_bytes,
            local=self.local,
            scripts=self.scripts,
            model=arguments.model,
            window=arguments.window,
            skills=arguments.skills,
            sections=arguments.sections,
        )
        return ToolResult(text)
