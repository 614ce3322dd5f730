"""The manual's Python examples run, its generated pages are current, and its links resolve."""

import re
import runpy
import tomllib
from pathlib import Path

import markdown
import pytest
import yaml

import baselines
import search_envs
import train
from tools.figures.catalog import IMAGE_DIRECTORY, SCREENSHOTS, WRITERS
from tools.mathml import MathExtension, format_math_fence
from tools.reference import REFERENCE_DIRECTORY, render_pages

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MANUAL_PATHS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = {
    str(page.relative_to(ROOT)): blocks
    for page in [ROOT / "README.md", *MANUAL_PATHS]
    if (blocks := BLOCK.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join([*PAGES[page], "finished = True"]), encoding="utf-8")
    assert runpy.run_path(str(script), run_name="__main__")["finished"]


def test_generated_pages_are_current():
    for path, text in render_pages().items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date: run `make reference`"


def test_every_picture_is_shown_and_has_a_writer():
    text = "".join(path.read_text("utf-8") for path in [ROOT / "README.md", *MANUAL_PATHS])
    names = {path.name for path in IMAGE_DIRECTORY.iterdir()}
    assert names == set(re.findall(r"images/([\w.-]+)\)", text)) == {*WRITERS, *SCREENSHOTS}


def test_no_table_has_an_empty_description():
    empty_rows = []
    for path in MANUAL_PATHS:
        for table in re.findall(r"(?:^\|.*\n)+", path.read_text("utf-8"), re.MULTILINE):
            header, _, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
            if header[-1].strip() in ("description", "meaning", "content"):
                empty_rows += [(path.name, row[0]) for row in rows if not row[-1].strip()]
    assert not empty_rows


@pytest.mark.parametrize("package", [search_envs, baselines, train])
def test_api_reference_lists_every_exported_function_and_class(package):
    text = "".join(path.read_text("utf-8") for path in REFERENCE_DIRECTORY.glob("*.md"))
    names = [name for name in package.__all__ if callable(getattr(package, name))]
    assert not [name for name in names if f"::: {package.__name__}.{name}\n" not in text]


def test_navigation_lists_exactly_the_pages():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    expected = [path.relative_to(ROOT / "docs").as_posix() for path in MANUAL_PATHS]
    assert sorted(re.findall(r"[\w/-]+\.md", str(navigation))) == sorted(expected)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_name_existing_files(name):
    """`make docs` checks the links inside the site."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text("utf-8"))
    assert not [target for target in targets if not (ROOT / target).exists()]


def test_latex_is_converted_to_mathml_except_in_code_and_prices():
    html = markdown.markdown(r"$a_1 \{b_2\}$ `$x$` for $5 or $6", extensions=[MathExtension()])
    assert (html.count("<math"), html.count("<msub>")) == (1, 2)
    assert html.endswith("</math> <code>$x$</code> for $5 or $6</p>")
    assert '<math xmlns="http://www.w3.org/1998/Math/MathML" display="block">' in format_math_fence(
        r"\frac{a}{b}"
    )


def test_pre_commit_hooks_run_the_commands_of_make_lint():
    recipe = re.search(r"^lint:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text("utf-8"), re.M)[1]
    expected = [line.strip().replace("$(BIN)", ".venv/bin") for line in recipe.splitlines()]
    (repository,) = yaml.safe_load((ROOT / ".pre-commit-config.yaml").read_text("utf-8"))["repos"]
    assert [hook["entry"] for hook in repository["hooks"]] == expected
