"""Parse a source as users type or paste it. Nothing here touches the disk or the network."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qs, unquote

from skillkit.errors import InputError
from skillkit.links import is_network_path

MAX_SOURCE_CHARACTERS = 2_000
ARCHIVE_SUFFIXES = (".zip", ".skill", ".tar", ".tar.gz", ".tgz")
NPM_LOCK_FILE = "skills-lock.json"
INDEX_PATH = "/.well-known/agent-skills/index.json"
# Controls, line separators, and the lone surrogates of a name that is not UTF-8.
CONTROL_PATTERN = re.compile(r"[\0-\x1f\x7f\u2028\u2029\ud800-\udfff]")

_FORMS_HINT = (
    "Give owner/repo, a git URL, the URL of a site, SKILL.md or archive, a directory or archive, "
    "python:PACKAGE or npm:PACKAGE."
)
# Neither a host nor a user may start with a dash, which ssh would parse as an option.
_HOST = r"(?:\w[\w.-]*+|\[[0-9A-Fa-f:.]++\])"
_USER = r"\w[\w.+-]*+"
_LOCAL_PATTERN = re.compile(r"[.~/\\]|[A-Za-z]:[/\\]")
_PACKAGE_PATTERN = re.compile(r"(python|pypi|pip|npm):((?:@\w[\w.-]*/)?\w[\w.-]*)(.*)", re.ASCII)
_SKILLS_SH_PATTERN = re.compile(r"(?:https://)?(?:www\.)?skills\.sh/([\w-]+/[\w.-]+)/?([\w.-]*)/?")
_SHORTHAND_PATTERN = re.compile(r"(\w[\w-]*)/([\w.-]+)(/[^@#]*)?(?:([@#])(.+))?", re.ASCII)
_SCHEMELESS_PATTERN = re.compile(r"\w[\w-]*(\.[\w-]+)*\.[a-z]{2,}/", re.ASCII)
_URL_PATTERN = re.compile(r"(?ai)(git\+)?(https?|ssh|git|file)://([^/?#]*)([/?#].*|)")
_SCP_PATTERN = re.compile(rf"((?:{_USER}@)?{_HOST}:)(?![:-]|//)(.+)", re.ASCII)
_LATE_HOST_PATTERN = re.compile(rf"@{_HOST}(:\d+)?/", re.ASCII)
_INVALID_REF_PATTERN = re.compile(r"\A[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|[/.]\Z")
_INDEX_PATTERN = re.compile(r"(.*?/\.well-known/(?:agent-)?skills)(?:/index\.json|/([\w-]+))?/?")
# Each matches a page's path as the repository, then the ref followed by a path.
_PAGE_PATTERNS = (
    re.compile(r"(/[^@]+?)/-/(?:tree|blob|raw|commit)/(.+)"),  # GitLab
    re.compile(r"((?:/[^/@]+){2,}?)/(?:src|raw)/(?:branch|tag|commit)/(.+)"),  # Gitea, Forgejo
    re.compile(r"(/[^/@]+/[^/@]+)/(?:tree|blob|commit|releases/tag)/(.+)"),  # GitHub
)
_GITHUB_RAW_PATTERN = re.compile(r"(/[^/@]+/[^/@]+)/raw/(.+)")
_BITBUCKET_PATTERN = re.compile(r"(/[^/@]+/[^/@]+)/(?:src|raw|branch|commits)/(.+)")
_BITBUCKET_SERVER_PATTERN = re.compile(
    r"(.*?)/(projects|users)/([^/]+)/repos/([^/]+)(?:/(?:browse|raw)(/.*)?|/)?"
)
_AZURE_PATTERN = re.compile(r"(.*?/_git/[^/]+)(?:/commit/(\w+))?/?")
# Any other query parameter of a download may be a credential, so the lock does not record it.
_PUBLIC_PARAMETER_PATTERN = re.compile(
    r"(?:raw|dl|download|format|inline|name|ref|skill|slug|tag|v|version)=[\w.-]*"
)
_REF_PREFIX_PATTERN = re.compile(r"\Arefs/(?:heads|tags)/")

type _Ambiguity = Literal["", "ref_or_path", "ref_or_skill"]


@dataclass(frozen=True)
class Source:
    """Where skills come from. The lock records `location`, which contains no credential."""

    kind: Literal["git", "local", "download", "index", "python", "npm"]
    location: str
    ref: str = ""
    path: str = ""  # The subdirectory.
    commit: str = ""  # Fetched instead of `ref`.
    skill: str = ""  # The NAME of `owner/repo@NAME`.
    # Only the repository can tell where a pasted link's ref ends, or whether `@NAME` is a ref.
    ambiguity: _Ambiguity = ""
    sha256: str = ""  # The hash that a download must have, in hex.
    login: tuple[str, str] | None = field(default=None, repr=False, compare=False)
    private_query: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self.location + (f"#{self.ref}" if self.ref else "")


@lru_cache(maxsize=64)  # A lock names the same source for each of its skills.
def parse_source(text: str) -> Source:
    """Return the source that `text` names.

    Raises `InputError`, whose message never repeats `text`, since it may contain a password.
    """
    source = _parse_source(text.strip())
    # The lock records the location, which must parse to the same source.
    if _parse_source(source.location.strip()) != Source(source.kind, source.location):
        raise _make_url_error()
    return source


def validate_ref(ref: str) -> str:
    """Return `ref`. Raises `InputError` if git would reject it or parse it as an option."""
    if _INVALID_REF_PATTERN.search(ref) or CONTROL_PATTERN.search(ref):
        raise InputError("the ref is not a name that git allows", "Give a branch, tag or commit.")
    return ref


def normalize_path(path: str) -> str:
    """Return the canonical form of `path` in a source. Raises `InputError` if it leaves it."""
    parts = split_path(path)
    if ".." in parts or CONTROL_PATTERN.search(path):
        hint = "Give its path without `..`."
        raise InputError("the subdirectory is not inside the source", hint)
    return "/".join(parts)


def split_path(path: str) -> tuple[str, ...]:
    """Return the components of the slash-separated `path`, without empty ones and `.`."""
    return tuple(part for part in path.split("/") if part not in ("", "."))


def join_path(*paths: str) -> str:
    """Return the non-empty `paths` joined by slashes."""
    return "/".join(filter(None, paths))


def reject_network_path(path: str) -> None:
    """Raise `InputError` for `//host/share`, which must be rejected before it is resolved."""
    if is_network_path(path):
        hint = "Map the share to a drive letter or mount it, and give that path."
        raise InputError("the path is a network share, which skillkit does not open", hint)


def is_remote(source: Source) -> bool:
    """Return whether `source` is reached over a network protocol."""
    return source.kind in ("git", "download", "index") and not source.location.startswith("file:")


def find_web_alternatives(source: Source) -> tuple[Source, Source] | None:
    """Return `source` as a site's index and as a download, or None if it must be a repository.

    A URL such as `https://example.com/team/pdf` does not show which of the three it is.
    """
    url, login = source.location, source.login
    if source != Source("git", url) or not url.startswith("http") or url.endswith(".git"):
        return None
    download = _make_download(url, source.private_query)
    return Source("index", url + INDEX_PATH, login=login), replace(download, login=login)


def as_download(source: Source) -> Source:
    """Return `source` as a download if its URL can be one, and otherwise unchanged."""
    alternatives = find_web_alternatives(source)
    return alternatives[1] if alternatives else source


def _parse_source(text: str) -> Source:
    if len(text) > MAX_SOURCE_CHARACTERS:
        message = f"the source is longer than {MAX_SOURCE_CHARACTERS:,} characters"
        raise InputError(message, _FORMS_HINT)
    if CONTROL_PATTERN.search(text):
        raise InputError("the source contains a control character or is not UTF-8", _FORMS_HINT)
    reject_network_path(text)
    if _LOCAL_PATTERN.match(text):
        return Source("local", text)
    if package := _PACKAGE_PATTERN.fullmatch(text):
        return _parse_package(*package.groups())
    if page := _SKILLS_SH_PATTERN.fullmatch(text):  # This directory lists GitHub repositories.
        return Source("git", _format_github_url(f"/{page[1]}"), skill=page[2])
    is_schemeless = _SCHEMELESS_PATTERN.match(text)
    if text.lower().endswith(ARCHIVE_SUFFIXES) and not (is_schemeless or re.search("[:@#]", text)):
        return Source("local", text)
    if shorthand := _SHORTHAND_PATTERN.fullmatch(text.removeprefix("github:")):
        owner, repository, path, separator, ref = shorthand.groups("")
        source = Source(
            "git", _format_github_url(f"/{owner}/{repository}"), ref, _strip_skill_file(path)
        )
        if separator == "@" or "@" in ref:
            source = replace(source, ambiguity="ref_or_skill")
        if separator == "@" and re.search(r"[\s:*?]", ref) and not ref.startswith("-"):
            source = replace(source, ref="", skill=ref, ambiguity="")
    elif url := _URL_PATTERN.fullmatch(f"https://{text}" if is_schemeless else text):
        source = _parse_url(url[2].lower(), url[3], url[4], is_git=bool(url[1]))
    elif scp := _SCP_PATTERN.fullmatch(text):
        source = _parse_repository(scp[1], scp[2])
    else:
        raise InputError("the source is not a repository, and no such file exists", _FORMS_HINT)
    validate_ref(source.commit)
    return replace(source, ref=validate_ref(source.ref), path=normalize_path(source.path))


def _parse_package(prefix: str, name: str, suffix: str) -> Source:
    if prefix == "npm":
        source = Source("npm", f"npm:{name}")
    else:  # Python treats these spellings of a name as one, and the lock must too.
        source = Source("python", f"python:{re.sub(r'[-_.]+', '-', name).lower()}")
    if suffix:
        hint = f"Choose the version with your package manager, and then give {source}."
        raise InputError("a package source takes only the package's name", hint)
    return source


def _parse_url(scheme: str, authority: str, rest: str, is_git: bool) -> Source:
    userinfo, _, host = authority.rpartition("@")
    user, _, password = userinfo.partition(":")
    is_http = scheme.startswith("http")
    host_pattern = "|localhost" if scheme == "file" else rf"{_HOST}(:\d+)?"
    if not re.fullmatch(host_pattern, host, re.ASCII) or (
        user and not is_http and not re.fullmatch(_USER, user, re.ASCII)
    ):
        raise _make_url_error()
    # A password with a bare `/` would parse as a port and a path, up to the `@host/`.
    may_hide_password = ":" in host or "." not in host or userinfo
    if scheme != "file" and may_hide_password and _LATE_HOST_PATTERN.search(rest):
        raise _make_url_error()
    if not is_http:
        if not rest.startswith("/"):
            raise _make_url_error()
        if scheme == "file":
            reject_network_path(unquote(rest))
        ssh_user = f"{user}@" if user and scheme == "ssh" else ""
        return _parse_repository(f"{scheme}://{ssh_user}{host}", rest)
    login = (unquote(user), unquote(password)) if userinfo else None
    if login and CONTROL_PATTERN.search("".join(login)):
        raise _make_url_error()
    # The clone URLs of these hosts contain an account name, which is not a token.
    if not password and (host == "bitbucket.org" or rest.startswith(f"/{user}/")):
        login = None
    return replace(_parse_http_url(scheme, host, rest, is_git), login=login)


def _parse_http_url(scheme: str, host: str, rest: str, is_git: bool) -> Source:
    address, _, fragment = rest.partition("#")
    path, _, query = address.partition("?")
    if host.lower() == "raw.githubusercontent.com" and path.lower().endswith("/skill.md"):
        # The repository also has the skill's other files.
        host, path = "github.com", re.sub(r"\A(/[^/]+/[^/]+)", r"\1/raw", path)
    is_github = host.lower() in ("github.com", "www.github.com")
    origin = f"{scheme}://{'github.com' if is_github else host}"
    is_git = is_git or bool(re.search(r"\.git(?:\Z|//|@)", path))
    if is_git and not (query and _AZURE_PATTERN.fullmatch(path)):
        source = None
    elif path.lower().endswith(ARCHIVE_SUFFIXES):
        # A `blob` link is the web page about the file.
        file_path = re.sub(r"\A(/[^/]+/[^/]+|.+?/-)/blob/", r"\1/raw/", path)
        source = _make_download(origin + (file_path if is_github or "/-/" in path else path), query)
    else:
        source = _parse_page(origin, path, query) or _parse_site(origin, path, query)
    if source is None:
        is_heading = not is_git and (fragment == "readme" or query.startswith("tab="))
        suffix = f"#{fragment}" if fragment and not is_heading else ""
        source = _parse_repository(
            origin, (path.replace("@", "#", 1) if is_github else path) + suffix
        )
        ambiguity: _Ambiguity = "ref_or_skill" if is_github and "@" in path else ""
        source = replace(source, ambiguity=ambiguity, private_query=query)
    if is_github and scheme == "https" and source.kind == "git":
        source = replace(source, location=_format_github_url(source.location.removeprefix(origin)))
    return source


def _parse_page(origin: str, path: str, query: str) -> Source | None:
    """Return the source for the link to a page of a repository, or None for another link."""
    parameters = {name: values[0] for name, values in parse_qs(query).items()}
    branch = _REF_PREFIX_PATTERN.sub("", parameters.get("at", ""))
    if page := _AZURE_PATTERN.fullmatch(path):
        # The prefixes stand for a branch, a tag and a commit.
        ref = page[2] or re.sub(r"\AG[BTC]", "", parameters.get("version", ""))
        subdirectory = _strip_skill_file(parameters.get("path", ""))
        return replace(_parse_repository(origin, page[1]), ref=ref, path=subdirectory)
    if page := _BITBUCKET_SERVER_PATTERN.fullmatch(path):
        owner = f"~{page[3]}" if page[2] == "users" else page[3]
        source = _parse_repository(origin, f"{page[1]}/scm/{owner.lower()}/{page[4]}.git")
        return replace(source, ref=branch, path=_strip_skill_file(unquote(page[5] or "")))
    patterns = [*_PAGE_PATTERNS]
    if "bitbucket" in origin:
        patterns.append(_BITBUCKET_PATTERN)
    if origin.endswith("//github.com"):
        patterns.append(_GITHUB_RAW_PATTERN)
    if not (page := next(filter(None, (pattern.fullmatch(path) for pattern in patterns)), None)):
        return None
    ref_and_path = _REF_PREFIX_PATTERN.sub("", unquote(page[2]))
    ref, _, subdirectory = _strip_skill_file(ref_and_path).partition("/")
    source = replace(_parse_repository(origin, page[1]), ref=ref, path=subdirectory)
    if branch and re.fullmatch("[0-9a-f]{40}", ref):
        # Bitbucket puts the commit in the path when the name of the branch contains a slash.
        return replace(source, ref=branch, commit=ref)
    return replace(source, ambiguity="ref_or_path" if subdirectory else "")


def _parse_site(origin: str, path: str, query: str) -> Source | None:
    """Return the source for a site's index or a single file, or None for another URL."""
    if path.lower().endswith(("/skill.md", "/marketplace.json")):
        return _make_download(origin + path, query)
    if path in ("", "/"):
        return Source("index", origin + INDEX_PATH, private_query=query)
    if index := _INDEX_PATTERN.fullmatch(path):
        location = f"{origin}{index[1]}/index.json"
        return Source("index", location, path=index[2] or "", private_query=query)
    return None


def _make_download(url: str, query: str) -> Source:
    parameters = [parameter for parameter in query.split("&") if parameter]
    public_query = "&".join(filter(_PUBLIC_PARAMETER_PATTERN.fullmatch, parameters))
    location = f"{url}?{public_query}" if public_query else url
    return Source("download", location, private_query=query if query != public_query else "")


def _strip_skill_file(path: str) -> str:
    return re.sub(r"(?i)(?:\A|/)skill\.md\Z", "", path)


def _parse_repository(prefix: str, rest: str) -> Source:
    """`rest` is the path of a repository, then optionally `//subdirectory` and `#ref`."""
    rest, _, ref = re.sub(r"(?<=\.git)@", "#", rest, count=1).partition("#")
    repository, _, path = rest.partition("//")
    repository = repository.rstrip("/ ")
    if not repository or ("@" in repository and not prefix.startswith("file:")):
        raise _make_url_error()
    return Source("git", prefix + repository, ref, path)


def _format_github_url(repository: str) -> str:
    """Return the one URL of `/owner/name`, so that the lock has one for each repository."""
    if not re.fullmatch(r"/[\w-]+/[\w.-]+", repository, re.ASCII):
        raise _make_url_error()
    return f"https://github.com{repository.removesuffix('.git')}.git"


def _make_url_error() -> InputError:
    hint = "Write URL//subdirectory#ref, and percent-encode any @, / or # in a password."
    return InputError("the source is not a well-formed URL", hint)
