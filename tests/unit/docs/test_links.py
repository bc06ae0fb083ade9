"""Every link, anchor, path and Python name in the docs exists, and so does every page that the code names."""

import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
SOURCE_FOLDERS = ("charts", "services", "shared", "tests", ".ci", ".github")
PATH = re.compile(rf"(?<![\w./-])(?:docs|{'|'.join(map(re.escape, SOURCE_FOLDERS))})/[\w./*-]*[\w*]")
# A module of ours, or something in one. NATS's subjects and `tonnage.io` only look alike.
PYTHON_NAME = re.compile(
    r"(?<![\w./-])(?:tonnage_[a-z]+|tests|"
    r"tonnage(?!\.(?:io|svc|events|journal|accounting|scheduler|topology|view\b)))"
    r"(?:\.\w+)+"
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each link to something in the repository."""
    for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def is_importable(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


@every_page
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []


@every_page
def test_every_path_exists(page):
    assert [path for path in PATH.findall(page.read_text()) if not any(ROOT.glob(path))] == []


@every_page
def test_every_python_name_exists(page):
    assert [name for name in PYTHON_NAME.findall(page.read_text()) if not is_importable(name)] == []


@every_page
def test_a_link_to_source_names_something_in_that_file(page):
    """The code tour links as in [`Class.method`](path/to/file.py)."""
    named = re.findall(r"\[`([\w.]+)`\]\(([^)]+\.py)\)", prose(page))
    missing = [
        name
        for name, path in named
        for part in name.split(".")
        if not name.endswith(".py")
        and not re.search(rf"^\s*(class |(async )?def )?{part}\b", (page.parent / path).read_text(), re.M)
    ]

    assert missing == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {target for target, _ in links(index)} | {index.resolve()}

    assert [page for page in (ROOT / "docs").rglob("*.md") if page.resolve() not in linked] == []


def test_every_page_that_the_code_names_exists():
    suffixes = {".py", ".yaml", ".tpl", ".txt"}
    files = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*")] + [*ROOT.glob("*.yml")]
    texts = [file.read_text() for file in files if file.suffix in suffixes or file.name.endswith(".yml")]
    named = {path for text in texts for path in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}

    assert len(named) > 10
    assert [path for path in sorted(named) if not (ROOT / path).exists()] == []
