"""Every link between the pages, and every page that the source names, leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_to_one_heading(page):
    links = [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)", prose(ROOT / "README.md"))
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}


def test_pages_that_the_source_names_exist():
    folders = ("croupier", "ps", "worker", "protos", "examples", "benchmarks", "chart", "k8s")
    files = [each for folder in folders for each in (ROOT / folder).rglob("*")]
    texts = [
        each.read_text() for each in files if each.suffix in (".py", ".proto", ".yaml", ".conf")
    ]
    named = set(re.findall(r"docs/[\w-]+\.md", "\n".join(texts)))
    assert named and [name for name in named if not (ROOT / name).exists()] == []
