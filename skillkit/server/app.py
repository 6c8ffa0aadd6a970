"""The MCP server's handlers, for every protocol version and transport."""

import asyncio
from itertools import count
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.extensions.skills.server import Skills
from mcp.server import Server, ServerRequestContext, apply_extensions, subscriptions
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, REQUEST_CANCELLED

from skillkit import __version__
from skillkit.disclosure.definitions import SCRIPT_TOOL, TOOL_DEFINITIONS
from skillkit.hosts import HOSTS, find_host_by_client
from skillkit.providers.formats import ToolDefinition, ToolResult
from skillkit.server.extension import ExtensionHandlers
from skillkit.server.listing import decode_cursor
from skillkit.server.notifier import ChangeNotifier
from skillkit.server.prompts import PromptHandlers, create_prompt
from skillkit.tools import Tools

type Context = ServerRequestContext[Any]

_SCHEMAS = {tool.name: tool.schema for tool in TOOL_DEFINITIONS}
_READ_ONLY_ANNOTATIONS = types.ToolAnnotations(
    read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
)
# Annotations hold for every call, and a skill's grants can let it write files or use the network.
_SCRIPT_ANNOTATIONS = types.ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
)


class SkillServer(Server[None]):
    """Serves `tools`, with their library's skills as prompts and through the skills extension."""

    def __init__(self, tools: Tools) -> None:
        self.tools = tools
        self._http_calls: dict[anyio.CancelScope, tuple[str, str]] = {}
        prompts, extension = PromptHandlers(tools), ExtensionHandlers(tools)
        self.notifier = ChangeNotifier(
            tools.library,
            {
                subscriptions.ToolsListChanged(): self._refresh_definitions,
                subscriptions.PromptsListChanged(): lambda: [
                    create_prompt(skill) for skill in prompts.list_skills()
                ],
                subscriptions.ResourcesListChanged(): lambda: [
                    (skill.id, skill.description) for skill in extension.list_skills()
                ],
            },
        )
        super().__init__(
            "skillkit",
            version=__version__,
            instructions=tools.offer.instructions,
            lifespan=self.notifier.run_in_background,
            get_tool_input_schema=_SCHEMAS.get,
            on_list_tools=self._on_list_tools,
            on_call_tool=self._on_call_tool,
            on_list_prompts=prompts.on_list_prompts,
            on_get_prompt=prompts.on_get_prompt,
            on_list_resources=extension.on_list_resources,
            on_list_resource_templates=extension.on_list_templates,
            on_read_resource=extension.on_read_resource,
            on_subscriptions_listen=self.notifier.on_listen,
        )
        self.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, self._on_cancelled
        )
        skills = Skills(
            list_skills=extension.on_list_skills,
            get_skill=extension.on_get_skill,
            read_directory=extension.on_read_directory,
        )
        apply_extensions(self, [skills])
        self.middleware.clear()  # The SDK's tracing is unused, and costs time on every call.

    def _refresh_definitions(self) -> tuple[ToolDefinition, ...]:
        """Return the current tools, and update the instructions for clients that connect later."""
        manifest = self.tools.offer
        self.instructions = manifest.instructions
        return manifest.tools

    async def _on_list_tools(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        decode_cursor(params.cursor if params else None)  # Refuses a malformed cursor.
        self.notifier.catalog_sent_event.set()
        return types.ListToolsResult(tools=list(map(_create_tool, self._refresh_definitions())))

    async def _on_call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if context.request is None:
            return _create_result(await self._call_tool(context, params))
        # Stateless HTTP gives each message its own connection, so the SDK cannot match the
        # `notifications/cancelled` of a 2025-11-25 client to the call that it names.
        with anyio.CancelScope() as scope:
            self._http_calls[scope] = _get_call_key(context, context.request_id)
            try:
                return _create_result(await self._call_tool(context, params))
            finally:
                del self._http_calls[scope]
        raise MCPError(REQUEST_CANCELLED, "Request cancelled")

    async def _on_cancelled(
        self, context: Context, params: types.CancelledNotificationParams
    ) -> None:
        for scope, key in self._http_calls.items():
            if key == _get_call_key(context, params.request_id):
                scope.cancel()

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> ToolResult:
        client = context.session.client_params
        host = find_host_by_client(client.client_info.name) if client else None
        page_bytes = host.page_bytes if host else None
        if params.name == "load_skill" and context.request is None:
            # A switch of threads takes as long as this call, and stdio has no other client to wait.
            return self.tools.call(params.name, params.arguments, page_bytes=page_bytes)
        loop, step_numbers = asyncio.get_running_loop(), count(1)

        def report_progress(message: str) -> None:
            message = self.tools.redact_text(message)
            coroutine = context.session.report_progress(next(step_numbers), message=message)
            asyncio.run_coroutine_threadsafe(coroutine, loop)

        return await self.tools.acall(
            params.name, params.arguments, page_bytes=page_bytes, progress=report_progress
        )


def _get_call_key(context: Context, request_id: types.RequestId | None) -> tuple[str, str]:
    """Return the client's identity and `request_id`, which is unique only within one client."""
    request: Any = context.request
    return request.headers.get(MCP_SESSION_ID_HEADER) or request.client.host, str(request_id)


def _create_result(result: ToolResult) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    if image := result.image:
        content.append(types.ImageContent(data=image.encode_base64(), mime_type=image.mime_type))
    return types.CallToolResult(content=content, is_error=result.is_error)


def _create_tool(definition: ToolDefinition) -> types.Tool:
    runs_scripts = definition.name == SCRIPT_TOOL
    # Claude Code otherwise hides a tool until the model searches for it, and truncates dense pages.
    meta: dict[str, Any] = {"anthropic/alwaysLoad": True}
    if runs_scripts or "page" in definition.properties:
        meta["anthropic/maxResultSizeChars"] = HOSTS["claude-code"].page_bytes
    return types.Tool(
        name=definition.name,
        description=definition.description,
        input_schema=definition.schema,
        annotations=_SCRIPT_ANNOTATIONS if runs_scripts else _READ_ONLY_ANNOTATIONS,
        _meta=meta,
    )
