"""Reduce one transcript to its loads, misses and hook suggestions.

A summary is cached, so it holds the position of a missed prompt and never its text.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from skillkit.connect.hook import is_user_request
from skillkit.errors import InputError
from skillkit.usage.events import (
    Event,
    FailedLoad,
    Load,
    Prompt,
    RawTime,
    ReplayedReply,
    Reply,
    Session,
    Suggestion,
)
from skillkit.usage.transcripts import Transcript, parse_record, read_records

# The result of each host's load, as it appears in JSON, reveals a call that no reader recognized.
_LOAD_MARKERS = (b'<skill_content name=\\"', b'<activated_skill name=\\"', b'"Launching skill: ')
_MARKER_SEARCH_BYTES = 1_000  # A marker starts its result, which follows only a few short fields.
_MAX_UNIX_TIME = 250_000_000_000  # Before the year 10000, which `datetime` cannot represent.


class LoadSummary(NamedTuple):
    key: int  # Equal for the copies of a load in a forked conversation.
    time: int  # Unix time in seconds, or 0 if the record has none.
    skill_id: str
    is_native: bool


class TurnSummary(NamedTuple):
    """A prompt with a probable miss or with a suggestion from the hook."""

    key: int
    time: int
    position: int  # Of the prompt's record.
    missed_ids: list[str]  # The skills that fit and did not load, best first.
    suggested_ids: list[str]  # What the hook named.
    followed_ids: list[str]  # Those of `suggested_ids` that then loaded.


@dataclass(slots=True)
class TranscriptSummary:
    host: str = ""
    session: Session | None = None
    is_included: bool = True  # False for a conversation in another project.
    problem: str = ""  # Why the transcript cannot be counted.
    skipped_count: int = 0
    last_time: int = 0
    loads: list[LoadSummary] = field(default_factory=list)
    turns: list[TurnSummary] = field(default_factory=list)


@dataclass(frozen=True)
class SummaryOptions:
    project: Path | None  # If set, conversations outside this real directory are excluded.
    # From a name in a transcript to a skill's id, or to None if no skill has that name.
    resolve_name: Callable[[str], str | None]
    # From a prompt and its working directory to the ids of the skills that fit, best first.
    suggest_ids: Callable[[str, str], list[str]]


@dataclass(slots=True)
class _Turn:
    prompt: Prompt
    position: int
    has_reply: bool = False
    suggested_ids: list[str] = field(default_factory=list)
    loads: dict[tuple[str, str], Load] = field(default_factory=dict)  # By id and name.
    failed_ids: set[str] = field(default_factory=set)


def summarize_transcript(transcript: Transcript, options: SummaryOptions) -> TranscriptSummary:
    """Return the summary of `transcript`. A failure to read it becomes the summary's `problem`."""
    try:
        return _Summarizer(transcript, options).summarize_records()
    except InputError as error:
        return TranscriptSummary(transcript.host, problem=f"it is unreadable ({error.message})")


class _Summarizer:
    """Consumes the events of one transcript, holding one turn at a time."""

    def __init__(self, transcript: Transcript, options: SummaryOptions) -> None:
        self._transcript, self._options = transcript, options
        self._summary = TranscriptSummary(transcript.host)
        self._directory = transcript.directory
        self._turn = _Turn(Prompt("", None, ""), 0)
        self._loaded_ids: set[str] = set()
        self._has_prompt = self._has_reply = self._has_load = False

    def summarize_records(self) -> TranscriptSummary:
        summary, has_load_marker = self._summary, False
        total_bytes = skipped_bytes = 0
        for position, data in read_records(self._transcript):
            summary.host, events = parse_record(data, summary.host)
            total_bytes += len(data)
            if events is None:
                summary.skipped_count += 1
                skipped_bytes += len(data)
            for event in events or ():
                self._handle_event(event, position)
            if not summary.is_included:
                return TranscriptSummary(summary.host, is_included=False)
            if not (self._has_load or has_load_marker):
                head = data[:_MARKER_SEARCH_BYTES]
                has_load_marker = any(marker in head for marker in _LOAD_MARKERS)
        self._finish_turn()
        if problem := self._find_problem(skipped_bytes / (total_bytes or 1), has_load_marker):
            return TranscriptSummary(summary.host, problem=problem)
        summary.is_included = self._has_prompt or self._has_load
        return summary

    def _find_problem(self, skipped_share: float, has_load_marker: bool) -> str:
        """Return the evidence that the format has changed, so that a count would be too low."""
        if self._options.project and not self._directory and (self._has_prompt or self._has_load):
            return "it does not name its working directory"
        if self._has_reply and not self._has_prompt:
            return "its prompts are in an unknown format"
        if self._has_load:
            return ""
        # A conversation that ended before any reply has at most a few small unknown records.
        has_unknown_messages = skipped_share > 0.25 and self._summary.skipped_count > 1
        if skipped_share == 1 or (has_unknown_messages and not self._has_reply):
            return "its messages are in an unknown format"
        return "it contains a skill load in an unknown format" if has_load_marker else ""

    def _handle_event(self, event: Event, position: int) -> None:
        turn = self._turn
        match event:
            case Reply():
                turn.has_reply = self._has_reply = True
            case Session() if not self._summary.session:
                self._summary.session = event
                self._directory = self._directory or event.directory
                self._summary.is_included = is_in_project(self._directory, self._options.project)
            case Prompt():
                self._has_prompt = True
                self._summary.last_time = max(self._summary.last_time, _parse_time(event.time))
                # A host may write the same message again, or one message as several parts.
                if not event.is_generated and event.id != turn.prompt.id:
                    self._finish_turn()
                    self._turn = _Turn(event, position)
            case Suggestion():
                turn.suggested_ids = event.skill_ids
            case Load():
                turn.loads.setdefault((event.id, event.name), event)
                self._has_load = True
            case FailedLoad():
                turn.failed_ids.add(event.id)
            case ReplayedReply() if not turn.has_reply:
                turn.prompt, turn.suggested_ids = turn.prompt._replace(text=""), []

    def _finish_turn(self) -> None:
        turn, summary = self._turn, self._summary
        loaded_ids = self._record_loads()
        self._loaded_ids |= loaded_ids
        missed_ids = self._find_missed_ids(loaded_ids)
        if missed_ids or turn.suggested_ids:
            followed_ids = [id for id in turn.suggested_ids if id in loaded_ids]
            key, time = _hash_ids(turn.prompt.id), _parse_time(turn.prompt.time)
            summary.turns.append(
                TurnSummary(key, time, turn.position, missed_ids, turn.suggested_ids, followed_ids)
            )

    def _record_loads(self) -> set[str]:
        """Add the current turn's loads to the summary, and return their skills' ids."""
        turn, summary = self._turn, self._summary
        loads = [load for load in turn.loads.values() if load.id not in turn.failed_ids]
        file_names = {load.name for load in loads if load.method == "file"}
        loaded_ids, loaded_names = set(), set()
        # A command precedes the load that it causes, and a long file is read in several parts.
        for load in sorted(loads, key=_is_indirect):
            known_id = self._options.resolve_name(load.name)
            skill_id, name = known_id or load.name, load.name.rpartition(":")[2]  # `plugin:name`
            if load.method == "command" and not known_id and name not in file_names:
                continue
            if _is_indirect(load) and (skill_id in loaded_ids or name in loaded_names):
                continue
            loaded_ids.add(skill_id)
            loaded_names.add(name)
            key, time = _hash_ids(turn.prompt.id, load.id, name), _parse_time(load.time)
            summary.loads.append(LoadSummary(key, time, skill_id, load.method != "skillkit"))
            summary.last_time = max(summary.last_time, time)
        return loaded_ids

    def _find_missed_ids(self, loaded_ids: set[str]) -> list[str]:
        text, session = self._turn.prompt.text, self._summary.session
        if (session and session.is_subagent) or not is_user_request(text):
            return []
        if self._options.project and not self._directory:
            return []
        fitting_ids = self._options.suggest_ids(text, self._directory)
        # The model may choose any of the candidates, and needs no skill that it has read already.
        if not fitting_ids or fitting_ids[0] in self._loaded_ids:
            return []
        return fitting_ids if loaded_ids.isdisjoint(fitting_ids) else []


def is_in_project(directory: str, project: Path | None) -> bool:
    """Return whether `directory` is inside `project`. An unknown one of either matches."""
    if not directory or not project:
        return True
    try:
        return Path(os.path.realpath(directory)).is_relative_to(project)
    except ValueError:  # The text is not a valid path.
        return False


def _is_indirect(load: Load) -> bool:
    return load.method in ("file", "command")


def _hash_ids(*ids: str) -> int:
    return int.from_bytes(blake2b(ascii(ids).encode(), digest_size=7).digest())


def _parse_time(value: RawTime) -> int:
    try:
        seconds = (
            datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value / 1e3
        )
        return int(seconds) if 0 < seconds < _MAX_UNIX_TIME else 0
    except TypeError, ValueError, OverflowError:
        return 0
