"""Python and npm package specifications, and the table of well-known packages."""

import re
from dataclasses import dataclass, field
from typing import Literal

from skillkit.errors import InputError

Ecosystem = Literal["python", "node"]

MAX_PACKAGES = 1_000
MAX_SPECIFICATION_LENGTH = 500
NPM_PREFIX = "npm:"
NPM_NAME = r"(?:@[a-z0-9][\w.-]{0,99}/)?[A-Za-z0-9][\w.-]{0,99}"

# The modules whose import is enough to install a package. Each value lists the packages that
# provide the module; the first is the default. Keep this to packages that are widely used, are
# published as wheels, and are small enough to download unannounced.
_PYTHON_PROVIDERS = {
    "Bio": ("biopython",),
    "Crypto": ("pycryptodome",),
    "PIL": ("pillow",),
    "PyPDF2": ("pypdf2",),
    "bs4": ("beautifulsoup4",),
    "cv2": ("opencv-python-headless", "opencv-python", "opencv-contrib-python"),
    "dateutil": ("python-dateutil",),
    "docx": ("python-docx",),
    "dotenv": ("python-dotenv",),
    "fitz": ("pymupdf",),
    "frontmatter": ("python-frontmatter",),
    "jwt": ("pyjwt",),
    "mpl_toolkits": ("matplotlib",),
    "pptx": ("python-pptx",),
    "serial": ("pyserial",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "yaml": ("pyyaml",),
}
_PYTHON_NAMES = """
    aiohttp anthropic chardet click cryptography defusedxml h5py httpx imageio jinja2 joblib
    jsonschema lxml markdown matplotlib networkx numpy openai openpyxl packaging pandas pdf2image
    pdfplumber plotly polars pyarrow pydantic pymupdf pypdf pypdfium2 pytz rdkit reportlab requests
    rich scipy seaborn statsmodels sympy tabulate toml tqdm typer urllib3 xlrd xlsxwriter
"""
_NPM_NAMES = """
    ajv axios chalk cheerio commander csv-parse d3 dayjs docx dotenv exceljs fast-xml-parser
    fs-extra glob gray-matter js-yaml jszip lodash markdown-it marked minimist papaparse pdf-lib
    pdfjs-dist pptxgenjs sharp yaml yargs zod
"""
WELL_KNOWN_PROVIDERS: dict[Ecosystem, dict[str, tuple[str, ...]]] = {
    "python": _PYTHON_PROVIDERS | {name: (name,) for name in _PYTHON_NAMES.split()},
    "node": {name: (name,) for name in _NPM_NAMES.split()},
}

# Valid package names that an installer would interpret as file names.
_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(?:whl|zip|egg|tar|t[bglx]z|tar\.\w+)$")
# A version range or a tag. A colon, slash or leading dot would make it a URL, alias or path.
_NPM_PACKAGE = re.compile(rf"({NPM_NAME})(?:@(?!\.)([\w.*+^~<>=| -]*))?", re.ASCII)


@dataclass(frozen=True, order=True)
class Package:
    """A package to install. `specifier` has the extras and version range, and may be empty."""

    ecosystem: Ecosystem
    name: str
    specifier: str = ""
    is_applicable: bool = field(default=True, compare=False)  # False if a marker excludes it.

    @property
    def unversioned(self) -> Package:
        """The same package without its extras and version range."""
        return Package(self.ecosystem, self.name)

    def __str__(self) -> str:
        if self.ecosystem == "python":
            return self.name + self.specifier
        return f"{NPM_PREFIX}{self.name}{self.specifier and '@'}{self.specifier}"


def normalize_name(name: str) -> str:
    """Return the normalized form of a Python package's `name`, as PEP 503 defines it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def list_providers(ecosystem: Ecosystem, module: str) -> list[Package]:
    """Return the well-known packages that provide `module`, else the package of the same name.

    The latter is a guess, to be installed only if the skill or the user names that package.
    """
    same_name = normalize_name(module) if ecosystem == "python" else module
    names = WELL_KNOWN_PROVIDERS[ecosystem].get(module, (same_name,))
    return [Package(ecosystem, name) for name in names]


def is_well_known(package: Package) -> bool:
    """Return whether `package` is in the table of well-known packages."""
    return any(package.name in names for names in WELL_KNOWN_PROVIDERS[package.ecosystem].values())


def parse_package(text: str, source: str, ecosystem: Ecosystem = "python") -> Package:
    """Return the package that `text` specifies, in `ecosystem` unless `text` starts with `npm:`.

    Raises `InputError`, naming `source`, for anything but a name with optional extras and version
    range, such as a URL, a path or an installer option.
    """
    text = text.strip()
    is_npm = ecosystem == "node" or text.startswith((NPM_PREFIX, "@"))
    parse = _parse_npm_package if is_npm else _parse_python_package
    package = parse(text) if len(text) <= MAX_SPECIFICATION_LENGTH else None
    if not package:
        raise InputError(
            f"{source}: {text[:100]!r} is not a package name with a version range",
            "Write it like `pypdf`, `pypdf>=5` or `npm:docx@^9`. "
            "URLs, paths and installer options are refused.",
        )
    return package


def _parse_npm_package(text: str) -> Package | None:
    match = _NPM_PACKAGE.fullmatch(text.removeprefix(NPM_PREFIX))
    if not match or _ARCHIVE_SUFFIX.search(match[0]):
        return None
    return Package("node", match[1], (match[2] or "").strip())


def _parse_python_package(text: str) -> Package | None:
    if re.fullmatch(r"[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+", text):  # Avoids a slow import.
        return Package("python", normalize_name(text))
    from packaging.requirements import Requirement

    try:
        requirement = Requirement(text)
        is_applicable = requirement.marker is None or requirement.marker.evaluate()
    except ValueError, KeyError, RecursionError:
        return None
    if requirement.url or not re.fullmatch(r"[\w.*+!<>=~,-]*", str(requirement.specifier)):
        return None
    if _ARCHIVE_SUFFIX.search(requirement.name):
        return None
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    specifier = f"{extras}{requirement.specifier}"
    return Package("python", normalize_name(requirement.name), specifier, is_applicable)
