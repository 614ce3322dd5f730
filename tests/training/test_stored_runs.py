"""Run directories that releases wrote, in `released/`, and damaged or edited ones.

Release 0.2.0 wrote its runs with the commands that their `agent.json` files record. Its
`expected.json` holds each agent's returns on 12 episodes of seed 1, and its scores for the first
view of env seed 5.
"""

import json
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tiny_runs import read_layer

import baselines
from baselines.agents import load_agent
from baselines.agents.run_directory import LearningCurve, RunMetadata, read_arrays, write_arrays
from baselines.families.family import make_problem
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds

RELEASED = Path(__file__).parent / "released/0.1.0"
RELEASED_0_2 = RELEASED.with_name("0.2.0")
EXPECTED_0_2 = json.loads((RELEASED_0_2 / "expected.json").read_text())


def assert_keeps_entries(rewritten_directory, original_directory):
    rewritten, original = (
        json.loads((directory / "agent.json").read_text())
        for directory in (rewritten_directory, original_directory)
    )
    assert original.pop("network").items() <= rewritten["network"].items()
    assert (original | {"version": RunMetadata.VERSION}).items() <= rewritten.items()


@pytest.fixture
def unfinished(tmp_path):
    return shutil.copytree(RELEASED / "unfinished", tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "steps", "actions"),
    [("finished", 512, "4" * 40), ("unfinished", 256, "3131331313111113111111111111111111111111")],
)
def test_run_of_0_1_0_loses_nothing_and_acts_identically(name, steps, actions, tmp_path):
    directory = RELEASED / name
    run = RunMetadata.read(directory)
    assert (run.steps, run.planned_steps, run.finished) == (steps, 512, name == "finished")
    run.save(tmp_path)
    assert_keeps_entries(tmp_path, directory)
    assert [point.steps for point in LearningCurve.from_directory(directory).points] == list(
        range(64, steps + 1, 64)
    )
    env = gym.make("UncertainSearch-v0")
    agent, state, (observation, _) = baselines.make(directory, env), None, env.reset(seed=5)
    for expected in actions:
        action, state = agent.predict(observation, state)
        assert action == int(expected)
        observation = env.step(action)[0]


@pytest.mark.parametrize("name", EXPECTED_0_2)
def test_run_of_0_2_0_loses_nothing_and_acts_identically(name, tmp_path):
    directory, expected = RELEASED_0_2 / name, EXPECTED_0_2[name]
    run = RunMetadata.read(directory)
    assert run.finished == (name != "unfinished")
    run.save(tmp_path)
    LearningCurve.from_directory(directory).write(tmp_path / "curve.json")
    assert_keeps_entries(tmp_path, directory)
    assert (tmp_path / "curve.json").read_text() == (directory / "curve.json").read_text()
    returns = baselines.evaluate(directory, run.env_id, 12, seed=1, workers=1).returns
    assert returns.tolist() == expected["returns"]
    task = make_task(run.env_id, 1, {})
    seed_worlds(task, 5)
    agent = load_agent(directory, make_problem(task))
    views = task.reset(task.all_rows).reshape(-1, agent.layout.view_size)[:1]
    scores = agent.compute_scores(views, agent.remember(views))[0]
    np.testing.assert_allclose(scores, expected["first_scores"], rtol=1e-5)


def test_checkpoint_of_0_2_0_resumes(run_command, no_report):
    original = RELEASED_0_2 / "unfinished"
    directory = shutil.copytree(original, Path("a"))
    assert run_command("--resume a").exit_code == 0
    points = LearningCurve.from_directory(directory).points
    assert points[:4] == LearningCurve.from_directory(original).points and len(points) == 8
    assert 0 < np.abs(read_layer(directory) - read_layer(original)).max() < 0.01


def test_curriculum_file_of_0_2_0_resolves_identically(run_command, no_report):
    for file in ("stages.toml", "map.csv"):
        shutil.copy(RELEASED_0_2 / file, file)
    expected = RunMetadata.read(RELEASED_0_2 / "curriculum")
    assert run_command(shlex.join(shlex.split(expected.command)[1:])).exit_code == 0
    run = RunMetadata.read(Path("curriculum"))
    assert run.curriculum == expected.curriculum


@pytest.mark.parametrize("in_curriculum", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        {"prior_map": "map.csv"},
        {"truth": {"prior_map": "map.csv"}},
        {"scenario": "area.toml"},
        {"wrappers": ["helper:Wrapper"]},
        {"variants": [{"prior_map": "map.csv"}]},
    ],
    ids=str,
)
def test_stored_settings_cannot_name_paths_or_code(run_command, unfinished, values, in_curriculum):
    np.savetxt("map.csv", np.random.default_rng(0).random((16, 16)), delimiter=",")
    Path("area.toml").write_text("stay_weight = 3")
    Path("helper.py").write_text("open('imported', 'w')")
    path = unfinished / "agent.json"
    metadata = json.loads(path.read_text())
    settings = metadata["settings"] | values
    change = {"curriculum": [{"variants": [settings]}]} if in_curriculum else {"settings": settings}
    path.write_text(json.dumps(metadata | change))
    output = run_command("--resume a").output
    assert "agent.json is damaged" in output and not Path("imported").exists()
    with pytest.raises(ValueError, match=r"agent\.json is damaged"):
        baselines.evaluate("a", episodes=1)
    for file in ("map.csv", "area.toml"):
        Path(file).unlink()
    assert run_command("--resume a").output == output  # so neither file was opened


def test_run_of_0_1_0_resumes(run_command, no_report, unfinished):
    assert run_command("--resume a").exit_code == 0
    assert RunMetadata.read(unfinished).finished
    assert (
        LearningCurve.from_directory(unfinished).points[:4]
        == LearningCurve.from_directory(RELEASED / "unfinished").points
    )
    assert len(LearningCurve.from_directory(unfinished).points) == 8
    for name in ("layers.0.weight", "encoder.weight"):
        moved = np.abs(
            read_layer(unfinished, name) - read_layer(RELEASED / "unfinished", name)
        ).max()
        assert 0 < moved < 0.01


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("agent.json", '"gamma": 0.95', '"gamma": "high"', "gamma: Input should be a valid number"),
        ("agent.json", '"gamma"', '"gama"', "gama is not a known entry"),
        ("agent.json", '"steps": 512', '"steps": "all"', "steps must be an integer"),
        ("agent.json", '"seed": 0,', "", "agent.json is damaged: it has no entry seed"),
        ("agent.json", ': "RecurrentPPO"', ': "SAC"', "no algorithm 'SAC'"),
        ("agent.json", "UncertainSearch-v0", "Nowhere-v0", "trained on an unknown env"),
        ("curve.json", '"mean_return"', '"return"', "it has no entry points[0].mean_return"),
    ],
)
def test_invalid_edit_is_reported(run_command, unfinished, name, old, new, message):
    path = unfinished / name
    path.write_text(path.read_text().replace(old, new))
    result = run_command("--resume a")
    assert result.exit_code == 1 and message in result.output
    assert np.array_equal(read_layer(unfinished), read_layer(RELEASED / "unfinished"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": np.array(-1)}, "checkpoint.npz is damaged: steps"),
        ({"version": np.array(3)}, "checkpoint.npz is damaged: version"),
        ({"policy/recall.encoder.bias": np.zeros(7)}, "belongs to another network"),
    ],
)
def test_invalid_checkpoint_is_reported(run_command, unfinished, change, message):
    path = unfinished / "checkpoint.npz"
    write_arrays(path, read_arrays(path) | change)
    assert message in run_command("--resume a").output
