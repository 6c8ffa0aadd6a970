from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillkit.errors import InputError
from skillkit.install.sources import Source, parse_source

GITHUB_URL = "https://github.com/o/r.git"


@pytest.mark.parametrize(
    ("text", "location", "ref", "path"),
    [
        (" o/r\n", GITHUB_URL, "", ""),
        ("o/r.git/a/b/#fix/x", GITHUB_URL, "fix/x", "a/b"),
        ("github:o/r@v1", GITHUB_URL, "v1", ""),
        ("github.com/o/r/", GITHUB_URL, "", ""),
        ("https://www.github.com/o/r?tab=readme-ov-file", GITHUB_URL, "", ""),
        ("https://github.com/o/r?tab=readme-ov-file#readme", GITHUB_URL, "", ""),
        ("https://github.com/o/r?tab=readme-ov-file#usage", GITHUB_URL, "", ""),
        ("https://github.com/o/r/tree/refs/heads/v1/a", GITHUB_URL, "v1", "a"),
        ("o/r/a/SKILL.md", GITHUB_URL, "", "a"),
        ("https://skills.sh/o/r/pdf", GITHUB_URL, "", ""),
        ("https://h.test/_git/r.git?version=GTv1&path=/a", "https://h.test/_git/r.git", "v1", "a"),
        ("https://github.com/o/r@v1", GITHUB_URL, "v1", ""),
        ("https://github.com/o/r/tree/main/a%20b/@c", GITHUB_URL, "main", "a b/@c"),
        ("https://github.com/o/r/releases/tag/v2", GITHUB_URL, "v2", ""),
        ("https://lab.test/g/s/r/-/tree/v1/a?ref_type=tags", "https://lab.test/g/s/r", "v1", "a"),
        ("https://lab.test/g/s/tree/r.git", "https://lab.test/g/s/tree/r.git", "", ""),
        ("git+https://h.test:8443/r.git@v1", "https://h.test:8443/r.git", "v1", ""),
        ("git@h.test:o/r.git//a#v1", "git@h.test:o/r.git", "v1", "a"),
        ("ssh://git:secret@[::1]:22/r", "ssh://git@[::1]:22/r", "", ""),
        ("https://secret@h.test/r?token=secret", "https://h.test/r", "", ""),
        ("https://me:sec@ret@h.test/r", "https://h.test/r", "", ""),
        ("file:///srv/r//a#v1", "file:///srv/r", "v1", "a"),
    ],
)
def test_repository_source_is_parsed(text, location, ref, path):
    source = parse_source(text)
    assert (source.kind, source.location, source.ref, source.path) == ("git", location, ref, path)
    assert "secret" not in repr(source)


@pytest.mark.parametrize("text", [".", "../a#b", "/a@b", "~/a", "C:\\a", "dist/a.skill", "-.zip"])
def test_local_path_is_not_interpreted(text):
    assert parse_source(text) == Source("local", text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "--upload-pack=secret",
        "-o/r",
        "o/r#--upload-pack=x",
        "o/r#a:refs/heads/b",
        "o/r/../x",
        "ext::sh -c secret",
        "ssh://-oProxyCommand=x/r",
        "ssh://%2doProxyCommand/r",
        "-oProxyCommand@h:r",
        "h:-r",
        "npm:name@1.0",
        "ftp://me:secret@h.test/r",
        "me:secret@h.test/r",
        "https://me:se/secret@h.test/r",
        "https://me:12/secret@h.test/r",
        "https://me:12/secret?x@h.test/r",
        "https://me:12/secret#x@h.test/r",
        "https://me:12/secret//@h.test/r",
        "https://me:secret%0Aurl=x@h.test/r",
        "o/" + "r" * 2_000,
        # From fuzzing: each gave a location that meant something else when read from the lock.
        "h.co/b/;-/tree/x/b/-/tree/x",
        "h.co/b/;-/tree/./../x/b/-/tree/x",
    ],
)
def test_malformed_source_is_rejected_without_echoing_it(text):
    with pytest.raises(InputError) as caught:
        parse_source(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "kind", "location"),
    [
        ("https://h.test", "index", "https://h.test/.well-known/agent-skills/index.json"),
        ("docs.h.test/", "index", "https://docs.h.test/.well-known/agent-skills/index.json"),
        (
            "https://h.test/.well-known/skills/",
            "index",
            "https://h.test/.well-known/skills/index.json",
        ),
        ("https://h.test/a/SKILL.md#top", "download", "https://h.test/a/SKILL.md"),
        ("https://me:secret@h.test/a.tar.gz", "download", "https://h.test/a.tar.gz"),
        ("https://h.test/a.zip?dl=1&sig=secret", "download", "https://h.test/a.zip?dl=1"),
        ("github.com/o/r/blob/v1/a.zip", "download", "https://github.com/o/r/raw/v1/a.zip"),
        ("python:fast-api", "python", "python:fast-api"),
        ("pypi:Fast_API", "python", "python:fast-api"),
        ("npm:@scope/name", "npm", "npm:@scope/name"),
    ],
)
def test_web_or_package_source_is_parsed(text, kind, location):
    source = parse_source(text)
    assert (source.kind, source.location) == (kind, location)
    assert "secret" not in repr(source)


PREFIXES = st.sampled_from(
    [
        *("", "o/r", "ssh://", "git@h:", "file://", "npm:", "python:", "h.co/"),
        *("https://h.test/", "https://github.com/o/r", "https://bitbucket.org/o/r"),
        *("https://h.test/o/_git/r", "https://h.test/projects/o/repos/r"),
    ]
)
FRAGMENTS = [
    *"-/@#:?.%a &=\\",
    *(
        "//",
        "..",
        ".git",
        "/tree/",
        "/-/",
        "%2d",
        "%2e",
        "%0a",
        "12",
        "/src/",
        "branch/",
        "/browse/",
    ),
    *("?path=", "version=GB", "?at=", ".zip", "/SKILL.md", "/.well-known/skills", "/commit/"),
]
NOISE = st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=8).map("".join)


@given(PREFIXES, NOISE)
def test_parsed_source_is_safe_for_git_and_stable_in_lock(prefix, noise):
    with suppress(InputError):
        source = parse_source(prefix + noise)
        if source.kind != "local":
            assert not any(v.startswith("-") for v in (source.location, source.ref, source.commit))
        assert ".." not in source.path.split("/")
        assert parse_source(source.location).location == source.location


@given(NOISE, NOISE, st.sampled_from(["r", "r.git", "", "a.zip", "a/SKILL.md"]))
def test_password_is_never_in_source_or_error(before, after, path):
    try:
        text = repr(parse_source(f"https://me:{before}secret{after}@h.test/{path}"))
    except InputError as error:
        text = str(error)
    assert "secret" not in text
