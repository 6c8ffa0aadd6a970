import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit.search.analyzer import extract_terms, extract_words, normalize_text
from skillkit.search.vocabulary import expand_idioms


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("Merging the documents", "merge document"),
        ("Café RÉSUMÉ Straße Łódź", "cafe resume strasse lodz"),
        (unicodedata.normalize("NFD", "résumé データ 한국어"), "resume データ 한국어"),
        ("ＰＤＦ ﬁle", "pdf file"),
        ("PDFs and LLMs", "pdf llm"),
        ("snake_case—dash\u00a0“quoted” it’s", "snake case dash quoted"),
        ("hy\u00adphen ✔️ready", "hyphen ready"),
        ("pdf\0\ud800chart", "pdf chart"),
    ],
)
def test_spelling_variants_give_equal_terms(typed, plain):
    assert extract_terms(typed) == extract_terms(plain) != []


def test_camel_case_gives_the_whole_word_and_its_parts():
    assert extract_words("parseHTTPResponse") == ["parsehttpresponse", "parse", "http", "response"]
    assert extract_words("APIs") == ["apis"]


def test_scripts_without_spaces_give_bigrams():
    assert extract_terms("合并PDF文件夹，表") == ["合并", "pdf", "文件", "件夹", "表"]


def test_vowel_signs_do_not_break_a_word():
    assert extract_terms("हिन्दी") == ["हिन्दी"]


@given(st.text(st.characters(), max_size=80))
def test_each_word_gives_one_term_without_spaces(text):
    terms = extract_terms(text)
    assert terms == " ".join(terms).split()
    assert len(terms) == len(extract_words(text))


@given(st.text(st.characters(), max_size=80))
def test_normalized_text_has_no_newline_to_split_stored_parts(text):
    assert "\n" not in normalize_text(text)


def test_idioms_are_expanded_only_as_whole_words():
    assert expand_idioms("it Doesn’t work, look it over") == (
        "it Doesn’t work broken, look it over review"
    )
    for text in ("the password file", "make the agent work", "an outlook overview"):
        assert expand_idioms(text) == text
