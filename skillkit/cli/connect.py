"""`skillkit connect`: register the server and the prompt hook with an assistant."""

import shlex
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import click

from skillkit.cli.options import complete_host, json_option, root_option, workspace_option
from skillkit.cli.output import echo, echo_json, format_count, print_stderr, show_progress
from skillkit.hosts import HOSTS, Host, find_host
from skillkit.text import truncate_text

if TYPE_CHECKING:
    from skillkit.connect.probe import ProbeResult
    from skillkit.connect.register import Connection, FileChange

MAX_PREVIEW_LINES = 12
LINE_WIDTH = 79


@click.command(epilog="\b\nHosts:\n" + "\n".join(f"  {name}" for name in HOSTS))
@click.argument("host_name", metavar="HOST", shell_complete=complete_host)
@click.option("--user", is_flag=True, help="Connect for all of your projects, not just this one.")
@root_option
@workspace_option
@click.option("--no-hooks", is_flag=True, help="Leave out the hook that suggests skills.")
@click.option("--dry-run", is_flag=True, help="Show the entry and the report; write nothing.")
@click.option("--remove", is_flag=True, help="Remove the entry and the hook.")
@click.option(
    "--model",
    metavar="NAME",
    help="Count tokens as this model does.  [default: the host's own, else gpt-5.6-sol]",
)
@json_option
def command(
    host_name: str,
    user: bool,
    roots: tuple[Path, ...],
    workspace: Path | None,
    no_hooks: bool,
    dry_run: bool,
    remove: bool,
    model: str | None,
    as_json: bool,
) -> None:
    """Register the server and the prompt hook with an assistant, and show what its model sees."""
    from skillkit.connect.register import connect_host
    from skillkit.tokens.counters import counter_for

    host = find_host(host_name)
    if remove:
        _remove_connection(host, user, dry_run, as_json)
        return
    counter = counter_for(model or host.default_model)
    with show_progress() as update_status:
        update_status("Starting the server and indexing the skills")
        connection = connect_host(
            host, user=user, roots=roots, workspace=workspace, no_hooks=no_hooks, dry_run=dry_run
        )
    launch, probe_result = connection.launch, connection.probe_result
    token_count = probe_result.count_tokens(counter)
    summary = _summarize_changes(host, connection.server_file, connection.hook_file, dry_run)
    hook_file = None if no_hooks else connection.hook_file
    hook_steps = [host.hook.trust_step] if host.hook and hook_file and hook_file.is_changed else []
    if as_json:
        echo_json(
            {
                **summary,
                "command": launch.server_command,
                "env": launch.environment,
                "portable": launch.is_portable,
                "hook_command": launch.hook_command if hook_file else None,
                "instructions": probe_result.manifest.instructions,
                "tools": [
                    {"name": tool.name, "description": tool.description}
                    for tool in probe_result.manifest.tools
                ],
                "tokens": token_count,
                "tokenizer": counter.name,
                "exact": counter.exact,
                "notes": [*connection.notes, *filter(None, hook_steps), *probe_result.log_lines],
            }
        )
        return
    _print_changes(connection, no_hooks, dry_run)
    echo(f"\nEvery request will carry {token_count:,} tokens ({counter.label}):")
    _print_manifest(probe_result)
    if summary["changed"] and not dry_run:
        trust_step = "" if user else host.registration.trust_step
        echo(f"\nNow restart {host.title}{f', and {trust_step}' if trust_step else ''}.")
        for step in filter(None, hook_steps):
            echo(fill(step, LINE_WIDTH))
        if launch.is_portable:
            echo("The files name no path of this machine, so you can commit them.")


def _remove_connection(host: Host, user: bool, dry_run: bool, as_json: bool) -> None:
    from skillkit.connect.register import disconnect_host

    server_file, hook_file = disconnect_host(host, user=user, dry_run=dry_run)
    if as_json:
        echo_json(_summarize_changes(host, server_file, hook_file, dry_run))
        return
    paths = dict.fromkeys(
        file.path for file in (server_file, hook_file) if file and file.is_changed
    )
    for path in paths:
        echo(f"{'Would remove' if dry_run else 'Removed'} skillkit from {path}")
    if not paths:
        echo(f"Nothing to remove: skillkit is not in {server_file.path}")


def _summarize_changes(
    host: Host, server_file: FileChange, hook_file: FileChange | None, dry_run: bool
) -> dict[str, object]:
    return {
        "host": host.name,
        "path": server_file.path,
        "hook_path": hook_file.path if hook_file else None,
        "changed": any(file and file.is_changed for file in (server_file, hook_file)),
        "dry_run": dry_run,
    }


def _print_changes(connection: Connection, no_hooks: bool, dry_run: bool) -> None:
    launch, server_file, hook_file = connection.launch, connection.server_file, connection.hook_file
    path = server_file.path
    location = f"{path} -> {path.resolve()}" if path.is_symlink() else path
    if dry_run:
        action = "Would write to" if server_file.is_changed else "Already in"
        echo(f"{action} {location}:\n\n{connection.snippet}\n")
    else:
        action = "Connected" if server_file.is_changed else "Already connected"
        variables = [f"{name}={shlex.quote(value)}" for name, value in launch.environment.items()]
        echo(f"{action} {launch.host.title} in {location}")
        echo("  " + " ".join([*variables, shlex.join(launch.server_command)]))
    if hook_file and hook_file.is_changed and no_hooks:
        echo(f"{'Would remove' if dry_run else 'Removed'} the prompt hook from {hook_file.path}")
    elif hook_file and hook_file.is_changed:
        echo(f"{'Would write' if dry_run else 'Wrote'} the prompt hook to {hook_file.path}")
    elif hook_file and not no_hooks:
        echo(f"The prompt hook is already in {hook_file.path}")
    for note in connection.notes:
        print_stderr(fill(note, LINE_WIDTH, break_long_words=False, break_on_hyphens=False))
    for line in connection.probe_result.log_lines:
        print_stderr(line)


def _print_manifest(probe_result: ProbeResult) -> None:
    tools = probe_result.manifest.tools
    lead, *lines = tools[0].description.split("\n")
    names = ", ".join(tool.name for tool in tools)
    for paragraph in (f"Tools: {names}", f"{tools[0].name}: {truncate_text(lead, 400)}"):
        echo(fill(paragraph, LINE_WIDTH, initial_indent="  ", subsequent_indent="    "))
    for line in lines[:MAX_PREVIEW_LINES]:
        echo(f"    {truncate_text(line, LINE_WIDTH - 4)}")
    if omitted := lines[MAX_PREVIEW_LINES:]:
        echo(f"    and {format_count(len(omitted), 'more line')}; --json has the whole text")
