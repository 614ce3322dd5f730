"""Stored files: those of earlier releases, hand-edited ones, and those that fail half-way."""

import contextlib
import csv
import dataclasses
import errno
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import baselines
from baselines.benchmark import plots, report
from baselines.benchmark.leaderboard import page
from baselines.benchmark.leaderboard.board import Leaderboard
from baselines.benchmark.results import save_results
from baselines.cli import app
from baselines.routes import write_routes
from baselines.storage import output_paths as outputs
from baselines.storage.tuned_file import TunedFile
from search_envs.render.gif import write_gif
from search_envs.render.video import write_mp4
from search_envs.utils import files

RELEASED = Path(__file__).parent / "released"
"""What each release's tune, run, watch and leaderboard wrote, the first three from scenario.toml.

Those of 0.2.0 include a directory of seeds that were trained with variants, one of them unfinished,
a run under a wrapper, and a mission on its test levels.
"""
every_release = pytest.mark.parametrize("release_directory", ["0.1.0", "0.2.0"], indirect=True)
READERS = {
    "results.json": baselines.load_results,
    "tuned.json": TunedFile.read,
    "leaderboard.json": Leaderboard,
}


@pytest.fixture(autouse=True)
def release_directory(request, tmp_path, monkeypatch):
    """Work in a copy of one release's files, by default those of 0.1.0; return the originals."""
    directory = RELEASED / getattr(request, "param", "0.1.0")
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return directory


_open_logs = []
sys.addaudithook(
    lambda event, arguments: (
        _open_logs and event == "open" and _open_logs[0].append(str(arguments[0]))
    )
)


@contextlib.contextmanager
def record_opened_paths():
    """Yield a list that collects every path that Python opens within the context."""
    _open_logs.append([])
    try:
        yield _open_logs[0]
    finally:
        _open_logs.clear()


def run_command(command):
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == 0, result.output


def is_subset(new, old):
    """Return whether every entry of `old`, at any depth, is in `new`."""
    if isinstance(old, dict):
        return all(name in new and is_subset(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(is_subset, new, old, strict=True))
    return new == old


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@every_release
def test_released_files_round_trip(release_directory):
    results = baselines.load_results("results.json")
    save_results(Path("results.json"), results)
    TunedFile.read(Path("tuned.json")).write(Path("tuned.json"))
    Leaderboard(Path("leaderboard.json")).save()
    for name in READERS:
        old = json.loads((release_directory / name).read_text())
        old.pop("release", None)
        del old["version"]
        assert is_subset(json.loads(Path(name).read_text()), old), name
    report.write_csv(Path("results.csv"), results)
    assert read_csv("results.csv") == read_csv(release_directory / "results.csv")


@every_release
def test_released_files_reproduce_their_episodes():
    old = baselines.load_results("results.json")[0]
    run_command("run --rerun results.json --out again")
    run_command(
        "run --scenario scenario.toml --tuned tuned.json --policy nominal --episodes 4 --out new"
    )
    rerun, tuned = baselines.load_results("again")[0], baselines.load_results("new")[0]
    assert all(
        np.array_equal(rerun.metrics[name], expected) for name, expected in old.metrics.items()
    )
    assert is_subset(tuned.settings, old.settings) and tuned.parameters["travel_cost"] == 0.05
    assert math.isfinite(baselines.compare(tuned, old).margin)

    run_command("watch --scenario scenario.toml --policy random --origin 100,500 --cell-size 10")
    # Version 2 of a route file keeps each column of version 1, at the same index.
    new_lines, old_lines = read_csv("episode-2-random.csv"), read_csv("episode-random.csv")
    assert is_subset(new_lines, [line | {"version": "2"} for line in old_lines])
    assert list(new_lines[0])[: len(old_lines[0])] == list(old_lines[0])


@pytest.mark.parametrize("release_directory", ["0.2.0"], indirect=True)
def test_released_results_with_parameters_seeds_and_wrappers_reproduce():
    stored = {result.policy: result for result in baselines.load_results("results.json")}
    assert stored["method"].label == "method (unfinished: 1 of 2 runs)"
    wrapped = baselines.load_results("wrapped-results.json")
    assert wrapped[0].wrappers == ("gymnasium.wrappers.vector:RecordEpisodeStatistics",)
    for old in [stored["nominal"], stored["ppo(index=1)"], *wrapped]:
        options = {"parameters": old.parameters, "wrappers": old.wrappers}
        new = baselines.evaluate(old.policy, old.env_id, 4, old.seed, **options, **old.settings)
        np.testing.assert_equal([new.returns, new.metrics], [old.returns, old.metrics])
    save_results(Path("copy.json"), wrapped)
    old, new = (
        json.loads(Path(name).read_text()) for name in ("wrapped-results.json", "copy.json")
    )
    assert is_subset(new["policies"], old["policies"])


@pytest.mark.parametrize("release_directory", ["0.2.0"], indirect=True)
def test_released_mission_results_get_a_penalty_and_pair_only_with_their_own_levels():
    old, other = baselines.load_results("mission-results.json")
    assert old.metrics["lost"].any() and old.loss_penalty == 20
    assert old.estimate().mean == np.mean(old.returns - 20 * old.metrics["lost"])
    assert baselines.compare(old, other).high < 0
    result = CliRunner().invoke(app, ["run", "--rerun", "mission-results.json", "--out", "again"])
    assert "drew its levels at random" in result.output
    (new,) = baselines.load_results("again")
    save_results(Path("copy.json"), [other])
    for stored in (other, *baselines.load_results("copy.json")):
        with pytest.raises(ValueError, match=r"share no episodes.*an earlier release"):
            baselines.compare(new, stored)


@pytest.mark.parametrize("release_directory", ["0.2.0"], indirect=True)
def test_released_mission_entries_get_a_penalty_and_are_due_for_evaluation():
    path = Path("mission-leaderboard.json")
    for _ in range(2):  # the second time, the file has the current version
        board = Leaderboard(path)
        assert [board.is_current(key) for key in board.entries] == [False, False]
        for entry in board.entries.values():
            found, lost = (entry.estimates[name].mean for name in ("return", "lost"))
            assert entry.mean == found - 20 * lost
        assert min(entry.mean for entry in board.entries.values()) < 0
        assert "random (outdated)" in page.render_page(board.entries)
        board.save()
    board = Leaderboard(Path("leaderboard.json"))
    assert all(map(board.is_current, board.entries))


def update_json(name, settings, **entries):
    content = json.loads(Path(name).read_text()) | entries
    Path(name).write_text(json.dumps(content | {"settings": content["settings"] | settings}))


@pytest.mark.parametrize(
    "settings",
    [
        {"prior_map": "secret.csv"},
        {"truth": {"prior_map": "secret.csv"}},
        {"no_fly": "secret.csv"},
        {"blocked": "secret.csv"},
        {"scenario": "secret.toml"},
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        "run --rerun results.json",
        "run --scenario scenario.toml --policy nominal --tuned tuned.json",
    ],
)
def test_path_in_stored_settings_is_refused_without_being_opened(settings, command):
    name = command.split()[-1]
    update_json(name, settings)
    shutil.copy("prior.csv", "secret.csv")
    shutil.copy("scenario.toml", "secret.toml")
    with record_opened_paths() as opened_paths:
        result = CliRunner().invoke(app, [*command.split(), "--out", "new"])
    assert result.exit_code == 1 and f"{name} is damaged" in result.output
    assert any(name in path for path in opened_paths)
    assert not any("secret" in path for path in opened_paths) and not Path("new").exists()


@pytest.mark.parametrize("name", ["scenario", "wrappers", "ray"])
def test_unregistered_task_results_cannot_hold_evaluate_keywords(name):
    update_json("results.json", {name: "other"}, env_id="Unknown-v0")
    with pytest.raises(ValueError, match=f"settings.{name} is not a setting"):
        baselines.load_results(".")


def test_rerun_does_not_import_a_stored_policy_name(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("stored_module.py").write_text("policy = lambda view: 0")
    path = Path("results.json")
    path.write_text(path.read_text().replace('"nominal"', '"stored_module:policy"'))
    run_command("run --rerun results.json --out again")
    assert "stored_module" not in sys.modules


def test_stored_metric_named_return_does_not_replace_the_return():
    result = baselines.load_results(".")[1]
    result.metrics["return"] = result.returns + 100
    assert result.estimate().mean == result.returns.mean()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_bom_and_crlf_is_read(encoding):
    path = Path("tuned.json")
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert TunedFile.read(path) == TunedFile.read(RELEASED / "0.1.0/tuned.json")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("results.json", '"returns"', '"return s"', r"no entry policies\[0\].returns"),
        ("results.json", '"returns": [', '"returns": ["x", ', "returns: it must be a list of"),
        ("results.json", '"returns": [', '"returns": [1, ', "has 4 episodes, and returns 5"),
        ("results.json", '"steps"', '"step"', "curve must hold"),
        ("results.json", '"seed": 0', '"seed": "first"', "seed: .* integer"),
        ("results.json", '"seed": 0', '"seed": 0, "seed": 1', "'seed' is given twice"),
        ("results.json", '"version": 1', '"version": 3', "has version 3, not 1 or 2"),
        ("tuned.json", '"parameters"', '"parameter"', "parameter is not a known entry"),
        ("tuned.json", '"nominal": {', '"robust": 3, "nominal": {', "parameters.robust: .* dict"),
        ("tuned.json", '"env_id"', "env_id", "is not JSON: .* line 4"),
        ("leaderboard.json", '"policy"', '"name"', r"no entry entries\[0\].contest.policy"),
        ("leaderboard.json", '"return"', '"found"', "estimates: expected the key 'return'"),
        ("leaderboard.json", '"entries"', '"rows"', "no entry entries"),
    ],
)
def test_invalid_entry_is_named_in_error(name, old, new, message):
    path = Path(name)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"^{name} .*{message}"):
        READERS[name](path)


def test_unregistered_task_results_load_and_compare():
    outside = {"env_id": "no_module:Mine-v0", "metrics": {}, "wrappers": ("no_module:Noisy",)}
    results = [dataclasses.replace(result, **outside) for result in baselines.load_results(".")]
    save_results(Path("results.json"), [dataclasses.replace(results[0], unfinished="1 of 2 steps")])
    (loaded,) = baselines.load_results(".")
    assert loaded.label == "random (unfinished: 1 of 2 steps; through no_module:Noisy)"
    assert baselines.compare(results[1], loaded).mean == 0.5
    report.write_csv(Path("results.csv"), [loaded])
    assert read_csv("results.csv")[0]["policy"] == loaded.label


@contextlib.contextmanager
def limit_file_size(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "name", ["results.json", "results.csv", "plot.png", "a.gif", "a.mp4", "route.csv"]
)
def test_write_keeps_old_file_when_disk_is_full(name):
    results, path = baselines.load_results("."), Path("out", name)
    write = {
        "results.json": lambda: save_results(path, results),
        "results.csv": lambda: report.write_csv(path, results),
        "plot.png": lambda: plots.plot_progress(results, path),
        "a.gif": lambda: write_gif(path, [np.zeros((9, 9, 3), np.uint8)], 8),
        "a.mp4": lambda: write_mp4(path, [np.zeros((9, 9, 3), np.uint8)], 8),
        "route.csv": lambda: write_routes(path, np.zeros((30, 1, 3), int)),
    }[name]
    write()
    before = path.read_bytes()
    with pytest.raises(OSError) as caught, limit_file_size(100):
        write()
    assert caught.value.filename == str(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.parametrize("method", ["replace", "read_bytes"])
def test_file_access_retries_on_permission_error(method, monkeypatch):
    real, errors = getattr(Path, method), [PermissionError(errno.EACCES, "in use")] * 2

    def fail_twice(*arguments):
        if errors:
            raise errors.pop()
        return real(*arguments)

    monkeypatch.setattr(Path, method, fail_twice)
    files.write_atomically("tuned.json", b"new")
    assert files.read_bytes(Path("tuned.json")) == b"new" and not errors


def test_output_reservation_excludes_other_processes_until_exit():
    script = (
        "from pathlib import Path; from baselines.storage.output_paths import reserve_output_path\n"
        "with reserve_output_path(None, Path('a.gif')) as path: print(path, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as other:
        assert other.stdout.readline() == "a.gif\n"
        with outputs.reserve_output_path(None, Path("a.gif")) as path:
            assert path == Path("a-2.gif")
        with (
            pytest.raises(ValueError, match="another command"),
            outputs.reserve_output_path(Path("a.gif"), path),
        ):
            pass
        other.kill()
    with outputs.reserve_output_path(None, Path("a.gif")) as path:
        assert path == Path("a.gif")
    assert not list(Path().glob(".*"))
