"""`train.train_agent`, its callbacks, and what it leaves unchanged in the calling process."""

import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import NormalizeReward
from rich.console import Console
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from tiny_runs import SHORT, TINY_HYPERPARAMETERS, read_layer

import baselines
import search_envs
from baselines.agents.run_directory import LearningCurve, RunMetadata
from train import progress

CALLBACK_MODULE = """
from pathlib import Path
from stable_baselines3.common.callbacks import BaseCallback

class StopAt200(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < 200

class CountCalls(BaseCallback):
    def _on_step(self):
        return True

    def _on_training_end(self):
        Path(self.logger.get_dir(), "calls").write_text(str(self.n_calls))

counter = CountCalls()
"""
UNGUARDED_SCRIPT = f"""
import sys
import train
assert not {{"torch", "numba", "numpy"}} & set(sys.modules)

import search_envs
from search_envs.flight.task import SoloFlight
from stable_baselines3.common.callbacks import BaseCallback

class Task(SoloFlight):
    pass

class StopAt200(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < 200

search_envs.register("Scripted-v0", task=Task)
train.train_agent(
    "Scripted-v0", output_directory="a", steps=512, seeds=2, workers=2, horizon=8,
    hyperparameters={TINY_HYPERPARAMETERS}, callbacks=[StopAt200()],
)
"""


class StopAt(BaseCallback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def _on_step(self):
        return self.num_timesteps < self.steps


def test_function_and_command_train_the_same_weights(run_command, train_tiny, capsys):
    wrapper = "gymnasium.wrappers.vector:NormalizeReward"
    assert run_command(f"{SHORT} --seed 3 --wrapper {wrapper} --out command").exit_code == 0
    directory = train_tiny(seed=3, wrappers=[NormalizeReward])
    assert directory == Path("a") and not capsys.readouterr().out
    assert np.array_equal(read_layer(directory), read_layer("command"))
    assert "seed=3" in RunMetadata.read(directory).command
    assert len(baselines.evaluate(directory, episodes=2, wrappers=[wrapper]).returns) == 2
    train_tiny(resume="command", steps=576, wrappers=[NormalizeReward])  # the class for its name
    assert RunMetadata.read(Path("command")).steps == 576


def test_calling_process_is_unchanged(train_tiny):
    def capture_state():
        denormals = torch.full((2**17,), 2**-126) / 2  # large enough for all threads
        return (
            torch.get_num_threads(),
            int(denormals.view(torch.int32).count_nonzero()),
            [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)],
            threading.enumerate(),
            (dict(os.environ), Path.cwd(), list(sys.path)),
            (random.getstate(), np.random.get_state()[1].tolist()),  # noqa: NPY002
            torch.get_rng_state().tolist(),
        )

    previous_threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = capture_state()
        train_tiny(threads=3)
        assert capture_state() == before and before[1] == 2**17
    finally:
        torch.set_num_threads(previous_threads)


def test_concurrent_threads_train_the_same_weights_as_the_main_thread(train_tiny):
    with ThreadPoolExecutor(2) as pool:
        directories = list(pool.map(lambda name: train_tiny(output_directory=name), "bc"))
    expected = read_layer(train_tiny())
    assert all(np.array_equal(read_layer(directory), expected) for directory in directories)


def test_script_without_main_guard_sends_its_classes_to_workers(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("192 steps") == 2 and "train_agent(resume='a')" in result.stdout


@pytest.mark.parametrize("stop_steps", [8, 200, 512])
def test_stopping_callback_leaves_a_resumable_run(train_tiny, stop_steps):
    callback = StopAt(stop_steps)
    run = RunMetadata.read(train_tiny(callbacks=[callback]))
    assert callback.num_timesteps == stop_steps  # the instance itself was used
    assert not run.finished and run.steps == (stop_steps - 1) // 64 * 64
    assert RunMetadata.read(train_tiny(resume="a")).steps == 512
    points = LearningCurve.from_directory(Path("a")).points
    assert [point.steps for point in points] == list(range(64, 513, 64))


def test_each_seed_gets_separate_named_callbacks(run_command, no_report, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_callbacks.py").write_text(CALLBACK_MODULE)
    options = "--callback my_callbacks:StopAt200 --callback my_callbacks:counter"
    result = run_command(f"{SHORT} --seeds 2 --workers 1 {options} --out a")
    del sys.modules["my_callbacks"]
    assert result.exit_code == 0 and f"--resume a {options}" in result.output
    assert [path.read_text() for path in Path("a").glob("*/tensorboard/calls")] == ["25"] * 2
    assert run_command("--resume a --workers 1").exit_code == 0
    assert RunMetadata.read(Path("a/seed-1")).finished and "my_callbacks" not in sys.modules


def test_stock_sb3_callbacks_work(train_tiny):
    evaluation = EvalCallback(
        search_envs.make_sb3("UncertainSearch-v0", 2), eval_freq=32, verbose=0
    )
    train_tiny(callbacks=[evaluation, lambda: CheckpointCallback(32, "saved")])
    assert np.isfinite(evaluation.best_mean_reward) and len(list(Path("saved").iterdir())) == 2


def test_progress_is_drawn_in_a_terminal(train_tiny, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    train_tiny(progress=True)
    assert "512 steps" in capsys.readouterr().err


def test_progress_updates_one_notebook_output_without_widgets(train_tiny, monkeypatch):
    outputs, updates = [], []

    def display(renderable, display_id):
        outputs.append(renderable)
        return SimpleNamespace(update=updates.append)

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress, "Console", lambda **_: Console(force_jupyter=True))
    train_tiny(progress=True, eval_interval=512, eval_episodes=2)
    html = updates[-1]._repr_mimebundle_([], [])["text/html"]
    assert len(outputs) == 1 and "512 steps" in html and "evaluation" in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "b"}, "use output_directory="),
        ({"learning_rate": 0.1}, r"use hyperparameters=\{'learning_rate'"),
        ({"horizn": 8}, "Did you mean 'horizon'"),
        ({"steps": 1.5}, "steps must be"),
        ({"callbacks": StopAt(1)}, "callbacks must be a list"),
        ({"callbacks": [StopAt]}, "missing a required argument: 'steps'"),
        ({"variants": ["horizon=3"]}, "a list of dicts"),
        ({"resume": True}, "resume must be a path"),
        ({"resume": "a", "algorithm": "DQN"}, "leave out --algo"),
    ],
)
def test_invalid_argument_is_reported_and_writes_nothing(train_tiny, options, message):
    with pytest.raises(ValueError, match=message):
        train_tiny(**options)
    assert not any(Path().iterdir())
