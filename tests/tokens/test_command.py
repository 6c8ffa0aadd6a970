import json
import os

from tests.support import run_cli, write_files


def test_tokens_prints_file_counts_total_and_tokenizer():
    write_files(".", {"a.txt": "hello world", "b.txt": "tiktoken is great!", "empty": ""})
    lines = run_cli("tokens", "a.txt", "b.txt", "empty").stdout.splitlines()
    assert [line.split() for line in lines[1:5]] == [
        ["a.txt", "2", "11", "5.50"],
        ["b.txt", "6", "18", "3.00"],
        ["empty", "0", "0", "0.00"],
        ["total", "8", "29", "3.62"],
    ]
    assert lines[5] == "gpt-5.6-sol: o200k_base, exact."


def test_first_count_of_a_process_can_be_empty(monkeypatch):
    monkeypatch.setattr("skillkit.tokens.vocabulary._used_vocabularies", set())
    assert json.loads(run_cli("tokens", "--json", input="").stdout)["tokens"] == 0


def test_compare_counts_stdin_for_each_model():
    arguments = ["tokens", "--model", "gpt-4", "--compare"]
    result = json.loads(run_cli(*arguments, "--json", input="お誕生日おめでとう").stdout)
    assert [(m["model"], m["tokens"], m["exact"]) for m in result["models"][:3]] == [
        ("gpt-4", 9, True),
        ("gpt-5.6-sol", 8, True),
        ("claude-sonnet-5-6", 13, False),
    ]
    assert run_cli(*arguments, input="hello").stdout.count("estimate") == 3


def test_tokens_reads_process_substitution():
    reader, writer = os.pipe()
    os.write(writer, b"hello world")
    os.close(writer)
    result = run_cli("tokens", f"/dev/fd/{reader}", "--json")
    os.close(reader)
    assert json.loads(result.stdout)["tokens"] == 2


def test_long_file_name_wraps_only_when_columns_is_set(monkeypatch):
    name = "n" * 90
    write_files(".", {name: "hello world"})
    monkeypatch.delenv("COLUMNS", raising=False)
    assert run_cli("tokens", name).stdout.splitlines()[1].split() == [name, "2", "11", "5.50"]
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, run_cli("tokens", name).stdout.splitlines())) == 80


def test_pieces_escapes_partial_and_control_characters():
    output = run_cli("tokens", "--pieces", input="hello world 🧠\x1b").stdout
    assert r"hello| world| \xf0\x9f|\xa7|\xa0|\x1b|" in output


def test_unreadable_file_does_not_stop_other_files():
    write_files(".", {"good": "hello world", "bad": b"\xff\xfe\x00"})
    result = run_cli("tokens", "bad", "missing", "good", "--json")
    assert (result.exit_code, json.loads(result.stdout)["tokens"]) == (2, 2)
    assert "bad is not UTF-8" in result.stderr
    assert "cannot read missing" in result.stderr


def test_unknown_model_with_window_is_estimated():
    assert run_cli("tokens", "--model", "unknown-model", input="x").exit_code == 2
    result = run_cli("tokens", "--model", "unknown-model", "--window", 1000, input=" word" * 100)
    assert "estimated" in result.stdout
    assert "11.5% of a window of 1,000" in result.stdout
