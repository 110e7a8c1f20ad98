"""The manual is current and whole, and its links lead somewhere. tests/manual runs its examples."""

import re
import runpy
from pathlib import Path

import pytest

from tests.support import mdlake

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/reference.py"))["pages"]()
    assert [
        name for name, text in pages.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text
    ] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_shell_completion_offers_commands(shell):
    words = {"COMP_WORDS": "mdlake ref", "COMP_CWORD": "1", "_TYPER_COMPLETE_ARGS": "mdlake ref"}
    assert "refresh" in mdlake(_MDLAKE_COMPLETE=f"complete_{shell}", **words).stdout


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_the_source_names_only_pages_that_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "mdlake").rglob("*.py"))
    assert [name for name in re.findall(r"docs/[\w-]+\.md", source) if not (ROOT / name).exists()] == []
