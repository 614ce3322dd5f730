"""examples/quickstart.ipynb runs in a real kernel, and objects display themselves in a notebook."""

import base64
import dataclasses
import io
import re
import sys
import tempfile
from pathlib import Path

import geo_fixtures
import lxml.html
import nbformat
import pytest
from IPython.core.formatters import DisplayFormatter
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from PIL import Image

import baselines
from baselines.benchmark.report import print_results
from baselines.field.report import print_report

NOTEBOOK = Path(__file__).parents[1] / "examples" / "quickstart.ipynb"
PLANNERS = {"nominal", "robust", "forecast-mbf", "spats", "lawnmower", "bayes"}
MARKUP = '<script>alert("a")</script> $x$ & b'
SMALL = {"shape": (5, 7), "horizon": 8}


def run_notebook(notebook, directory):
    """Run `notebook` in `directory`, in a kernel of this interpreter that opens no network port."""
    with tempfile.TemporaryDirectory() as socket_directory:  # A socket's path must be short.
        manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if sys.platform != "win32":  # Windows has no IPC transport, and defaults to loopback.
            manager.transport, manager.ip = "ipc", str(Path(socket_directory, "kernel"))
        client = NotebookClient(notebook, manager, record_timing=False, startup_timeout=600)
        return client.execute(cwd=str(directory), cleanup_kc=True)


def render_html(value):
    """Return the element that IPython would display for `value`."""
    return lxml.html.fromstring(DisplayFormatter().format(value)[0]["text/html"])


def list_rows(element):
    return [[cell.text_content() for cell in row] for row in element.iter("tr")]


def open_image(element):
    (source,) = element.xpath("descendant-or-self::img/@src")
    return Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))


def assert_shows_printed_rows(element, printed):
    """Assert that each row of the tables in `element` is a line of the text `printed`."""
    lines = [line.split() for line in printed.splitlines()]
    rows = list_rows(element)
    assert rows
    for row in rows:
        assert " ".join(row).split() in lines


def check_outputs(cells, episode_count):
    """Check the outputs of one run of the quickstart's `cells`; return the mean of each policy."""
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    frame, trained, summary, difference, *_ = (
        output.data for output in outputs if output.output_type == "execute_result"
    )
    assert Image.open(io.BytesIO(base64.b64decode(frame["image/png"]))).width == 624
    (_, (agent, agent_found, *_)) = list_rows(lxml.html.fromstring(trained["text/html"]))
    page = lxml.html.fromstring(summary["text/html"])
    found = {row[0]: row[1] for row in list_rows(page)[1:]}
    assert found.keys() == {agent, *PLANNERS} and found[agent] == agent_found
    assert f"{episode_count:,} episodes" in page.text_content() and open_image(page).format == "PNG"
    means = {name: float(text.split()[0]) for name, text in found.items()}
    shown_difference = lxml.html.fromstring(difference["text/html"]).text_content().split()[0]
    assert float(shown_difference) == pytest.approx(means[agent] - means["robust"], abs=0.02)
    return means


def test_quickstart_runs_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook, repetition = (nbformat.read(NOTEBOOK, as_version=4) for _ in range(2))
    notebook.cells += repetition.cells
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += "\nTRAINING_STEPS, EPISODES = 10_000, 10"
    run_notebook(notebook, tmp_path)

    cell_count = len(repetition.cells)
    first = check_outputs(notebook.cells[:cell_count], 10)
    second = check_outputs(notebook.cells[cell_count:], 10)
    (first_agent,), (second_agent,) = first.keys() - PLANNERS, second.keys() - PLANNERS
    assert first_agent != second_agent and (tmp_path / first_agent / "agent.json").exists()
    assert first["robust"] == second["robust"]
    (animation,) = notebook.cells[-1].outputs
    assert open_image(lxml.html.fromstring(animation.data["text/html"])).n_frames > 1
    expected = baselines.evaluate(tmp_path / second_agent, episodes=10).returns.mean()
    assert second[second_agent] == pytest.approx(expected, abs=0.005)


def test_stored_outputs_are_of_a_full_run_and_hold_no_absolute_path():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    means = check_outputs(notebook.cells, 1000)
    (agent,) = means.keys() - PLANNERS
    assert means[agent] > means["lawnmower"]
    text = re.sub(r"[\w+/=]{200,}", "", NOTEBOOK.read_text(encoding="utf-8"))
    assert not re.search(r"""[\s"'(]/\w+/""", text)


@pytest.mark.parametrize("env_id", ["UncertainSearch-v0", "SearchMission-v0"])
def test_results_display_the_printed_tables(env_id, capsys):
    runs = [
        baselines.evaluate(name, env_id, 6, shape=(8, 10), horizon=8)
        for name in ("random", "lawnmower")
    ]
    method = baselines.Result.of_seeds(MARKUP, runs)
    for value, results in [
        (method, [method]),
        (baselines.summarize_results([*runs, method]), [*runs, method]),
    ]:
        print_results(results)
        printed, element = capsys.readouterr().out, render_html(value)
        assert_shows_printed_rows(element, printed)
        assert len(element.findall("table")) == 2 and not element.xpath("//script")
        assert MARKUP in [row[0] for row in list_rows(element)]
    assert str(value).split() == printed.split()

    comparison = baselines.compare(method, runs[0])
    text = render_html(comparison).text_content()
    assert f"{comparison}" in text and f"{comparison.probability_of_improvement}" in text


def test_summary_refuses_results_of_different_episodes():
    result = baselines.evaluate("random", episodes=3, **SMALL)
    others = {
        "episodes": baselines.evaluate("random", episodes=4, **SMALL),
        "seed": dataclasses.replace(result, seed=1),
        "horizon": baselines.evaluate("random", episodes=3, **SMALL | {"horizon": 9}),
    }
    for cause, other in others.items():
        with pytest.raises(ValueError, match=cause):
            baselines.summarize_results([result, other])
    for invalid in ([], result, {"a": result}):
        with pytest.raises(ValueError, match="at least one Result"):
            baselines.summarize_results(invalid)


def test_animation_has_a_tile_per_policy():
    def hover(view):
        return 4

    hover.__name__ = hover.__qualname__ = MARKUP
    single, double = (
        render_html(baselines.replay_episode("UncertainSearch-v0", *[hover] * count, **SMALL))
        for count in (1, 2)
    )
    assert open_image(double).size == (2 * open_image(single).width, open_image(single).height)
    assert open_image(single).n_frames == 9 and MARKUP in single.get("alt")
    with pytest.raises(ValueError, match="at least 1"):
        baselines.replay_episode("UncertainSearch-v0")


@pytest.mark.parametrize("is_planned", [False, True])
def test_plan_displays_its_report_and_briefing(is_planned, capsys):
    position = tuple(geo_fixtures.to_degrees((150, 200)).tolist())
    search = {"spread": 200, "sweep_width": 60, "speed": 10}
    if is_planned:
        plan = baselines.plan_search(
            position, launch=geo_fixtures.HOME, endurance=400, planner="lawnmower", **search
        )
    else:
        plan = baselines.score_routes([[geo_fixtures.HOME, position]], position, **search)
    plan = dataclasses.replace(plan, planner=MARKUP)
    print_report(plan, 0)
    printed, element = capsys.readouterr().out, render_html(plan)
    assert_shows_printed_rows(element, printed)
    assert len(element.findall("table")) == 1 + is_planned and not element.xpath("//script")
    assert all(paragraph.text in printed for paragraph in element.iter("p"))
    assert f"{MARKUP}: POS {plan.pos:.2%}" in element.text_content()
    assert open_image(element).width > 1000
