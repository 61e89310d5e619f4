"""The manual's examples run, its commands parse and its links lead somewhere."""

import ast
import doctest
import importlib
import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import linearize
from linearize import cli
from tests.oracles import FRAMEWORKS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix().removeprefix("docs/"): (page, page.read_text("utf-8"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("linearize/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def skip_without_frameworks(source):
    for module in FRAMEWORKS.intersection(re.findall(r"(?:from|import) (\w+)", source)):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(PAGES[name][1], "python")])
def test_the_python_of_a_page_runs_in_an_empty_folder(name, tmp_path):
    source = "\n".join(blocks(PAGES[name][1], "python"))
    skip_without_frameworks(source)
    (tmp_path / "page.py").write_text(source, encoding="utf-8")
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_hold(module):
    skip_without_frameworks(module.replace(".", " import "))
    failed, tried = doctest.testmod(importlib.import_module(module))
    assert tried and not failed


def test_guides_and_benchmarks_import_public_names_only():
    sources = [block for _, text in PAGES.values() for block in blocks(text, "python")]
    sources += [path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py")]
    imported = set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {start + alias.name for alias in node.names}
    roots = "|".join(linearize.__all__)
    public = re.compile(
        rf"linearize\.({roots}|examples\.\w+|peers\.PEERS|adapters(\.[^_.]\w*){{1,2}})"
    )
    ours = {name for name in imported if name.startswith("linearize.")}
    assert ours and {name for name in ours if not public.fullmatch(name)} == set()


def test_every_command_in_the_manual_parses():
    shown = [
        shlex.split(command.partition(">")[0], comments=True)
        for _, text in PAGES.values()
        for block in blocks(text, "(?:sh|text|console)")
        for command in re.findall(r"^(?:\$ )?linearize ([a-z-]+ [^|\n]*|bench)", block, re.M)
    ]
    assert {argv[0] for argv in shown} == set(cli.COMMANDS)
    for argv in shown:
        cli._parser(argv).parse_args(argv)


def test_the_readme_shows_what_its_first_command_prints(capsys, monkeypatch):
    text = PAGES["README.md"][1]
    monkeypatch.chdir(ROOT)
    assert cli.main(shlex.split(re.search(r"bin/linearize (order .*)", text)[1])) == 0
    assert "\n".join(capsys.readouterr().out.splitlines()[1:4]) in text


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    page, text = PAGES[name]
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles}
