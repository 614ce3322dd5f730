"""`--init-from`, the critic's warm-up, and `--resume` with more steps."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import NormalizeObservation
from stable_baselines3.common.callbacks import BaseCallback
from tiny_runs import SHORT, read_layer

import baselines
from baselines.agents import list_shipped_runs
from baselines.agents.network import Network
from baselines.agents.run_directory import LearningCurve, RunMetadata, read_arrays
from search_envs.core.factory import make_task
from train import models, session
from train.evaluations import EVALUATION_SEED, EvaluationLog
from train.warm_up import warm_up_critic

RELEASED = Path(__file__).parent / "released/0.2.0"
SMALL = {"num_envs": 8, "n_steps": 8, "batch_size": 64, "n_epochs": 1}


class StopAtOnce(BaseCallback):
    def _on_step(self):
        return False


def assert_equal_weights(first, second):
    first, second = (read_arrays(Path(directory, "weights.npz")) for directory in (first, second))
    np.testing.assert_equal(first, second)


def test_shipped_agent_is_fine_tuned_under_other_settings_and_stays_symmetric(train_tiny):
    source, settings = list_shipped_runs("UncertainSearch-v0")[1], {"shape": (12, 20), "horizon": 8}
    options = {"steps": 128, "eval_interval": 128, "eval_episodes": 4} | settings
    run = RunMetadata.read(train_tiny(None, SMALL, init_from="ppo(index=1)", **options))
    original = RunMetadata.read(source)
    assert (run.algorithm, run.network) == (original.algorithm, original.network)
    assert (run.origin.agent, run.origin.steps) == ("ppo(index=1)", original.steps)
    assert not run.hyperparameters["teacher"] and run.settings["shape"] == [12, 20]
    assert 0 < np.abs(read_layer("a") - read_layer(source)).max() < 0.01
    first = EvaluationLog.from_directory(Path("a")).evaluations[0]
    expected = baselines.evaluate("ppo(index=1)", episodes=4, seed=EVALUATION_SEED, **settings)
    assert (first.steps, first.mean_return) == (0, expected.returns.mean())

    order, signs, actions = make_task(run.env_id, 1, run.settings).get_mirror()
    network = Network(run.network, read_arrays(Path("a/weights.npz")))
    views = np.random.default_rng(0).random((5, len(order)), np.float32)
    scores, mirrored_scores = (
        network.compute_scores(batch, np.zeros((5, 2, run.network.lstm)))
        for batch in (views, views[:, order] * signs)
    )
    np.testing.assert_allclose(mirrored_scores[:, actions], scores, atol=1e-3)


@pytest.mark.parametrize("name", ["finished", "recurrent", "mappo"])
def test_released_run_starts_new_seeds_that_resume_without_it(train_tiny, name):
    source = shutil.copytree(RELEASED / name, Path("source"))
    options = {"steps": 256, "seeds": 2, "workers": 1}
    train_tiny(init_from=source, callbacks=[StopAtOnce], **options)
    assert_equal_weights("a/seed-1", source)  # the warm-up has run
    Path("a/seed-0/checkpoint.npz").unlink()  # as after a kill during the warm-up
    shutil.rmtree(source)
    train_tiny(resume="a", workers=1)
    for directory in Path("a").iterdir():
        assert RunMetadata.read(directory).env_id == RunMetadata.read(RELEASED / name).env_id
        assert 0 < np.abs(read_layer(directory) - read_layer(RELEASED / name)).max() < 0.01


def test_inherited_options_and_statistics(train_tiny):
    wrappers = [NormalizeObservation]
    train_tiny(None, {"gamma": 0.5, "learning_rate": 0.004}, observation="raw", wrappers=wrappers)
    with pytest.raises(ValueError, match="trained under the wrappers"):
        train_tiny(init_from="a", output_directory="b")
    for source, target, algorithm in (("a", "b", None), ("b", "c", None), ("c", "d", "MAPPO")):
        options = {"algorithm": algorithm, "wrappers": wrappers, "steps": 64}
        train_tiny(None, SMALL, init_from=source, output_directory=target, **options)
    runs = [RunMetadata.read(Path(name)) for name in "bcd"]
    assert [run.hyperparameters["learning_rate"] for run in runs[:2]] == [0.001, 0.001]
    assert {(run.observation, run.hyperparameters["gamma"]) for run in runs} == {("raw", 0.5)}
    counts = [read_layer(name, "wrappers/NormalizeObservation.0.obs_rms.count") for name in "abcd"]
    assert (np.diff(counts) > 0).all()


def test_dqn_starts_from_dqn(run_command, no_report):
    options = "--steps 256 --set horizon=8"
    run_command(f"{options} --algo DQN --hyper num_envs=8 --hyper learning_starts=64 --out a")
    assert run_command(f"{options} --seed 1 --init-from a --out b").exit_code == 0
    assert 0 < np.abs(read_layer("b") - read_layer("a")).max() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hyper hidden=9", "hidden=(8,), and cannot start a run with hidden=(9,)"),
        ("--hyper blocks=3", "blocks=3: leave blocks out"),
        ("--hyper symmetric=true", "symmetric=True: leave symmetric out"),
        ("--algo DQN", "algorithm='DQN'"),
        ("--algo RecurrentPPO", "algorithm='RecurrentPPO'"),
        ("--set observation=raw", "observation='raw'"),
        ("--env SearchAllocation-v0", "does not fit SearchAllocation-v0"),
        ("--env UncertainSearchTeam-v0", "does not fit the observations or actions"),
        ("--init-from bayes", 'must be "ppo" or a run directory'),
        ("--init-from ppo(index=9)", "index must be"),
    ],
)
def test_conflict_is_refused_by_name(run_command, no_report, options, message):
    run_command(f"{SHORT} --steps 64 --hyper symmetric=false --out a")
    result = run_command(f"--init-from a {options} --out b")
    assert result.exit_code == 1 and message in result.output and not Path("b").exists()


@pytest.mark.parametrize("algorithm", ["PPO", "A2C"])
def test_warm_up_fits_the_critic_and_leaves_the_rest(make_untrained, algorithm):
    options = {"n_steps": 8, "gamma": 0.0, "critic_hidden": [16], "symmetric": True}
    _, env, model = make_untrained(algorithm=algorithm, **options)
    step = env.step_wait

    def step_with_constant_reward():
        observations, rewards, dones, infos = step()
        return observations, np.full_like(rewards, 2), dones, infos

    env.step_wait = step_with_constant_reward
    weights = {name: array.copy() for name, array in models.export_actor_weights(model).items()}
    model.set_logger(session.configure(None, []))
    warm_up_critic(model, 64, 10**6)
    values = model.policy.predict_values(torch.tensor(env.observe()))
    assert values.mean().item() == pytest.approx(2, abs=0.3)  # the exact value, as gamma is 0
    np.testing.assert_equal(models.export_actor_weights(model), weights)
    assert model.num_timesteps == 0 and not model.policy.optimizer.state
    assert all(parameter.requires_grad for parameter in model.policy.parameters())


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_finished_run_is_extended_and_an_interruption_loses_nothing(
    run_command, run_interrupted, no_report, has_checkpoint
):
    if has_checkpoint:
        run_command(f"{SHORT} --out a")
    else:
        shutil.copytree(RELEASED / "finished", "a")
    original = shutil.copytree("a", Path("original"))
    assert "at least the 512" in run_command("--resume a --steps 256").output
    run_interrupted("--resume a --steps 1024", 640)
    assert RunMetadata.read(Path("a")).steps == 640
    assert run_command("--resume a").exit_code == 0
    assert RunMetadata.read(Path("a")).steps == 1024
    points, earlier = (LearningCurve.from_directory(path).points for path in (Path("a"), original))
    assert points[: len(earlier)] == earlier and points[-1].steps == 1024
    assert 0 < np.abs(read_layer("a") - read_layer(original)).max() < 0.05
    assert_equal_weights("a/steps-512", original)
    assert not baselines.evaluate("a/steps-512", episodes=1).unfinished


def test_extension_applies_to_every_seed_and_checks_user_code_first(train_tiny):
    options = {"wrappers": [NormalizeObservation], "workers": 1}
    train_tiny(steps=64, seeds=2, **options)
    with pytest.raises(ValueError, match="trained under the wrappers"):
        train_tiny(resume="a", steps=128)
    assert all(RunMetadata.read(path).finished for path in Path("a").iterdir())
    train_tiny(resume="a", steps=128, **options)
    assert [RunMetadata.read(path).steps for path in Path("a").iterdir()] == [128, 128]
