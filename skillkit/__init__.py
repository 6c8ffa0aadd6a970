"""Serve, validate and budget Agent Skills."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillkit.context.allocator import Allocator
    from skillkit.context.constraints import DoesNotFitError
    from skillkit.context.pipeline import Fit
    from skillkit.context.sections import Section
    from skillkit.diagnostics import Diagnostic
    from skillkit.errors import SkillkitError
    from skillkit.install.installer import Installer
    from skillkit.library import Library
    from skillkit.skill.model import Skill
    from skillkit.tools import Tools

__version__ = "0.2.0"
__all__ = [
    "Allocator",
    "Diagnostic",
    "DoesNotFitError",
    "Fit",
    "Installer",
    "Library",
    "Section",
    "Skill",
    "SkillkitError",
    "Tools",
]

# Each name is imported on first use, so that `skillkit --help` imports none of them.
_MODULES_BY_NAME = {
    "Allocator": "context.allocator",
    "Diagnostic": "diagnostics",
    "DoesNotFitError": "context.constraints",
    "Fit": "context.pipeline",
    "Installer": "install.installer",
    "Library": "library",
    "Section": "context.sections",
    "Skill": "skill.model",
    "SkillkitError": "errors",
    "Tools": "tools",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'skillkit' has no attribute {name!r}")
    return getattr(import_module(f"skillkit.{_MODULES_BY_NAME[name]}"), name)
