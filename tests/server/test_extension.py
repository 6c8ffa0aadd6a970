import os

import pytest
from mcp import Client, MCPError
from mcp.extensions.skills import types as wire
from mcp.extensions.skills.client import SkillsClientExtension

from skillkit import Library, Tools
from skillkit.server.app import SkillServer
from tests.support import create_stdio_client, write_files, write_skill

pytestmark = pytest.mark.anyio


def create_client():
    return Client(SkillServer(Tools(Library(["skills"]))), extensions=[SkillsClientExtension()])


async def read_directory(client, uri):
    params = wire.ReadResourceDirectoryRequestParams(uri=uri)
    result = await client.request(wire.READ_RESOURCE_DIRECTORY, params)
    return {resource.name: resource.mime_type for resource in result.resources}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_manifest_digests_verify_after_edit(mode):
    files = {
        "a b#%.md": b"one\r\ntwo",
        "data/é.bin": b"\xff\0",
        ".env": "x",
        "__pycache__/a.pyc": "",
    }
    directory = write_skill("skills/pdf", extra="when: 2026-01-01\non: yes\nn: 1e3", files=files)
    async with create_stdio_client(mode=mode, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        (skill,) = (await skills.list_skills()).skills
        assert (skill.frontmatter["on"], skill.frontmatter["n"]) == ("yes", 1000)
        assert len(skill.resources) == 3
        assert await skills.read_file(skill, "SKILL.md")
        assert await skills.read_file(skill, "data/é.bin")
        status = (directory / "a b#%.md").stat()
        write_files(directory, {"a b#%.md": b"ONE\r\nTWO"})
        os.utime(directory / "a b#%.md", ns=(status.st_atime_ns, status.st_mtime_ns))
        updated_skill = (await skills.get_skill(skill.uri)).skill
        assert (await skills.read_file(updated_skill, "a b#%.md")).text == "ONE\r\nTWO"


async def test_nonconforming_skill_is_served_by_tools_only(caplog):
    write_skill("skills/good")
    write_skill("skills/long", "x" * 1_025)
    write_skill("skills/renamed", name="other")
    write_skill("skills/typed", extra="metadata:\n  version: 1.0")
    write_skill("skills/colon", extra="note: a: b")
    write_skill("skills/many", files={f"{index}.txt": "" for index in range(512)})
    async with create_client() as client:
        listed = (await client.extension(SkillsClientExtension).list_skills()).skills
        assert [skill.name for skill in listed] == ["good"]
        assert caplog.text.count("is left out of the skills extension") == 5
        assert not (await client.call_tool("load_skill", {"name": "colon"})).is_error


async def test_paginated_listing_has_unique_uris():
    for index in range(230):
        write_skill(f"skills/Group_{index}/pdf", f"Number {index}.")
    async with create_client() as client:
        first = await client.request(wire.LIST_SKILLS, wire.ListSkillsRequestParams())
        assert len(first.skills) == 100
        skills = client.extension(SkillsClientExtension)
        listed = (await skills.list_skills()).skills
        assert len({skill.uri for skill in listed}) == 230
        assert (await skills.get_skill(listed[150].uri)).skill.description == listed[
            150
        ].description
        with pytest.raises(MCPError, match="cursor"):
            await client.request(wire.LIST_SKILLS, wire.ListSkillsRequestParams(cursor="junk"))


async def test_folders_list_their_direct_read_directory():
    directory = write_skill("skills/a", files={"docs/deep/x.md": "", "docs/y.md": "", ".git/z": ""})
    (directory / "empty").mkdir()
    directory_type = "inode/directory"
    async with create_client() as client:
        assert await read_directory(client, "skill://a") == {
            "a": "text/markdown",
            "docs": directory_type,
            "empty": directory_type,
        }
        assert await read_directory(client, "skill://a/docs") == {
            "deep": directory_type,
            "y.md": "text/markdown",
        }
        assert await read_directory(client, "skill://a/empty") == {}
        for uri in ["skill://a/SKILL.md", "skill://a/.git", "skill://a/absent", "skill://b"]:
            with pytest.raises(MCPError) as caught:
                await read_directory(client, uri)
            assert caught.value.code == -32602


@pytest.mark.parametrize(
    "uri",
    [
        "skill://a/../x",
        "skill://a/%2e%2e/x",
        "skill://a/.env",
        "skill://a/link",
        "file:///x",
        "a/SKILL.md",
    ],
)
async def test_uri_outside_manifest_is_refused(uri):
    (write_skill("skills/a", files={".env": "", "../x": ""}) / "link").symlink_to("../x")
    async with create_client() as client:
        with pytest.raises(MCPError) as caught:
            await client.read_resource(uri)
        assert caught.value.code == -32602


async def test_credential_file_is_not_in_manifest():
    write_skill("skills/a", files={"prod.env": "TOKEN=1", "notes.md": ""})
    async with create_client() as client:
        (skill,) = (await client.extension(SkillsClientExtension).list_skills()).skills
        assert [file.uri for file in skill.resources] == [
            "skill://a/SKILL.md",
            "skill://a/notes.md",
        ]
        with pytest.raises(MCPError, match="not a file"):
            await client.read_resource("skill://a/prod.env")


async def test_manual_skill_is_readable_only_after_its_prompt():
    write_skill("skills/deploy", extra="disable-model-invocation: true")
    async with create_client() as client:
        with pytest.raises(MCPError, match="only the user"):
            await client.read_resource("skill://deploy/SKILL.md")
        await client.get_prompt("deploy")
        assert (await client.read_resource("skill://deploy/SKILL.md")).contents
