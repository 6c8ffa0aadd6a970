import io
import runpy
import sys
from contextlib import redirect_stdout
from functools import cache
from unittest.mock import patch

from tests.support import REPOSITORY_ROOT, write_files

SKILLS_DIRECTORY = REPOSITORY_ROOT / "skills"


def get_script_path(skill):
    return SKILLS_DIRECTORY / skill / "scripts" / f"{skill.replace('-', '_')}.py"


@cache
def _load_main_function(skill):
    with patch.object(sys, "path", [str(get_script_path(skill).parent), *sys.path]):
        return runpy.run_path(str(get_script_path(skill)))["main"]


def run_script_on_content(skill, content, *args, name="input"):
    """What a skill's script prints for a file, or its error. A process each would be slow."""
    write_files(".", {name: content})
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    try:
        with patch.object(sys, "argv", ["script", name, *args]), redirect_stdout(output):
            _load_main_function(skill)()
    except SystemExit as system_exit:
        return str(system_exit)
    return output.buffer.getvalue().decode()
