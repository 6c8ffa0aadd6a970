import time

import pytest

from skillkit.secret_files import MAX_INSPECTED_BYTES, has_credential, is_secret_file

PRIVATE_KEY = b"-----BEGIN PRIVATE KEY-----\nMIIB\n"
CERTIFICATE = b"-----BEGIN CERTIFICATE-----\nMIIB\n"


@pytest.mark.parametrize("directory", ["", "apps/web/"])
def test_credential_file_names_are_secret_at_any_depth(directory):
    names = """.env .ENV .env.local .envrc prod.env .env~ .npmrc .pypirc .netrc .git-credentials
        .dev.vars .mcp.json .cursor/mcp.json .streamlit/secrets.toml .aws/credentials .ssh/work
        id_ed25519 id_rsa.bak config/master.key terraform.tfstate terraform.tfstate.backup
        prod.tfvars release.jks .docker/config.json .kube/config client_secret_1.json
        env.local app.env.test .envs/.production/.django passwords.txt terraform.rc a.pkcs12"""
    assert [name for name in names.split() if not is_secret_file(directory + name, bytes)] == []


def test_samples_and_ordinary_files_are_not_secret():
    names = """.env.example .env.local.sample example.env secrets.example.toml id_rsa.pub
        id_rsa_work.pub terraform.tfvars.example credentials.py secrets.md environment.yml
        config.json tokenizer.json .gitignore .git/HEAD env.py secrets/README.md"""
    assert [name for name in names.split() if is_secret_file(name, bytes)] == []


@pytest.mark.parametrize(
    ("path", "secret_content", "public_content"),
    [
        ("certs/server.pem", CERTIFICATE + PRIVATE_KEY, CERTIFICATE),
        ("talk.key", b"0123456789abcdef", b"PK\x03\x04"),
        ("deploy_key", PRIVATE_KEY, b"ssh-ed25519 AAAA"),
        ("project-0123456789ab.json", PRIVATE_KEY, b"{}"),
        ("token.json", b'{"refresh_token": "1//abcdefg"}', b'{"color": "#ffffff"}'),
        (".yarnrc.yml", b"npmAuthToken: abcdefgh", b'npmAuthToken: "${NPM_TOKEN}"'),
        ("config/database.yml", b"password: abcdefgh", b"password: <%= ENV['PASSWORD'] %>"),
        ("api_key.txt", b"0123456789abcdef\n", b"Ask your administrator.\n"),
        ("secrets/database", b"0123456789abcdef", b"#!/bin/sh\nvault read\n"),
        (".github_token", b"0123456789abcdef", b""),
        (".env copy", b"API_TOKEN=abcdefgh", b"PORT=80"),
        ("gcp-sa.json", PRIVATE_KEY, b'{"region":"north"}'),
        ("cypress.env.json", b'{"password": "abcdefgh"}', b"{}"),
        ("compose.override.yml", b"DB_PASSWORD: abcdefgh", b"DB_PASSWORD: ${PASSWORD}"),
        (".gemini/settings.json", b'{"PAT": "ghp_%b"}' % (b"a" * 36), b"{}"),
        (".git/config", b"url = https://token@host/a", b"url = ssh://git@host/a"),
        (".git/modules/a/config", b"extraheader = AUTHORIZATION: basic YQ==", b"[core]"),
    ],
)
def test_ambiguous_name_is_classified_by_content(project, path, secret_content, public_content):
    (project / path).parent.mkdir(parents=True, exist_ok=True)
    for content, expected in ((secret_content, True), (public_content, False)):
        (project / path).write_bytes(content)
        assert is_secret_file(project / path) is expected


@pytest.mark.parametrize("unit", ["key", "a.", "-", " ", "http://", "://a:", "token=", ".env"])
def test_repetitive_input_is_classified_in_linear_time(unit):
    text = unit * (MAX_INSPECTED_BYTES // len(unit))
    start_seconds = time.process_time()
    for name in (text, f"secrets.{text}!", f"id_rsa_{text}!", f".env.{text}!"):
        is_secret_file(name, bytes)
    has_credential(text.encode())
    assert time.process_time() - start_seconds < 2
