"""Start the server as a host would, to learn what it shows to the host's model."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO

from skillkit.budget.report import get_manifest_texts
from skillkit.connect.launch import LOCAL_PROGRAM, VARIABLES, LaunchCommand
from skillkit.disclosure.catalog import Catalog
from skillkit.disclosure.definitions import ToolManifest
from skillkit.errors import SkillkitError
from skillkit.providers.formats import ToolDefinition
from skillkit.tokens.counters import TokenCounter

START_TIMEOUT_SECONDS = 120
_MAX_LOG_LINES = 15


@dataclass(frozen=True)
class ProbeResult:
    """What a client received from the server, and the end of the server's stderr."""

    manifest: ToolManifest  # The catalog is part of its texts, not a separate value.
    log_lines: tuple[str, ...]

    def count_tokens(self, counter: TokenCounter) -> int:
        """Return the tokens that the server adds to every request."""
        return sum(counter.count_many(get_manifest_texts(self.manifest)))


def probe_server(launch: LaunchCommand, directory: Path) -> ProbeResult:
    """Run the server of `launch` in `directory`. Raises `SkillkitError` if it does not answer."""
    import anyio

    # A host passes these variables on, and they change what the server lists.
    listing = launch.host.listing
    names = (*VARIABLES, *(listing.disabling_variables if listing else ()))
    environment = {name: os.environ[name] for name in names if name in os.environ}
    if launch.is_portable:
        launch = replace(launch, program=LOCAL_PROGRAM, workspace=None)
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as log_file:
        try:
            manifest = anyio.run(
                _fetch_manifest, launch, environment | launch.environment, directory, log_file
            )
        except Exception as error:  # The client wraps every failure in exception groups.
            cause = "\n".join(_read_log(log_file)) or f"it did not answer ({type(error).__name__})"
            raise SkillkitError(
                f"the server did not start, so nothing was changed:\n{cause}",
                f"It is started in {directory}, with a minimal environment.",
            ) from error
        return ProbeResult(manifest, _read_log(log_file))


async def _fetch_manifest(
    launch: LaunchCommand, environment: dict[str, str], directory: Path, log_file: TextIO
) -> ToolManifest:
    import anyio
    from mcp import Client, StdioServerParameters, stdio_client

    program, *arguments = launch.server_command
    server = StdioServerParameters(command=program, args=arguments, env=environment, cwd=directory)
    with anyio.fail_after(START_TIMEOUT_SECONDS):
        async with Client(stdio_client(server, log_file), mode="legacy") as client:
            tools = (await client.list_tools()).tools
            instructions = client.instructions or ""
    definitions = (
        ToolDefinition(
            tool.name,
            tool.description or "",
            tool.input_schema["properties"],
            tuple(tool.input_schema.get("required", ())),
        )
        for tool in tools
    )
    return ToolManifest(instructions, tuple(definitions), Catalog())


def _read_log(log_file: TextIO) -> tuple[str, ...]:
    log_file.seek(0)
    return tuple(log_file.read().splitlines()[-_MAX_LOG_LINES:])
