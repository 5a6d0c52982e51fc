"""Every link between the manual's pages leads to a page, and to a heading that it has."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("demo/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_no_message_cites_a_page_that_an_installed_wheel_lacks():
    sources = [path for top in ("ascend_spec", "graph", "ops") for path in (ROOT / top).rglob("*")]
    texts = {path: path.read_text() for path in sources if path.suffix in (".py", ".cpp", ".txt")}
    cites = re.compile(r"""^(?!\s*(#|//|\"\"\")).*["'].*\bdocs/\S+\.md""", re.MULTILINE)
    assert [str(path) for path, text in texts.items() if cites.search(text)] == []
