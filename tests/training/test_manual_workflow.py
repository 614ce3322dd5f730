"""The manual's own CNN and commands: it trains, is killed, resumes, is fine-tuned and is ranked."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import SHORT, read_layer
from typer.testing import CliRunner

import baselines
from baselines.agents.run_directory import RunMetadata
from baselines.cli import app as bench_app

MANUAL = Path(__file__).parents[2] / "docs/networks.md"
KILL_MODULE = """
import os, signal
from stable_baselines3.common.callbacks import BaseCallback

class Kill(BaseCallback):
    def _on_step(self):
        if self.num_timesteps > 300:
            os.kill(os.getpid(), signal.SIGKILL)
        return True
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_cnn_of_the_manual_is_killed_resumed_tuned_and_ranked(run_command, monkeypatch):
    section = MANUAL.read_text("utf-8").partition("## Your own network")[2]
    source, script = re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)[:2]
    Path("my_cnn.py").write_text(source)
    Path("killer.py").write_text(KILL_MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assignment, *lines = script.splitlines()
    start, resume, tune, rank = (
        shlex.split(line.replace("$net", shlex.split(assignment)[0][4:]), comments=True)[1:]
        for line in lines
    )

    # Later options replace the manual's sizes. Each evaluation saves a checkpoint.
    start += f"{SHORT} --eval-interval 128 --eval-episodes 2 --callback killer:Kill".split()
    program = Path(sys.executable).with_name("search-train")
    assert subprocess.run([program, *start], check=False).returncode == -signal.SIGKILL
    assert RunMetadata.read(Path("runs/cnn")).steps == 256
    weights = [read_layer("runs/cnn", "extractor.layers.0.weight")]
    try:
        for arguments, directory in ((resume, "runs/cnn"), (tune, "runs/tuned")):
            result = run_command(shlex.join([*arguments, "--steps", "512"]))
            assert result.exit_code == 0, result.output
            weights.append(read_layer(directory, "extractor.layers.0.weight"))
            assert 0 < np.abs(weights[-1] - weights[-2]).max() < 0.1  # continued, not restarted
        result = CliRunner().invoke(
            bench_app, [*rank, "--episodes=4", "--workers=1", "--out=table"]
        )
    finally:
        sys.modules.pop("my_cnn", None)
    assert result.exit_code == 0, result.output
    tuned = RunMetadata.read(Path("runs/tuned"))
    assert (tuned.settings["map_radius"], tuned.settings["stay_weight"]) == (4, 3)
    labels = {item.label for item in baselines.load_results("table")}
    assert labels == {"runs/cnn", "runs/tuned", "bayes"}
    assert all(label in result.output for label in labels)
