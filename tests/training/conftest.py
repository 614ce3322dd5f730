"""Fixtures for tests of training."""

import math
import shlex

import pytest
import torch
from tiny_runs import TINY_HYPERPARAMETERS
from typer.testing import CliRunner

import train
from train import envs, models, report, run_setup, session
from train.cli import app
from train.user_code import UserCode

SMALL = {"num_envs": 8, "hidden": [16, 9], "bfloat16": False}


@pytest.fixture
def make_untrained():
    """Return a builder of (metadata, env, model), with weights large enough to separate actions."""

    def build_untrained(
        env_id="UncertainSearch-v0", algorithm="PPO", settings=None, network=None, **overrides
    ):
        overrides = SMALL | ({} if algorithm == "A2C" else {"batch_size": 32}) | overrides
        run = run_setup.make_run_metadata(
            UserCode(env_id, network=network),
            algorithm,
            settings=settings,
            hyperparameter_overrides=overrides,
        )
        env = envs.make_env(run, overrides["num_envs"])
        model = models.build_model(run, env, torch.device("cpu"), network)
        if not run.hyperparameters.get("symmetric"):
            for weights in model.policy.parameters():
                torch.nn.init.normal_(weights, std=0.3 if weights.ndim > 1 else 0.02)
                weights.data -= weights.data.mean(dim=-1, keepdim=True)  # or one action always wins
        return run, env, model

    return build_untrained


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that runs `search-train` in an empty directory, without timed saves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "_MAX_EPISODES", 4)
    monkeypatch.setattr(session, "CHECKPOINT_SECONDS", math.inf)
    return lambda line, **options: CliRunner(**options).invoke(
        app, [*shlex.split(line), "--threads", "1"]
    )


@pytest.fixture
def run_interrupted(run_command):
    """Return a function that runs `search-train`, interrupts it, and returns its output."""

    def run_until(options, steps):
        def raise_interrupt(recorder):
            if recorder.num_timesteps > steps:
                raise KeyboardInterrupt
            return True

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(session.Recorder, "_on_step", raise_interrupt)
            result = run_command(options)
        assert result.exit_code == 130, result.output
        return result.output

    return run_until


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("train.report.report_runs", lambda runs, print_outcome: None)


@pytest.fixture
def train_tiny(run_command, no_report):
    """Return `train_agent` with the options of `tiny_runs.SHORT` as defaults, unless it resumes."""

    def train_with_defaults(env_id=None, hyperparameters=None, **options):
        if "resume" not in options:
            options = {"output_directory": "a", "steps": 512, "horizon": 8} | options
            is_new = "init_from" not in options
            hyperparameters = (TINY_HYPERPARAMETERS if is_new else {}) | (hyperparameters or {})
        options = {"threads": 1, "progress": False} | options
        return train.train_agent(env_id, hyperparameters=hyperparameters, **options)

    return train_with_defaults
