"""A finished run, as the hint rules see it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from skillkit.config import Settings
from skillkit.errors import InputError
from skillkit.sandbox.policy import Policy
from skillkit.scripts.authorization import find_grant_requests
from skillkit.scripts.dependencies import SkillDependencies
from skillkit.scripts.environments import Environment
from skillkit.scripts.execution import Execution, Launch
from skillkit.scripts.grants import format_allow_command
from skillkit.scripts.script import Script
from skillkit.skill.script_metadata import read_source

# Only the end of each stream is searched, which also bounds the time of the patterns below.
MAX_ERROR_CHARACTERS = 4_000
_ERROR_REPORT = r"""(?i)\A\W{0,8}error\b|\A\{\s*+"(?:status|success)": ?(?:"error"|false)"""


@dataclass(frozen=True)
class CompletedRun:
    """A finished run, with everything that the hint rules consult."""

    script: Script
    arguments: Sequence[str]
    packages: Sequence[str]  # Those that the caller requested.
    dependencies: SkillDependencies
    environment: Environment
    launch: Launch
    execution: Execution
    settings: Settings
    timeout: float
    max_timeout: float | None
    by_model: bool

    @property
    def policy(self) -> Policy:
        """The policy under which the script ran."""
        return self.execution.policy

    @property
    def has_failed(self) -> bool:
        """Whether it failed. Some scripts print an error and exit with 0."""
        result = self.execution.result
        return bool(result.exit_code or re.match(_ERROR_REPORT, result.stdout))

    @cached_property
    def error_text(self) -> str:
        """The end of the output that may describe an error."""
        result = self.execution.result
        stderr = result.stderr[-MAX_ERROR_CHARACTERS:]
        if self.has_failed:
            return result.stdout[-MAX_ERROR_CHARACTERS:] + stderr
        # After a success, stdout may be quoting a log, and a failed hardware probe is harmless.
        return "\n".join(line for line in stderr.split("\n") if not re.search("/sys/|/proc/", line))

    @cached_property
    def source_text(self) -> str:
        """The source of the script, and of the skill's files that it uses."""
        paths = self.dependencies.find_sources(self.script).keys() - {str(self.script.path)}
        return "\n".join([self.script.source, *map(read_source, sorted(paths))])

    def find_last_match(self, pattern: str) -> str:
        """Return the group captured by the last match of `pattern` in `error_text`, or ""."""
        # After most runs the text is empty, and compiling the patterns would be wasted time.
        matches = list(re.finditer(pattern, self.error_text)) if self.error_text else []
        return next(filter(None, matches[-1].groups()), "")[:100] if matches else ""

    def has_read_only_argument(self) -> bool:
        """Return whether an argument names a file that the script could not write."""
        paths = (os.path.join(self.policy.workspace, argument) for argument in self.arguments)
        files = map(os.path.realpath, filter(os.path.isfile, paths))
        return not all(map(self.policy.can_write, files))

    def format_remedy(self, purpose: str, *options: str) -> str:
        """Return the sentence that gives the `skillkit allow` command with `options`."""
        if not self.script.receives_grants and options[0] not in ("--package", "--confirm"):
            return (
                "Grants apply only to the named skill's own scripts, never to code that is passed "
                "in or to another skill's scripts."
            )
        command = format_allow_command(self.script.skill, *options)
        if self._is_requested_by_project(options[0]):
            command = "skillkit allow --requested"
        action = "ask the user to run, in the project" if self.by_model else "run"
        return f"{purpose}, {action}: {command}"

    def _is_requested_by_project(self, option: str) -> bool:
        with suppress(InputError):  # `allow --requested` reports a malformed request.
            for request in find_grant_requests(self.settings, [self.script.skill]):
                kinds = (
                    description.split()[0] for description in request.grants.list_descriptions()
                )
                return option.removeprefix("--") in kinds
        return False
