"""`skillkit serve`: start the MCP server."""

import logging
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillkit.cli.options import host_option, root_option, workspace_option
from skillkit.cli.output import escape_controls, escape_log_line, format_count, print_stderr

if TYPE_CHECKING:
    from skillkit.library import Library

DEFAULT_PORT = 8750
MAX_PRINTED_PROBLEMS = 10


@click.command()
@root_option
@host_option
@workspace_option
@click.option("--http", is_flag=True, help="Serve /mcp over HTTP instead of stdio.")
@click.option(
    "--bind", "address", metavar="ADDRESS", help="Where HTTP listens.  [default: 127.0.0.1]"
)
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), help=f"[default: {DEFAULT_PORT}]"
)
@click.option(
    "--allow-host",
    "host_names",
    multiple=True,
    metavar="NAME",
    help="Another name by which HTTP clients reach this server. Repeatable.",
)
@click.option(
    "--scripts/--no-scripts",
    default=None,
    help="Offer run_skill_script.  [default: on for stdio, off for HTTP]",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    help="How long a script may run, unless the call gives a timeout.",
)
def command(
    roots: tuple[Path, ...],
    host: str | None,
    workspace: Path | None,
    http: bool,
    address: str | None,
    port: int | None,
    host_names: tuple[str, ...],
    scripts: bool | None,
    timeout: float,
) -> None:
    """Start the MCP server. Assistants usually start it themselves: see `skillkit connect`."""
    if not http and (address or port is not None or host_names):
        raise click.UsageError("--bind, --port and --allow-host need --http.")
    _configure_logging()
    from skillkit.config import resolve_project_path
    from skillkit.server.startup import prescan_library, tune_startup_memory

    if host:
        roots = tuple(map(resolve_project_path, roots))
    with tune_startup_memory():
        with prescan_library(roots, workspace):
            from skillkit.library import Library
            from skillkit.server.app import SkillServer
            from skillkit.server.lock_monitor import LockMonitor
            from skillkit.tools import Tools

        library = Library(roots or None, workspace=workspace, host=host)
        token, token_path = None, None
        if http:
            from skillkit.server.http import create_listener, load_token, serve_http

            token, token_path = load_token()
        tools = Tools(
            library,
            scripts=not http if scripts is None else scripts,
            local=not http,
            timeout=timeout,
            signing_key=token,
            get_notice=LockMonitor(library).get_notice,
        )
        server = SkillServer(tools)
    _print_summary(library)
    if token:
        address = address or "127.0.0.1"
        with create_listener(address, DEFAULT_PORT if port is None else port) as listener:
            url_host = f"[{address}]" if ":" in address else address
            print_stderr(f"Listening on http://{url_host}:{listener.getsockname()[1]}/mcp")
            print_stderr(f"Clients send the bearer token in {token_path or 'SKILLKIT_TOKEN'}")
            serve_http(server, listener, token, [*host_names, url_host, socket.gethostname()])
    else:
        from skillkit.server.stdio import serve_stdio

        if sys.stdin.isatty():
            print_stderr(
                "Waiting for an MCP client on stdin; Ctrl-C stops. See `skillkit connect --help`."
            )
        serve_stdio(server)


def _print_summary(library: Library) -> None:
    source = " (the bundled ones, since no others were found)" if library.uses_bundled else ""
    print_stderr(f"skillkit: serving {format_count(len(library.skills), 'skill')}{source}")
    errors = [p for p in library.problems if p.severity == "error" or p.code == "root-missing"]
    for problem in errors[:MAX_PRINTED_PROBLEMS]:
        print_stderr(escape_log_line(str(problem)))
    if omitted_count := len(library.problems) - len(errors[:MAX_PRINTED_PROBLEMS]):
        noun = "further problem" if errors else "warning"
        print_stderr(f"`skillkit list` shows {format_count(omitted_count, noun)}.")


def _configure_logging() -> None:
    class EscapingFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return escape_controls(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter("skillkit: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
