"""The manual's snippets and commands run, and its links lead somewhere.

A block whose first line is a comment with a file's name, or that "Saved as `name`" follows, becomes that file.
"""

import re
import runpy
import shlex
import shutil
import sys
import tomllib

import pytest

from gradwave.commands.program import run_program
from gradwave.experiment.points import read_experiment
from support import ROOT, public_names

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\nSaved as `(\S+)`)?", re.DOTALL | re.MULTILINE)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def command_lines(code):
    lines = (shlex.split(line.removeprefix("$ "), comments=True) for line in code.splitlines() if "gradwave " in line)
    return [words for words in lines if words[:1] == ["gradwave"]]


@pytest.fixture
def gradwave_command(monkeypatch, capfd):
    """In this process, so that a page's commands load torch once between them."""

    def run(words):
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as ended:
            run_program()
        assert not ended.value.code, f"{words}: {capfd.readouterr().err}"

    return run


@pages
def test_a_pages_blocks_run_in_order(page, tmp_path, monkeypatch, gradwave_command):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for language, code, saved_as in BLOCK.findall(page.read_text()):
        named = re.match(r"# (\w+\.(?:py|toml))\b", code)
        if name := saved_as or (named and named[1]):
            (tmp_path / name).write_text(code)
        if language == "toml":
            assert read_experiment(tomllib.loads(code)).points
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            for words in command_lines(code):
                gradwave_command(words)


@pages
def test_the_commands_that_are_only_shown_exist_with_their_flags(page):
    known = public_names()
    text = page.read_text()
    shown = [code for language, code, _ in BLOCK.findall(text) if language == "console"]
    for words in command_lines("\n".join([*shown, *re.findall(r"`(gradwave [a-z][^`\n]*)`", text)])):
        assert f"command {words[1]}" in known
        for flag in (word for word in words if word.startswith("--") and word != "--help"):
            assert f"command {words[1]} {flag}" in known


@pages
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[2:] if str(page.relative_to(ROOT)) not in readme] == ["index.md"]


def test_the_settings_page_is_what_the_schema_gives():
    written = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert (ROOT / "docs/reference/settings.md").read_text() == written, "run python docs/write_settings.py"
