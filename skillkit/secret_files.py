"""The one list of credential files, shared by the sandbox, `install`, `pack` and `validate`.

A file is classified by the end of its path, so the list applies at any depth. A name that
ordinary files have too, such as `*.pem`, is secret only if the content contains a credential.
"""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import product

MAX_INSPECTED_BYTES = 1 << 18

# Every file below one of these directories is secret.
SECRET_DIRECTORY_NAMES = frozenset(
    {".aws", ".azure", ".kube", ".oci", ".snowflake", ".snowsql"}
    | {".credentials", ".env.d", ".envs", ".gnupg", ".password-store", ".secrets", ".ssh"}
)

# These are globs with `*` and `{a,b}`, because git is given them too. Case is ignored.
_DATA_SUFFIX = ".{json,yml,yaml,toml,ini,cfg,conf,properties,txt,csv,xml}"
_BACKUP_SUFFIX = "{,~,.bak,.backup,.old,.orig,.save,.swp}"
_SECRET_NAME_GLOBS = (
    # Environment files.
    ".env{,rc}{,.*,_*,-*} *.env",
    "{,*.}env.{local,dev,development,test,prod,production,staging}",
    ".flaskenv .dev.vars{,.*} .Renviron local.settings.json",
    # Logins for registries, hosts and databases.
    ".npmrc .pypirc {.,_}netrc .authinfo .git-credentials .gitcookies .dockercfg",
    ".pgpass pgpass.conf .pg_service.conf .my{,login}.cnf {,.}htpasswd",
    ".s3cfg .boto rclone.conf .databrickscfg .sentryclirc .terraformrc terraform.rc .wakatime.cfg",
    ".msmtprc .fetchmailrc cookies.txt passwords.{txt,csv}",
    ".vault{_,-}{token,pass,password}{,.txt} kaggle.json wp-config.php",
    "kube{,.}config{,.yml,.yaml} *.kubeconfig *.secret{,s} token.pickle oauth_creds.json",
    "{,.}{secret,secrets,credentials} {,.}{secret,secrets,credentials}{,.*}" + _DATA_SUFFIX,
    "client_secret*.json application_default_credentials.json",
    # Assistants' server lists, whose `env` and `headers` tables contain tokens.
    "{,.}mcp.json mcp_config.json claude_desktop_config.json .claude.json",
    # Private keys and key stores.
    "id_{rsa,dsa,ecdsa,ed25519}{,_*,-*} *.{p12,pfx,pkcs12,p8,pk8,ppk,jks,keystore,kdbx,keytab}",
    "{,*.}priv{,ate}{,_key,-key,key}.der *.jwk secring.gpg",
    # Infrastructure state and variables.
    "*.tfstate{,.*} *.tfvars{,.json} *.tfplan",
    # Command histories.
    ".{bash,zsh,python,psql,mysql,node_repl}_history",
)
_SAMPLE_WORDS = "{example,sample,template,tmpl,dist}"


def _translate_glob(glob: str) -> str:
    return glob.translate(str.maketrans({".": r"\.", "*": ".*", "{": "(?:", ",": "|", "}": ")"}))


_SECRET_NAME = re.compile(
    _translate_glob(
        "{" + ",".join(" ".join(_SECRET_NAME_GLOBS).split()) + "}" + _BACKUP_SUFFIX
    ).lower(),
    re.DOTALL,
)
_SECRET_PATH_SUFFIXES = (
    "/.docker/config.json",
    "/.bundle/config",
    "/.m2/settings.xml",
    "/.codex/auth.json",
    "/.config/hub",
    "/.claude/settings.local.json",
    "/gh/hosts.yml",
    "/huggingface/token",
    "/gcloud/credentials.db",
    "/gcloud/access_tokens.db",
)
_SAMPLE_NAME = re.compile(rf"(?:^|[._-]){_translate_glob(_SAMPLE_WORDS)}(?:\.\w+)?$|^id_.*\.pub$")

# Names that are secret only if the content matches `_CREDENTIAL` or `_SINGLE_VALUE`.
_AMBIGUOUS_NAME = re.compile(
    rf"""(?:
    # Keys, and files that are named after their one value.
    .+\.(?:pem|asc|ovpn|priv) | [^.]*[_-](?:rsa|dsa|ecdsa|ed25519)
    | .*(?:key|token|secret|passw(?:or)?d)
    | (?=.*(?:key(?!word)|secret|cred(?:s|ential)|token(?!iz)|passw|service.?account|adminsdk))
      .*{_translate_glob(_DATA_SUFFIX)}
    | (?:.+-[0-9a-f]{{12}}|(?:.+[_-])?sa|gcp|gcloud|google)\.json | \.?auth\.(?:json|toml)
    | (?:wg\d+|admin)\.conf
    # Copies of environment files, and their equivalents in other formats.
    | \#?\.env[ \#].* | (?:.*\.)?env\.(?:json|ya?ml)
    # Package managers and version control.
    | \.yarnrc(?:\.yml)? | \.?bunfig\.toml | pip\.(?:conf|ini) | uv\.toml | \.condarc
    | nuget\.config | settings\.xml | \.gitconfig | \.?hgrc | gradle\.properties
    # Settings of one machine or user.
    | (?:.*[._-])?(?:local|override){_translate_glob(_DATA_SUFFIX)}
    | opencode\.jsonc? | \.aider\.conf\.yml
    | (?:database|profiles)\.ya?ml | appsettings(?:\.\w+)?\.json | sftp(?:-config)?\.json
    ){_translate_glob(_BACKUP_SUFFIX)}""",
    re.VERBOSE | re.DOTALL,
)
_AMBIGUOUS_PATH_SUFFIXES = (
    "/.claude/settings.json",
    "/.codex/config.toml",
    "/.continue/config.yaml",
    "/.gemini/settings.json",
)
# Source packages have these names too, so only their data files are ambiguous.
_AMBIGUOUS_DIRECTORY_SUFFIXES = ("/secrets", "/credentials", "/keys")
_DATA_FILE_NAME = re.compile(rf"[^.]+|.*{_translate_glob(_DATA_SUFFIX)}", re.DOTALL)
_GIT_CONFIG_NAMES = ("config", "config.worktree")
_CREDENTIAL = re.compile(
    rb"""PRIVATE[ ]KEY(?:[ ]BLOCK)?----- | AGE-SECRET-KEY- | Secret[ ]access[ ]key
    | https?://[^\s/@]{1,1000}+@ | ://[^\s/@:]{0,200}+:[^\s/@]{1,1000}+@
    | \b(?:gh[opsu]_|github_pat_|glpat-|sk-|xox[bp]-)[\w-]{20}
    | (?i: authorization["']?[ ]?[:=] | cleartextpassword | client-key-data | github-oauth
      | <password>[^$<{]
      # A value that starts with `$`, `{` or `<` refers to a variable or is a placeholder.
      | (?:password|smtppass|secret|(?:api|access|private|secret)[_-]?key
          |(?:auth|access|refresh|api|[_.-]|\b)token)
        ["']?[ \t]{0,8}[:=][ \t]{0,8}+["']?+[^\s"'$<{\[]{6} )""",
    re.VERBOSE,
)
_SINGLE_VALUE = re.compile(rb"\s*+[^\s{\[<]\S{7,}+\s*+")
# Keynote presentations and public keys also use the suffix `.key`.
_PUBLIC_KEY_FILE = re.compile(rb"PK\x03\x04|\s*-----BEGIN (?:[A-Z]+ )?(?:PUBLIC KEY|CERTIFICATE)")


def is_secret_file(
    path: str | os.PathLike[str], read_content: Callable[[], bytes] | None = None
) -> bool:
    """Return whether the file at `path` contains credentials.

    `read_content` returns the content of a file that is not at `path` on disk, such as an archive
    member, and is called only for an ambiguous name. A file that cannot be read is secret.
    """
    classification = _classify_path(os.fspath(path))
    if classification != "ambiguous":
        return classification == "secret"
    try:
        content = read_content()[:MAX_INSPECTED_BYTES] if read_content else _read_head(path)
    except OSError:
        return True
    is_key_file = os.fspath(path).lower().endswith(".key")
    if is_key_file and not _PUBLIC_KEY_FILE.match(content):
        return True
    return has_credential(content) or bool(content.isascii() and _SINGLE_VALUE.fullmatch(content))


def may_be_secret_file(path: str) -> bool:
    """Return whether `is_secret_file` can be true for `path`, without reading the file."""
    return _classify_path(path) != "public"


def has_credential(content: bytes) -> bool:
    """Return whether `content` has a private key, a URL with a login, or a password setting."""
    return bool(_CREDENTIAL.search(content))


def list_secret_globs() -> tuple[list[str], list[str]]:
    """Return git patterns for the paths that are secret by name, and for the samples among them."""
    secret_globs = [
        *" ".join(_SECRET_NAME_GLOBS).split(),
        *(f"**{suffix}" for suffix in _SECRET_PATH_SUFFIXES),
        *(f"**/{name}/**" for name in sorted(SECRET_DIRECTORY_NAMES)),
        "*.{key,pem}",
    ]
    sample_globs = ["{,*[._-]}" + _SAMPLE_WORDS + "{,.*}", "id_*.pub"]
    return _expand_braces(secret_globs), _expand_braces(sample_globs)


def _expand_braces(globs: list[str]) -> list[str]:
    return [
        "".join(parts)
        for glob in globs
        for parts in product(*(part.split(",") for part in re.split("[{}]", glob)))
    ]


@lru_cache(maxsize=4_096)  # Every load and every run classifies the same paths.
def _classify_path(path: str) -> str:
    path = "/" + path.lower().replace(os.sep, "/")
    directory, _, name = path.rpartition("/")
    is_hidden = "/." in directory
    if (
        _SECRET_NAME.fullmatch(name)
        or path.endswith(_SECRET_PATH_SUFFIXES)
        or (is_hidden and not SECRET_DIRECTORY_NAMES.isdisjoint(directory.split("/")))
    ):
        return "public" if _SAMPLE_NAME.search(name) else "secret"
    if (
        _AMBIGUOUS_NAME.fullmatch(name)
        or (directory.endswith(_AMBIGUOUS_DIRECTORY_SUFFIXES) and _DATA_FILE_NAME.fullmatch(name))
        or path.endswith(_AMBIGUOUS_PATH_SUFFIXES)
        or (name in _GIT_CONFIG_NAMES and ".git/" in path)
    ):
        return "public" if _SAMPLE_NAME.search(name) else "ambiguous"
    return "public"


def _read_head(path: str | os.PathLike[str]) -> bytes:
    if not os.path.isfile(path):  # Opening a named pipe would block.
        return b""
    with open(path, "rb") as file:
        return file.read(MAX_INSPECTED_BYTES)
