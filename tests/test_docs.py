"""Runs every `sh` and `python` block of the README and the docs, one page at a time."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import dev
from tests.support.cli import ROOT, kpuc, users_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_task(arguments, monkeypatch):
    """With this environment in place of .venv. The suite runs one small part of itself."""
    extra = ["tests/test_project.py::test_every_package_is_installed", "--numprocesses=0"]
    if arguments[0] == "sample":
        extra = ["--out", str(Path.cwd() / "out")]
    monkeypatch.setattr(dev, "install", lambda extras: None)
    monkeypatch.setattr(dev, "PROGRAMS", Path(sys.executable).parent)
    monkeypatch.setattr(sys, "argv", ["dev.py", *arguments, *extra])
    dev.main()


def run_command(line, monkeypatch):
    match shlex.split(line, comments=True):
        case []:
            pass
        case ["kpuc", *arguments]:
            kpuc(*arguments)
        case ["python", "dev.py", *arguments]:
            run_task(arguments, monkeypatch)
        case ["python", *arguments]:
            subprocess.run([sys.executable, *arguments], check=True)
        case _:
            pytest.fail(f"not a command that runs on every system: {line}")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=page_name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(users_folder(tmp_path))
    names = {}
    for language, code in blocks(page):
        assert language in ("sh", "python", "text", "json", "c", "toml", "csv"), (
            f"a block is marked '{language}'"
        )
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line, monkeypatch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page_name(page) for page in PAGES[1:] if f"({page_name(page)}" not in readme] == []
