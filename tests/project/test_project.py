"""The docs' examples run, and what is generated or shipped is in order."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import parsed

from coldpress._cli.main import main
from coldpress._tasks.jobs import SAMPLE_DATA

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README*.md"), ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=f"{page.name}-{n}") for page in PAGES for n, code in enumerate(blocks(page, "python"))],
)
def test_python_examples_run(code, tmp_path, monkeypatch):
    assert "assert" in code
    monkeypatch.chdir(tmp_path)
    if "init_process_group" in code:  # MPI would stay in this process
        subprocess.run([sys.executable, "-c", code], check=True)
    else:
        exec(code, {"__name__": "example"})


@each_page
def test_commands_and_links_exist(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line.replace("[", "").replace("]", ""), comments=True)
        if words[:1] == ["coldpress"]:
            parsed(words[1], words[2:])
        elif words[:1] == ["make"]:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("name", main.commands)
def test_every_option_is_in_the_manual(name):
    named = set(re.findall(r"--?\w[-\w]*", "".join(page.read_text("utf-8") for page in PAGES)))
    options = [each for each in main.commands[name].params if each.param_type_name == "option" and not each.hidden]
    assert not [each.name for each in options if named.isdisjoint(each.opts + each.secondary_opts)]


def test_the_stub_of_tensors_methods_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "write_stub.py"))
    assert tool["STUB"].read_text() == tool["stub_text"](), "run `make stub`"


def test_the_coverage_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "write_coverage.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page_text"](), "run `make coverage`"


def test_the_sample_is_small_and_credited():
    assert sum(path.stat().st_size for path in SAMPLE_DATA.iterdir()) < 3_000_000
    assert "Zalando" in (SAMPLE_DATA / "LICENSE.txt").read_text()
