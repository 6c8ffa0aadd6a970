import json
import random
import string

from skillkit import Library
from tests.support import run_cli, write_files, write_skill

DESCRIPTION = "Merges and splits PDF files. Use when the user wants to combine or separate pages."
HEADER = f"---\nname: pdf\ndescription: {DESCRIPTION}\n"


def write_pdf_skill(directory="skills/pdf", description=DESCRIPTION, *args, **options):
    return write_skill(directory, description, *args, **options)


def write_skill_file(text, directory="skills/pdf"):
    write_files(directory, {"SKILL.md": text})


def get_findings(paths=None, **options):
    return Library(["skills"]).validate(paths, **options)


def get_codes(paths=None, **options):
    return [finding.code for finding in get_findings(paths, **options)]


def get_command_findings(*args):
    """The code and the skill's directory of each finding of the command."""
    problems = json.loads(run_cli("validate", "--json", *args).stdout)["problems"]
    return [(problem["code"], problem["path"].split("/")[-2]) for problem in problems]


def generate_secret(size, alphabet=string.ascii_letters + string.digits):
    """Made at run time, so that no scanner finds a key in this repository."""
    return "".join(random.Random(size).choices(alphabet, k=size))
