"""The Claude estimates beside ctok, an unofficial reconstruction of Claude's tokenizers.

    python benchmarks/counts.py SKILLS_DIRECTORY [--locales /usr/share/locale]

Run it where ctok is installed too. A sample is a skill's body or, with
--locales, the translated messages of the installed programs in one language.
"""

import argparse
import gettext
from contextlib import suppress
from pathlib import Path

import ctok

from skillkit import Library
from skillkit.tokens.counters import counter_for

VERSIONS = {"claude-sonnet-5-6": "4.8", "claude-sonnet-4-6": "4.6"}
LANGUAGE_CHARACTERS = 20_000


def read_locale_samples(directory):
    for language in sorted(directory.glob("*/LC_MESSAGES")):
        texts = []
        # The iso_ catalogs are lists of countries and currencies, not prose.
        for path in sorted(set(language.glob("*.mo")) - set(language.glob("iso_*"))):
            with path.open("rb") as file, suppress(IndexError, ValueError):  # Some are malformed.
                messages = gettext.GNUTranslations(file)._catalog
                texts += [text for key, text in messages.items() if key and len(text) > 40]
        if len(text := "\n".join(texts)) >= LANGUAGE_CHARACTERS:
            yield language.parent.name, text[:LANGUAGE_CHARACTERS]


def format_row(label, samples, model):
    counter, version = counter_for(model), VERSIONS[model]
    overhead = ctok.token_count("a", version) - 1
    reference_counts = {
        name: ctok.token_count(text, version) - overhead for name, text in samples.items()
    }
    estimates = {name: counter.count(text) for name, text in samples.items()}
    base_count = sum(map(counter_for("gpt-4o").count, samples.values()))
    ratios = sorted(reference_counts[name] / estimates[name] for name in samples)
    excess_ratios = {
        name: reference_counts[name] / counter.guard(estimates[name]) - 1 for name in samples
    }
    worst = max(excess_ratios, key=excess_ratios.get)
    tail_count = len(ratios) // 20
    cells = [
        f"{len(samples):,} {label}",
        counter.name,
        f"{sum(reference_counts.values()) / base_count:.2f}",
        f"{sum(reference_counts.values()) / sum(estimates.values()):.2f}",
        f"{ratios[tail_count]:.2f} to {ratios[-1 - tail_count]:.2f}",
        str(sum(share > 0 for share in excess_ratios.values())),
        f"{excess_ratios[worst]:+.0%} ({worst})",
    ]
    return "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path)
    parser.add_argument("--locales", type=Path, help="a directory of gettext catalogs")
    options = parser.parse_args()
    bodies = {skill.id: skill.read().body for skill in Library(options.root).skills}
    sample_sets = {"skills": {name: body for name, body in bodies.items() if body.strip()}}
    if options.locales:
        sample_sets["locales"] = dict(read_locale_samples(options.locales))
    print(
        "| Samples | Tokenizer | ctok ÷ o200k | ctok ÷ estimate | The same, middle 90% "
        "| Above the upper bound | Worst, against the upper bound |\n" + "|---" * 7 + "|"
    )
    for label, samples in sample_sets.items():
        for model in VERSIONS:
            print(format_row(label, samples, model), flush=True)


if __name__ == "__main__":
    main()
