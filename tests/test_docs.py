"""The manual's examples run, and print what it says that they print."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/findings.md"])
def test_examples(session, capsys, page):
    blocks = re.findall(r"(?ms)^```(python|text)\n(.*?)^```", (ROOT / page).read_text())
    assert len(blocks) >= 3
    for language, block in blocks:
        if language == "python":
            session.run(block)
            printed = squeezed(capsys.readouterr().out)
        else:
            assert [
                line for line in block.splitlines() if line != "..." and squeezed(line) not in printed
            ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
