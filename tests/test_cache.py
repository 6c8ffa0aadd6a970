from dataclasses import dataclass
from pathlib import Path

from skillkit.cache import Cache, get_cache_directory, memoize_by_fingerprint


@dataclass(frozen=True)
class Record:
    path: Path
    is_valid: bool = True


def list_computed_keys(fingerprints, **options):
    computed_keys = []

    def compute_records(keys):
        computed_keys.extend(keys)
        return [Record(Path(key), key != "invalid") for key in keys]

    values = Cache("test", "", Record).get_or_compute(fingerprints, compute_records, **options)
    assert [value.path for value in values.values()] == [*map(Path, fingerprints)]
    return computed_keys


def test_only_changed_or_unreliable_fingerprints_are_recomputed():
    fingerprints = {"a": "1", "b": "1", "unreliable": "", "undecodable\udcff": "1"}
    assert list_computed_keys(fingerprints) == list(fingerprints)
    assert list_computed_keys(fingerprints | {"b": "2"}) == ["b", "unreliable"]


def test_rejected_value_is_recomputed():
    options = {"is_reusable": lambda record: record.is_valid}
    list_computed_keys({"a": "1", "invalid": "1"}, **options)
    assert list_computed_keys({"a": "1", "invalid": "1"}, **options) == ["invalid"]


def test_prune_deletes_absent_keys():
    list_computed_keys({"a": "1", "b": "1"})
    list_computed_keys({"a": "1"}, prune=True)
    assert list_computed_keys({"a": "1", "b": "1"}) == ["b"]


def test_corrupt_row_is_recomputed():
    list_computed_keys({"first": "1", "second": "1"})
    [database] = get_cache_directory("test", "").iterdir()
    database.write_bytes(database.read_bytes().replace(b'"path": "first"', b'"path": "wrong"'))
    assert list_computed_keys({"first": "1", "second": "1"}) == ["first"]


def test_result_is_memoized_only_under_a_reliable_fingerprint():
    calls = []

    @memoize_by_fingerprint(8)
    def record_call(fingerprint, path):
        calls.append((fingerprint, path))

    for fingerprint in ("1", "1", "2", "", ""):
        record_call(fingerprint, "a")
    assert calls == [("1", "a"), ("2", "a"), ("", "a"), ("", "a")]
