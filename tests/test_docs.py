"""The manual's examples run, and its facts agree with the code."""

import re
import shutil
from pathlib import Path

import pytest

from vald_guard.lab.datasets import BUNDLED
from vald_guard.testing import FakeGuard

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: .*? -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for skipped, code in EXAMPLE.findall(page.read_text()) if not skipped]


@pytest.mark.models
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, request):
    if any("ollama:" in code or "ChatOllama" in code for code in examples(page)):
        request.getfixturevalue("ollama_vision")
    shutil.copy(BUNDLED / "clean/cat.png", tmp_path / "photo.png")
    shutil.copy(BUNDLED / "attacked/cat.png", tmp_path / "attacked.png")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code in examples(page):
        exec(compile(code, page.name, "exec", dont_inherit=True), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_architecture_page_draws_the_real_graph():
    drawn = FakeGuard().graph.get_graph().draw_mermaid(with_styles=False)
    assert drawn.expandtabs(2).strip() in (ROOT / "docs/architecture.md").read_text()
