"""Signals, kills, full disks and concurrent commands lose no training."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import SHORT, read_layer

from baselines.agents.run_directory import LearningCurve, RunMetadata
from baselines.storage.output_paths import lock_path
from train import run_directories, session
from train.workers import train_locally

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


HANG_TIMEOUT = 3600
"""Seconds. It only ends a test that would otherwise never return."""

MARKER_WRAPPER = """
import os
from pathlib import Path
from gymnasium.vector import VectorWrapper

class MarkStep(VectorWrapper):
    def step(self, actions):
        Path(f"{os.getpid()}.stepped").touch()
        return super().step(actions)
"""


def wait_until(condition, process):
    deadline = time.monotonic() + HANG_TIMEOUT
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def update_hyperparameters(directory, **changes):
    path = Path(directory) / "agent.json"
    stored = json.loads(path.read_text())
    stored["hyperparameters"] |= changes
    path.write_text(json.dumps(stored))


def test_resuming_after_an_interruption_or_a_kill(run_command, no_report, monkeypatch):
    def save_then_interrupt(recorder):
        if recorder.num_timesteps == 192 + 8:
            recorder.save()
        if recorder.num_timesteps == 320 + 8:
            # The copy is what a kill would leave.
            shutil.copytree(recorder.run_directory, recorder.run_directory.parent / "killed")
            raise KeyboardInterrupt
        return True

    with monkeypatch.context() as patch:
        patch.setattr(session.Recorder, "_on_step", save_then_interrupt)
        result = run_command(f"{SHORT} --out stopped")
    assert result.exit_code == 130 and "--resume stopped" in result.output
    for directory, reached in ((Path("stopped"), 320), (Path("killed"), 192)):
        assert RunMetadata.read(directory).steps == reached
        before, early = read_layer(directory), LearningCurve.from_directory(directory).points[:3]
        assert run_command(f"--resume {directory}").exit_code == 0
        points = LearningCurve.from_directory(directory).points
        assert [point.steps for point in points] == list(range(64, 513, 64))
        assert points[:3] == early
        assert 0 < np.abs(read_layer(directory) - before).max() < 0.01  # continued, not restarted
    finished = read_layer("killed")
    assert run_command("--resume killed").exit_code == 0
    assert np.array_equal(read_layer("killed"), finished)


@posix_only
def test_sigterm_stops_the_workers_with_checkpoints_and_no_seed_is_lost(
    run_command, no_report, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("step_marker.py").write_text(MARKER_WRAPPER)
    wrapper = "--wrapper step_marker:MarkStep"
    # The runs cannot finish, so the signal always finds two of them training.
    options = f"{SHORT} {wrapper} --steps {10**12} --seeds 3 --workers 2 --out a".split()
    program = Path(sys.executable).with_name("search-train")
    directories = [Path(f"a/seed-{seed}") for seed in range(3)]
    with subprocess.Popen([program, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("*.stepped"))) == 2, process)
            assert "another command is writing" in run_command("--resume a").output
            assert (
                "another command is writing" in run_command(f"--resume a/seed-0 {wrapper}").output
            )
        finally:
            process.terminate()
        output, _ = process.communicate(timeout=HANG_TIMEOUT)  # the workers hold the pipe too
    assert process.returncode == 130 and "--resume a" in output
    assert [(directory / "checkpoint.npz").exists() for directory in directories] == [
        True,
        True,
        False,
    ]
    for directory in directories:
        update_hyperparameters(directory, steps=RunMetadata.read(directory).steps + 64)
    assert run_command(f"--resume a --workers 1 {wrapper}").exit_code == 0
    assert all(RunMetadata.read(directory).finished for directory in directories)


PARENT_SCRIPT = """
import time
from pathlib import Path
from train.workers import train_locally

def job(path):
    try:
        path.with_suffix(".begun").touch()
        # The first job outlasts the start of the second, so they run in different workers.
        while path.name == "busy" or not Path("busy.begun").exists():
            time.sleep(0.02)
    finally:
        time.sleep(0.1)  # a slow save, which the worker must wait for
        path.with_suffix(".saved").touch()

if __name__ == "__main__":
    train_locally(job, [Path("idle"), Path("busy")], 2)
"""


@posix_only
def test_workers_save_and_end_when_their_parent_is_killed(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "parent.py"], cwd=tmp_path, **pipes) as process:
        try:
            marks = [tmp_path / "idle.saved", tmp_path / "busy.begun"]
            wait_until(lambda: all(mark.exists() for mark in marks), process)
        finally:
            process.send_signal(signal.SIGKILL)
        process.communicate(timeout=HANG_TIMEOUT)  # returns when the workers close the pipe
    assert (tmp_path / "busy.saved").exists()


def test_a_seed_that_fails_does_not_stop_the_others(tmp_path):
    directories = [tmp_path / "absent" / "a", tmp_path / "b", tmp_path / "c"]
    with pytest.raises(FileNotFoundError):
        train_locally(Path.mkdir, directories, 2)
    assert directories[1].exists() and directories[2].exists()


def test_kill_during_directory_creation_loses_no_seed(run_command, no_report, monkeypatch):
    write = RunMetadata.save

    def write_the_first_only(run, directory):
        if run.seed > 4:
            raise KeyboardInterrupt
        write(run, directory)

    with monkeypatch.context() as patch:
        patch.setattr(RunMetadata, "save", write_the_first_only)
        assert run_command(f"{SHORT} --seed 4 --seeds 3 --out a").exit_code == 130
    assert run_command("--resume a --workers 1").exit_code == 0
    runs = [RunMetadata.read(directory) for directory in sorted(Path("a").iterdir())]
    assert [(run.seed, run.finished) for run in runs] == [(4, True), (5, True), (6, True)]


def test_concurrent_commands_get_separate_directories(run_command, no_report):
    first = Path("runs/UncertainSearch-v0-ppo")
    # Another command has reserved the name, and written nothing yet.
    with lock_path(first / run_directories.PENDING_FILE):
        assert run_command(SHORT).exit_code == 0
        assert not list(first.glob("[!.]*"))
    assert RunMetadata.read(Path("runs/UncertainSearch-v0-ppo-2")).finished


def test_curve_write_retries_when_file_is_open(run_command, no_report, monkeypatch):
    replace, attempts = Path.replace, []

    def replace_as_on_windows(temporary, target):
        if target.name == "curve.json":
            attempts.append(target)
            if len(attempts) % 2:
                raise PermissionError(errno.EACCES, "Access is denied")
        return replace(temporary, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    assert run_command(f"{SHORT} --out a").exit_code == 0
    assert len(LearningCurve.from_directory(Path("a")).points) == 8 == len(attempts) / 2


@pytest.mark.parametrize("name", ["checkpoint", "weights", "curve", "agent"])
def test_run_resumes_after_disk_full_error(run_command, no_report, monkeypatch, name):
    write = Path.write_bytes

    def write_half(path, content):
        if name in path.name and Path("a/weights.npz").exists():
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(session, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Path, "write_bytes", write_half)
        assert "No space left" in run_command(f"{SHORT} --out a").output
    assert not RunMetadata.read(Path("a")).finished and not list(Path("a").glob("*partial*"))
    assert run_command("--resume a").exit_code == 0
    assert RunMetadata.read(Path("a")).steps == 512


@pytest.mark.parametrize("charset", ["cp1252", "cp932"])
def test_output_survives_a_narrow_encoding(run_command, charset):
    result = run_command(f"{SHORT} --out é捜索한", charset=charset)
    assert result.exit_code == 0 and "Learning curve" in result.output
    assert Path("é捜索한/curve.png").exists()
