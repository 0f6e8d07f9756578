"""The manual: its examples run and its links lead somewhere."""

import re

import pytest

from .conftest import CHECKOUT
from .processes import python

PAGES = [path for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))) if path.exists()]
_FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def program(page):
    """The page's Python blocks, each line where it is on the page, so that a traceback's numbers are the page's."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in _FENCED.finditer(text):
        indent, language, code = block.groups()
        if language == "python":
            lines += [""] * (text.count("\n", 0, block.start(3)) - len(lines))
            lines += [line.removeprefix(indent) for line in code.splitlines()]
    return "\n".join(lines)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path):
    """The blocks of a page run in order, as a user's script in an empty folder."""
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(program(page), encoding="utf-8")
    python(script, cwd=tmp_path, TMVA_DNN_DEBUG="0", MPLBACKEND="agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", page.read_text(encoding="utf-8")))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_pages_that_the_source_names_exist():
    sources = [path for folder in ("tmva_dnn", "bench", "examples") for path in (CHECKOUT / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/\w+\.md", path.read_text(encoding="utf-8"))}
    assert [name for name in sorted(named) if not (CHECKOUT / name).exists()] == []
