"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, name_of, tokens


@cache
def anchors(page):
    """As GitHub makes them from headings, with a number after each repeat."""
    parts = tokens(page, "heading_open", "inline")
    titles = [parts[index + 1] for index, part in enumerate(parts) if part.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    counts = Counter(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def links(page):
    """The file and the anchor of each relative link and image."""
    for token in tokens(page, "link_open", "image"):
        url = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not url.scheme:
            yield (page.parent / unquote(url.path) if url.path else page).resolve(), unquote(url.fragment)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in links(index)}
    assert [page.name for page in index.parent.glob("*.md") if page != index and page.resolve() not in listed] == []


def test_pages_that_the_source_names_exist():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w-]+\.md", source)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
