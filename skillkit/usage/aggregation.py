"""Combine the summaries of many transcripts into the usage report of one library."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from skillkit.cache import Cache, get_code_version
from skillkit.config import find_project_root
from skillkit.disclosure.catalog import format_catalog_entry
from skillkit.errors import InputError, NotFoundError
from skillkit.library import Library
from skillkit.text import truncate_text
from skillkit.usage.events import Prompt
from skillkit.usage.masking import mask_secrets
from skillkit.usage.report import (
    MAX_PROMPT_CHARACTERS,
    ProbableMiss,
    SkillUsage,
    UnreadableTranscript,
    UsageReport,
)
from skillkit.usage.summary import (
    SummaryOptions,
    TranscriptSummary,
    TurnSummary,
    is_in_project,
    summarize_transcript,
)
from skillkit.usage.transcripts import (
    Transcript,
    find_transcripts,
    list_named_transcripts,
    parse_record,
    read_records,
)

_PROGRESS_INTERVAL = 20


def build_usage_report(
    library: Library,
    paths: Sequence[Path] = (),
    *,
    user: bool = False,
    since: datetime | None = None,
    model: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> UsageReport:
    """Return how the skills of `library` were used at or after `since`.

    The transcripts are those in `paths`, or else all of the `user`'s, or else the project's.
    `model` selects the tokenizer, and `progress` receives status messages. Raises `NotFoundError`
    for a missing path, and `InputError` if there are transcripts but none can be read.
    """
    since_seconds = since.timestamp() if since else 0
    project = find_project_root(library.workspace).resolve()
    options = SummaryOptions(
        None if user or paths else project,
        _create_name_resolver(library),
        _create_suggester(library, project if user and not paths else None),
    )
    transcripts = list_named_transcripts(paths) if paths else find_transcripts(since_seconds)
    scope = ascii([project, user, [str(path.absolute()) for path in paths]])
    summaries = _summarize_transcripts(transcripts, library, options, scope, progress)

    counter = library.get_counter(model)
    report = UsageReport(since, counter.label, library.settings.values.catalog.budget)
    readable_summaries = {}
    for transcript, summary in summaries.items():
        if summary.problem:
            problem = UnreadableTranscript(transcript.path, summary.host, summary.problem)
            report.unreadable.append(problem)
        elif summary.is_included and summary.last_time >= since_seconds:
            readable_summaries[transcript] = summary
            report.skipped_record_count += summary.skipped_count
    if report.unreadable and not readable_summaries:
        first = report.unreadable[0]
        raise InputError(
            f"cannot count loads in {first.path}: {first.cause}",
            "skillkit reads the current transcripts of Claude Code, Codex, Gemini CLI and "
            "OpenCode. If this is one, its format has changed, so upgrade skillkit.",
        )
    report.transcript_counts = dict(Counter(item.host for item in readable_summaries.values()))

    usages = {skill.id: SkillUsage(skill.id) for skill in library.skills}
    token_counts = counter.count_many(map(format_catalog_entry, library.discoverable_skills))
    for skill, token_count in zip(library.discoverable_skills, token_counts, strict=True):
        usages[skill.id].description_tokens = token_count
    _count_loads(usages, readable_summaries.values(), since_seconds)
    _count_turns(report, usages, readable_summaries, since_seconds)
    report.skills = sorted(
        usages.values(), key=lambda usage: (-usage.load_count, -usage.description_tokens, usage.id)
    )
    return report


def _create_name_resolver(library: Library) -> Callable[[str], str | None]:
    ids_by_directory = {skill.path.parts[-2]: skill.id for skill in library.skills}

    @cache
    def resolve_name(name: str) -> str | None:
        # Over HTTP, a manual-only skill is loaded as `ID@SIGNATURE`.
        for candidate in dict.fromkeys([name, name.removeprefix("/").partition("@")[0]]):
            with suppress(NotFoundError):
                return library.get(candidate).id
        return ids_by_directory.get(name)

    return resolve_name


def _create_suggester(library: Library, project: Path | None) -> Callable[[str, str], list[str]]:
    """Return a function for `suggest_ids`, which suggests no skill of `project` outside it."""
    if project and Path.home().is_relative_to(project):
        project = None

    @lru_cache(maxsize=256)
    def suggest_ids(prompt: str, directory: str) -> list[str]:
        skills = [match.skill for match in library.suggest_skills(prompt)]
        if project and not is_in_project(directory, project):
            skills = [skill for skill in skills if not is_in_project(str(skill.root), project)]
        return [skill.id for skill in skills]

    return suggest_ids


def _summarize_transcripts(
    transcripts: Iterable[Transcript],
    library: Library,
    options: SummaryOptions,
    scope: str,
    progress: Callable[[str], None] | None,
) -> dict[Transcript, TranscriptSummary]:
    """Return each transcript's summary, from the cache if neither it nor a skill has changed."""
    transcripts_by_key = {
        f"{transcript.path} {transcript.session_id}": transcript
        for transcript in sorted(transcripts)
        if is_in_project(transcript.directory, options.project)
    }
    skill_states = [(skill.id, skill.digest, skill.shadowed) for skill in library.skills]
    library_state = ascii([skill_states, library.settings.values])
    library_digest = sha256(library_state.encode()).hexdigest()[:16]
    fingerprints = {
        key: transcript.fingerprint and f"{transcript.fingerprint} {library_digest}"
        for key, transcript in transcripts_by_key.items()
    }

    def summarize_stale_transcripts(keys: list[str]) -> Iterator[TranscriptSummary]:
        for index, key in enumerate(keys):
            if progress and index % _PROGRESS_INTERVAL == 0:
                progress(f"Reading transcript {index + 1:,} of {len(keys):,}")
            yield summarize_transcript(transcripts_by_key[key], options)

    code_version = get_code_version("usage", "search", "connect", "disclosure")
    summary_cache = Cache("usage", ascii([scope, library.roots, code_version]), TranscriptSummary)
    summaries = summary_cache.get_or_compute(
        fingerprints,
        summarize_stale_transcripts,
        is_reusable=lambda summary: not summary.problem,
        prune=True,
    )
    return {transcripts_by_key[key]: summary for key, summary in summaries.items()}


def _count_loads(
    usages: dict[str, SkillUsage], summaries: Iterable[TranscriptSummary], since_seconds: float
) -> None:
    loads = {
        load.key: load
        for summary in summaries
        for load in summary.loads
        if load.time >= since_seconds
    }
    last_times: dict[str, int] = {}
    for _, time, skill_id, is_native in loads.values():
        if skill_id not in usages:
            usages[skill_id] = SkillUsage(skill_id, in_library=False)
        usages[skill_id].load_count += 1
        usages[skill_id].native_load_count += is_native
        last_times[skill_id] = max(time, last_times.get(skill_id, 0))
    for skill_id, time in last_times.items():
        usages[skill_id].last_used = _convert_time(time)


def _count_turns(
    report: UsageReport,
    usages: dict[str, SkillUsage],
    summaries: dict[Transcript, TranscriptSummary],
    since_seconds: float,
) -> None:
    """Add the hook's suggestions and the probable misses to `report` and `usages`."""
    # A model that delegates a task has its subagent load the skill, in another transcript.
    delegated_loads = {
        (summary.session.id, load.skill_id)
        for summary in summaries.values()
        if summary.session and summary.session.is_subagent
        for load in summary.loads
    }
    seen_keys: set[int] = set()
    misses: dict[tuple[str, str], ProbableMiss] = {}
    for transcript, summary in summaries.items():
        session_id = summary.session.id if summary.session else None
        missed_turns = []
        for turn in summary.turns:
            if turn.time < since_seconds or turn.key in seen_keys:
                continue
            seen_keys.add(turn.key)
            report.suggestion_count += bool(turn.suggested_ids)
            report.followed_count += bool(turn.followed_ids)
            for skill_id in usages.keys() & turn.suggested_ids:
                usages[skill_id].suggested_count += 1
                usages[skill_id].followed_count += skill_id in turn.followed_ids
            if turn.missed_ids and (session_id, turn.missed_ids[0]) not in delegated_loads:
                missed_turns.append(turn)
        for miss in _read_misses(transcript, summary.host, missed_turns):
            usages[miss.id].missed_count += 1
            if earlier := misses.get((miss.id, miss.prompt)):
                miss = max(miss, earlier, key=_get_timestamp)
                miss.count = earlier.count + 1
            misses[miss.id, miss.prompt] = miss
    report.missed = sorted(misses.values(), key=_get_timestamp, reverse=True)


def _read_misses(
    transcript: Transcript, host: str, turns: list[TurnSummary]
) -> Iterator[ProbableMiss]:
    """Yield a miss for each of `turns`, with the prompt that is read from `transcript` again."""
    if not turns:
        return
    turns_by_position = {turn.position: turn for turn in turns}
    # The host may have deleted the transcript since it was summarized.
    with suppress(InputError):
        for position, data in read_records(transcript, list(turns_by_position)):
            turn = turns_by_position[position]
            for event in parse_record(data, host)[1] or ():
                if isinstance(event, Prompt):
                    prompt, time = _format_prompt(event.text), _convert_time(turn.time)
                    best_id, *other_ids = turn.missed_ids
                    yield ProbableMiss(best_id, prompt, other_ids, 1, time, host, transcript.path)


@lru_cache(maxsize=256)
def _format_prompt(text: str) -> str:
    return truncate_text(mask_secrets(text.strip()), MAX_PROMPT_CHARACTERS)


def _convert_time(seconds: int) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _get_timestamp(miss: ProbableMiss) -> float:
    return miss.time.timestamp() if miss.time else 0
