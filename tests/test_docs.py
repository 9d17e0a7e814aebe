"""Every example in the manual runs as it is written, and every link leads somewhere."""

import importlib
import re
from pathlib import Path

import pytest

from manual import ROOT, Page, parse
from native import installed  # noqa: F401

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = {path.stem for path in Path(__file__).with_name("pages").glob("*.py")}


def name_of(path):
    return path.stem.lower().replace("-", "_")


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_page(path, request):
    with Page(path, request) as page:
        if name_of(path) in GUIDES:
            importlib.import_module(f"pages.{name_of(path)}").follow(page)
        else:
            page.run()
        page.finish()


def test_no_guide_has_outlived_its_page():
    assert set(map(name_of, PAGES)) >= GUIDES


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("python\n1 / 0", "ZeroDivisionError"),
        ("sh\nfalse\ntrue", "failed: false"),
        ("sh\nfluxline ls https://example.org/run", "not this test's"),
        ("text\nfluxline ls", "neither run nor listed"),
        ("toml\n# idle.toml", "nothing that ran names"),
    ],
)
def test_a_wrong_or_idle_example_is_noticed(block, complaint, tmp_path, request):
    (path := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with Page(path, request) as page, pytest.raises(AssertionError, match=complaint):
        page.run()
        page.finish()


def anchors(path):
    """As GitHub makes them from the headings."""
    tokens = parse(path)
    titles = [tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(path):
    parts = [part for token in parse(path) for part in token.children or []]
    found = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    return [link for link in found if link and "://" not in link]


def test_links_lead_somewhere():
    broken = []
    for path in PAGES:
        for link in links(path):
            file, _, anchor = link.partition("#")
            target = path.parent / (file or path.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {link}")
    assert not broken
