"""Imported by profile_csv.py, to parse and summarize the values of a column."""

import re
from collections import Counter
from datetime import date
from itertools import compress, islice
from operator import mul
from unicodedata import normalize

MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
TIME = r"(?:[T ,]+\d\d?:\d\d.{0,24})?"
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)" + TIME)
YEAR_LAST = re.compile(
    r"(\d\d?|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+(\d{4}|\d\d)" + TIME
)
WIDE_DIGITS = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")


def create_number_parser(decimal, thousands):
    """Return a function from text to a number with these separators, or to None."""
    digits = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{thousands}'’ \xa0\u202f]\d{{2,3}})*?"
    digits += rf"[{thousands}'’ \xa0\u202f]\d{{3}})"
    fraction = rf"[{decimal}]\d+"
    pattern = re.compile(
        rf"(\()?([-+−])?[$€£¥]?\s?(-)?((?:{digits}(?:{fraction})?|{fraction})(?:[eE][-+]?\d\d?)?)"
        r"\s?[%$€£¥]?(?(1)\)|(-)?)"
    )
    translation_table = str.maketrans(decimal, ".", thousands + "'’ \xa0\u202f")

    is_plain_number = re.compile(
        r"-?[1-9]\d{0,14}" + (r"(?:\.\d+)?" if decimal == "." else "")
    ).fullmatch

    def parse_number(text):
        if is_plain_number(text):  # The common case, and several times faster.
            return float(text)
        # Longer runs of digits are identifiers, which a float would round.
        if (text.isdigit() and len(text) > 15) or not (match := pattern.fullmatch(text[:64])):
            return None
        value = float(match[4].translate(translation_table))
        return -value if match[1] or match[2] in ("-", "−") or match[3] or match[5] else value

    return parse_number


def create_date_parser(day_first):
    """Return a function from text to a date's ordinal, or to None."""

    def parse_date(text):
        if match := YEAR_FIRST.fullmatch(text):
            year, month, day = match.groups()
        elif match := YEAR_LAST.fullmatch(text):
            month, day, year = match.groups()
            if day.isalpha() or (day_first and month.isdigit()):
                day, month = month, day
            year = year if len(year) == 4 else ("20" if year < "69" else "19") + year
        else:
            return None
        try:
            month = MONTHS.index(month[:3].lower()) + 1 if month.isalpha() else int(month)
            return date(int(year), month, int(day)).toordinal()
        except ValueError:
            return None

    return parse_date


# A column's parsers, by the option that forces each. The one that parses most values is used.
PARSERS = {
    "--decimal point": create_number_parser(".", ","),
    "--decimal comma": create_number_parser(",", "."),
    "--dates month-first": create_date_parser(day_first=False),
    "--dates day-first": create_date_parser(day_first=True),
    "digits": lambda text: 0 if text.isdigit() else None,  # Identifiers such as postcodes.
}


class Interpretation:
    """A column's statistics under one parser."""

    def __init__(self, option):
        self.option, self.parse = option, PARSERS[option]
        self.count = self.invalid_count = self.total = 0
        self.minimum, self.maximum = float("inf"), float("-inf")
        self.invalid_examples = []

    def add_values(self, counts):
        values, frequencies = list(map(self.parse, counts)), list(counts.values())
        if None in values:
            is_valid = [value is not None for value in values]
            values, frequencies = (
                list(compress(values, is_valid)),
                list(compress(frequencies, is_valid)),
            )
        valid_count = sum(frequencies)
        self.count += valid_count
        self.invalid_count += sum(counts.values()) - valid_count
        if values:
            self.total += sum(map(mul, values, frequencies, strict=True))
            self.minimum, self.maximum = min(self.minimum, *values), max(self.maximum, *values)
        if len(values) < len(counts) and len(self.invalid_examples) < 3:
            invalid_values = (text for text in counts if self.parse(text) is None)
            self.invalid_examples = list(
                dict.fromkeys([*self.invalid_examples, *islice(invalid_values, 3)])
            )[:3]

    def __str__(self):
        if self.option == "digits":
            return "digits (a code)"
        if "dates" in self.option:
            return f"date, {date.fromordinal(self.minimum)} to {date.fromordinal(self.maximum)}"
        minimum, maximum, mean, total = map(
            format_number, (self.minimum, self.maximum, self.total / self.count, self.total)
        )
        return f"number, {minimum} to {maximum}, mean {mean}, sum {total}"


class Column:
    """The statistics of one column, which stores up to `max_distinct` different values."""

    def __init__(self, name, options, max_distinct):
        self.name, self.max_distinct = name, max_distinct
        self.interpretations = [Interpretation(option) for option in options]
        self.values = Counter()
        self.missing_count = self.present_count = 0

    def add_values(self, cells):
        if not "".join(cells).isascii():  # Accents and wide digits can be stored in two ways.
            normalized_cells = {
                cell: normalize("NFC", cell).translate(WIDE_DIGITS) for cell in set(cells)
            }
            cells = map(normalized_cells.get, cells)
        counts = Counter(map(str.strip, cells))
        for text in [text for text in counts if len(text) < 5 and text.lower() in MISSING_VALUES]:
            self.missing_count += counts.pop(text)
        self.present_count += sum(counts.values())
        for interpretation in self.interpretations:
            interpretation.add_values(counts)
        # Dropping the parsers that fail far more often than the best saves time.
        best_count = max(
            (interpretation.count for interpretation in self.interpretations), default=0
        )
        self.interpretations = [
            candidate
            for candidate in self.interpretations
            if best_count - candidate.count < 1_000
            and candidate.invalid_count < candidate.count + 1_000
        ]
        for text, frequency in counts.items():
            if len(self.values) > self.max_distinct:
                break
            self.values[text if len(text) <= 64 else f"{text[:48]}{hash(text)}"] += frequency

    def select_interpretations(self):
        """Return those that parse most values; several only if their results differ."""
        best_count = max(
            (interpretation.count for interpretation in self.interpretations), default=0
        )
        candidates = [
            candidate
            for candidate in self.interpretations
            if candidate.count == best_count and best_count > self.present_count / 2
        ]
        kind = candidates[0].option.split()[0] if candidates else None
        same_kind = [candidate for candidate in candidates if candidate.option.split()[0] == kind]
        return list(
            {
                (candidate.minimum, candidate.maximum, candidate.total): candidate
                for candidate in same_kind
            }.values()
        )

    def format_summary(self, file_options):
        if not self.present_count:
            return "empty"
        interpretations = self.select_interpretations()
        interpretations = [
            candidate for candidate in interpretations if candidate.option in file_options
        ] or interpretations
        is_complete = len(self.values) <= self.max_distinct
        parts = [str(interpretations[0]) if interpretations else "text"]
        if len(interpretations) > 1:
            parts = [
                "AMBIGUOUS: "
                + " or ".join(
                    f"{candidate} (with {candidate.option})" for candidate in interpretations
                )
            ]
        elif interpretations and "decimal" in interpretations[0].option and is_complete:
            parts[0] += f", median {format_number(self.compute_median(interpretations[0]))}"
        if interpretations and interpretations[0].invalid_count:
            examples = format_values(interpretations[0].invalid_examples)
            parts.append(f"{interpretations[0].invalid_count:,} do not fit: {examples}")
        if self.missing_count:
            parts.append(f"{self.missing_count:,} missing")
        if not is_complete:
            parts.append(f"over {self.max_distinct:,} distinct")
        elif len(self.values) == self.present_count:
            parts.append("all distinct")
        else:
            parts.append(f"{len(self.values):,} distinct")
        if not interpretations or interpretations[0].option == "digits":
            parts += self.format_text_summary(is_complete and len(self.values) < self.present_count)
        return "; ".join(parts)

    def format_text_summary(self, has_duplicates):
        if not has_duplicates:
            return [f"such as {format_values(islice(self.values, 2))}"]
        most_common = sorted(self.values.items(), key=lambda item: (-item[1], item[0]))[:4]
        parts = [
            ", ".join(f"{format_values([text])} {frequency:,}" for text, frequency in most_common)
        ]
        spellings = {}
        for text in self.values:
            if (first := spellings.setdefault(normalize_spelling(text), text)) != text:
                return [*parts, f"spelt in two ways: {format_values([first, text])}"]
        return parts

    def compute_median(self, interpretation):
        pairs = ((interpretation.parse(text), frequency) for text, frequency in self.values.items())
        cumulative_count, lower = 0, None
        for value, frequency in sorted(pair for pair in pairs if pair[0] is not None):
            cumulative_count += frequency
            if lower is None and 2 * cumulative_count >= interpretation.count:
                lower = value
            if 2 * cumulative_count > interpretation.count:
                break
        return (lower + value) / 2


def normalize_spelling(text):
    return " ".join(normalize("NFKC", text).casefold().rstrip(".").split())


def format_number(value):
    if abs(value) < 1 or abs(value) >= 1e15:
        return f"{value:.4g}"
    return f"{value:.3f}".rstrip("0").rstrip(".")


def format_values(texts):
    return ", ".join(repr(text if len(text) <= 40 else text[:37] + "...") for text in texts)


def infer_conventions(columns, delimiter):
    """Return the options that a column confirms and none contradicts, to resolve 1,234 or 01/02."""
    confirmed_options = set()
    for column in columns:
        for best in column.select_interpretations():
            kind = best.option.split()[0]
            if (
                sum(
                    candidate.count == best.count
                    for candidate in column.interpretations
                    if kind in candidate.option
                )
                == 1
            ):
                confirmed_options.add(best.option)
    if delimiter == "," and "--decimal comma" not in confirmed_options:
        confirmed_options.add("--decimal point")
    kinds = Counter(option.split()[0] for option in confirmed_options)
    return {option for option in confirmed_options if kinds[option.split()[0]] == 1}
