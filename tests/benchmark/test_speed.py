"""The speed benchmark runs and counts correctly. No test depends on any speed."""

import sys
from types import SimpleNamespace

import gymnasium as gym
import pytest
from typer.testing import CliRunner

from baselines.benchmark.speed import cases, measure, peers, timing, waits
from baselines.cli import app
from baselines.families.family import get_family
from search_envs.core.registration import ENVS


def test_the_headline_has_a_row_per_interface():
    result = CliRunner().invoke(app, ["speed", "--seconds", "0.01"])
    assert result.exit_code == 0, result.output
    for word in ("single", "vector", "sb3", "parallel", "CartPole-v1", "cores; "):
        assert word in result.output


def test_a_peer_is_timed_in_the_first_python_that_has_it_or_its_error_is_shown(
    tmp_path, monkeypatch
):
    (tmp_path / "minigrid.py").write_text(
        "import gymnasium\nprint('a greeting')\n"
        "gymnasium.register('MiniGrid-Empty-16x16-v0', gymnasium.spec('CartPole-v1').entry_point)"
    )
    python_without_peer, python_with_peer = tmp_path / "bare", tmp_path / "having"
    python_without_peer.write_text("#!/bin/sh\necho no such module >&2")
    python_with_peer.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"')
    for script in (python_without_peer, python_with_peer):
        script.chmod(0o700)
    monkeypatch.setattr(peers, "PEERS", ["MiniGrid Empty-16x16"])
    _, missing = measure.measure_peers([python_without_peer], 0.01)
    _, timed = measure.measure_peers([python_without_peer, python_with_peer], 0.01)
    assert missing == ["MiniGrid Empty-16x16", "no such module", "", ""]
    assert all(float(cell.replace(",", "")) > 0 for cell in timed[1:])


def test_slow_decisions_and_options_are_timed(monkeypatch):
    monkeypatch.setattr(measure, "DECISIONS", [(cases.TEAM, "nominal", {"n_agents": 4}, 2)])
    result = CliRunner().invoke(app, ["speed", "options", "decisions", "--seconds", "0.01"])
    assert result.exit_code == 0, result.output
    for word in ("variants=8", "prior_map=660×660", "n_agents=4"):
        assert word in result.output


def test_rate_is_positive_when_descheduled_before_first_call(monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=iter([0, 5, 8]).__next__))
    assert timing.measure_rate(timing.Loop(lambda call_count: None, 4), seconds=1) == 0.5


def test_loop_takes_requested_number_of_steps():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("UncertainSearch-v0", horizon=10))
    timing.make_single_loop(env).run_calls(35)
    assert (list(env.length_queue), env.episode_lengths) == ([10, 10, 10], 5)


@pytest.mark.parametrize(
    "case", [c for c in cases.list_interface_cases() if not c.settings], ids=str
)
def test_every_interface_can_be_driven(case):
    env = case.make_env()
    loop = case.make_loop(env)
    loop.run_calls(2 if case.interface == "render" else 70)
    assert loop.steps_per_call == env.unwrapped.task.num_worlds


def test_every_size_is_allowed():
    for env_id in ENVS:
        shapes = {case.settings.get("shape") for case in cases.list_size_cases([env_id])}
        assert shapes >= set(get_family(env_id).timed_shapes)


def test_waits_are_timed_outside_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(waits._PROGRAMS, "search-plan", ("baselines.field.cli", "missing_extra"))
    rows = list(waits.measure_waits(["SearchAllocation-v0"], [waits.COMMANDS[0], "search-plan"]))
    assert [row[0] for row in rows] == ["first step of SearchAllocation-v0", "search-bench --help"]
    assert all(len(row) == len(waits.COLUMNS) and float(row[1]) > 0 for row in rows)
    assert not list(tmp_path.iterdir())
