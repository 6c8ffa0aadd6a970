"""Report a finding once if it repeats across a collection, where it is one decision."""

from collections.abc import Sequence
from dataclasses import replace

from skillkit.validation.frontmatter import format_field_hosts
from skillkit.validation.rules import Finding, RuleSelection

MIN_GROUP_SIZES = {"error": 5, "warning": 5, "note": 2}

_FIELD_CODES = ("field-host", "field-unknown")


def merge_repeated_findings(findings: Sequence[Finding], selection: RuleSelection) -> list[Finding]:
    """Return `findings` with the first of each group of equal `code` and `subject`, and its count.

    A `selection` of one rule, or of the specification, still lists each skill.
    """
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        if finding.subject:
            subject = "" if finding.code == "field-host" else finding.subject
            groups.setdefault((finding.code, subject), []).append(finding)
    lists_each_skill = selection.is_spec_only or len(selection.codes) == 1
    replacements: dict[Finding, Finding | None] = {}
    for (code, _), group in groups.items():
        if code in _FIELD_CODES:
            replacements |= dict.fromkeys(group) | {group[0]: _merge_field_findings(group)}
        elif len(group) >= MIN_GROUP_SIZES[group[0].severity] and not lists_each_skill:
            first = replace(
                group[0],
                # A second copy of a whole collection, such as one for each host, is deliberate.
                severity="note" if code == "name-duplicate" else group[0].severity,
                message=f"{group[0].message} (1 of {len(group):,} such skills)",
                help=f"{group[0].help} Select only `{code}` to list each skill.",
            )
            replacements |= dict.fromkeys(group) | {group[0]: first}
    return [result for finding in findings if (result := replacements.get(finding, finding))]


def _merge_field_findings(group: list[Finding]) -> Finding:
    message = group[0].message
    keys = list(dict.fromkeys(finding.subject for finding in group))
    if len(keys) > 1:
        fields = "; ".join(f"`{key}` works in {format_field_hosts(key)}" for key in keys)
        message = f"these fields are not in the specification: {fields}"
    if (skill_count := len({finding.path for finding in group})) > 1:
        message += f" (in {skill_count:,} skills)"
    return replace(group[0], message=message)
