import gzip
import random
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest
import tiktoken
from tiktoken_ext import openai_public

from skillkit.errors import InputError
from skillkit.tokens import vocabulary
from skillkit.tokens.counters import counter_for

DATA_DIRECTORY = Path(vocabulary.__file__).parent / "data"


@pytest.mark.parametrize(
    ("text", "o200k", "cl100k"),
    [
        ("", 0, 0),
        ("tiktoken is great!", 6, 6),
        ("お誕生日おめでとう", 8, 9),
        ("Vreme v gorah se hitro spreminja.", 11, 12),
        ("ग्राहक ने रिफंड मांगा क्योंकि सामान टूटा हुआ था।", 16, 50),
        ("<|endoftext|>", 7, 7),
        ("a\ud800b", 3, 3),
    ],
    ids=range(7),
)
def test_openai_counts_match_published_values(text, o200k, cl100k):
    assert counter_for("gpt-4o").count(text) == o200k
    assert counter_for("gpt-4").count_many([text]) == [cl100k]


@pytest.mark.parametrize("name", vocabulary.VOCABULARIES)
def test_token_ids_match_tiktoken_definition(name, monkeypatch):
    def load_ranks(url, expected_hash):
        assert expected_hash == vocabulary.VOCABULARIES[name][0]
        lines = gzip.decompress((DATA_DIRECTORY / f"{name}.tiktoken.gz").read_bytes()).splitlines()
        return {b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", load_ranks)
    definition = openai_public.ENCODING_CONSTRUCTORS[name]()
    assert definition["pat_str"] == vocabulary.VOCABULARIES[name][1]
    official_encoding = tiktoken.Encoding(**definition)
    rng = random.Random(1)
    parts = [*"aZ9 \n\t\r'/.é́語🧠\u2003\x1c", "  ", "'LL", "<|endoftext|>", "hello", "1234"]
    for _ in range(500):
        text = "".join(rng.choices(parts, k=rng.randrange(40)))
        assert vocabulary.encode_text(name, text) == official_encoding.encode_ordinary(text)


def test_long_whitespace_run_is_counted_exactly():
    spaces = " " * 1_000_000
    assert counter_for().count(spaces + "x") == 7_814


def test_claude_count_is_labelled_estimate_with_upper_bound():
    claude = counter_for("claude-sonnet-5-6")
    text = " word" * 1_000
    assert (claude.exact, claude.count(text), claude.count_many([text])) == (False, 1_580, [1_580])
    assert claude.guard(1_580) == 1_800
    assert claude.label == "claude, estimated as 1.58 x o200k_base"
    assert counter_for("claude-sonnet-4-6").count(text) == 1_140
    with pytest.raises(InputError, match="not public"):
        claude.split_tokens(text)


@pytest.mark.parametrize(
    ("text", "current_count", "older_count"),
    [
        # Counted by ctok 1.3.0, an unofficial reconstruction of Claude's tokenizers.
        (
            "Die Kundin verlangt eine Erstattung, weil die Ware beschädigt geliefert wurde. ",
            371,
            282,
        ),
        ("ग्राहक ने रिफंड मांगा क्योंकि सामान टूटा हुआ था। ", 361, 362),
        ("ಸರಕು ಮುರಿದಿದ್ದರಿಂದ ಗ್ರಾಹಕರು ಮರುಪಾವತಿ ಕೇಳಿದರು. ", 711, 711),
        ("ਗਾਹਕ ਨੇ ਪੈਸੇ ਵਾਪਸ ਮੰਗੇ ਕਿਉਂਕਿ ਸਮਾਨ ਟੁੱਟਿਆ ਹੋਇਆ ਸੀ। ", 1_011, 1_011),
        ("സാധനം കേടായതിനാൽ ഉപഭോക്താവ് പണം തിരികെ ചോദിച്ചു. ", 491, 491),
    ],
    ids=["German", "Hindi", "Kannada", "Punjabi", "Malayalam"],
)
def test_claude_upper_bound_covers_other_languages(text, current_count, older_count):
    for model, reference_count in (
        ("claude-sonnet-5-6", current_count),
        ("claude-sonnet-4-6", older_count),
    ):
        counter = counter_for(model)
        assert reference_count <= counter.guard(counter.count(text * 10)) <= 1.5 * reference_count


def test_only_public_tokenizers_are_exact():
    models = ["gpt-5", "gpt-4", "gpt-6-sol", "gemini-3.5-flash"]
    assert [counter_for(name).exact for name in models] == [True, True, False, False]
    assert counter_for().guard(123) == 123


def test_count_many_preserves_order_with_cached_counts():
    sizes = [60_000, 1, 90_000, 0, 1, 70_000]
    texts = [" word" * size for size in sizes]
    assert counter_for().count_many(texts) == sizes
    assert counter_for().count_many(reversed(texts)) == sizes[::-1]


def test_vocabularies_do_not_share_cached_counts():
    texts = ["お誕生日おめでとう"]
    assert [counter_for(m).count_many(texts) for m in ("gpt-4o", "gpt-4")] == [[8], [9]]


def test_cached_count_does_not_import_tiktoken():
    counter_for().count_many(["hello world"])
    code = (
        "import sys; from skillkit.tokens.counters import counter_for;"
        "print(counter_for().count_many(['hello world']), 'tiktoken' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2] False\n"


@pytest.mark.parametrize("name", vocabulary.VOCABULARIES)
def test_partial_vocabulary_matches_complete_vocabulary(name, monkeypatch):
    texts = [
        "",
        "a",
        "お誕生日 ग्राहक 😀\r\n\n   x",
        Path(__file__).read_text(encoding="utf-8")[:5_000],
    ]
    expected = [len(vocabulary.encode_text(name, text)) for text in texts]
    monkeypatch.setattr(vocabulary, "_used_vocabularies", set())
    assert vocabulary.count_texts(name, texts) == expected
