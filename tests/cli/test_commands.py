"""The subcommands of `search-bench`."""

import csv
import dataclasses
import json
import math
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import baselines
from baselines.agents import list_shipped_runs
from baselines.benchmark import plots, report
from baselines.benchmark.leaderboard import page, plan, variants
from baselines.benchmark.leaderboard.board import Entry
from baselines.benchmark.results import Estimate
from baselines.benchmark.tables import format_markdown_table
from baselines.cli import app, common
from baselines.cli.common import parse_assignments
from baselines.policies import catalog

SMALL = ["--set", "shape=5,7", "--set", "horizon=8"]
USER_MODULE = """
import numpy as np
from baselines.planner import Parameter, Planner
from search_envs.config.checks import whole

def ahead(view):
    return 0

def interrupted(view):
    raise KeyboardInterrupt

def broken(view):
    return view.no_such_attribute

class Lock(Planner):
    '''Hovers, and so finds no still target, unless both parameters are right.'''
    tunable = {
        "first": Parameter(0, whole(0, 3), "", (0, 1, 2, 3)),
        "second": Parameter(0, whole(0, 3), "", (0, 1, 2, 3)),
    }

    def act(self, observation, memory):
        effort = (self.parameters["first"] == 2) + (self.parameters["second"] == 1)
        moves = (memory["key"] % np.uint64(2)).astype(int)
        return np.where(observation["time_left"][:, 0] > 1 - effort / 2, moves, 4)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that contains only the user's module."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own", raising=False)
    Path("own.py").write_text(USER_MODULE)


def run_bench(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments))
    assert result.exit_code == status, result.output
    return result.output


def make_policy_options(*policies):
    return [part for policy in policies for part in ("--policy", policy)]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_run_reports_what_evaluate_measures_and_overwrites_nothing():
    Path("out/agent").mkdir(parents=True)
    command = [
        "run",
        *make_policy_options("oracle", "nominal", "own:ahead"),
        "--episodes",
        "30",
        *SMALL,
    ]
    table = run_bench(*command, "--out", "out")
    nominal = baselines.evaluate("nominal", episodes=30, shape=(5, 7), horizon=8)
    rows = {line.split()[0]: line for line in table.splitlines() if line.strip()}
    assert str(nominal.estimate()) in rows["nominal"] and "best" in rows["nominal"]
    assert "ceiling" in rows["oracle"] and "best" not in rows["oracle"]
    lines = [line for line in read_csv("out/results.csv") if line["policy"] == "nominal"]
    assert [float(line["return"]) for line in lines] == nominal.returns.tolist()
    assert Image.open("out/results.png").width > 500

    before = Path("out/results.json").read_bytes()
    assert "exists already" in run_bench(*command, "--out", "out", status=1)
    assert Path("out/results.json").read_bytes() == before

    assert "Skipping own:ahead" in run_bench("run", "--rerun", "out/results.json", "--out", "again")
    assert baselines.load_results("again")[1].returns.tolist() == nominal.returns.tolist()


@pytest.mark.parametrize(
    "values",
    [{"prior_map": "map.csv"}, {"truth": {"prior_map": "map.csv"}}, {"scenario": "area.toml"}],
    ids=str,
)
@pytest.mark.parametrize("file", ["out/results.json", "tuned.json"])
def test_path_in_stored_settings_is_rejected_unopened(file, values):
    problem = [*make_policy_options("nominal"), *SMALL, "--episodes", "1"]
    if file == "tuned.json":
        run_bench("tune", *problem)
        commands = [["run", *problem, "--tuned", file], ["tune", *problem, "--update"]]
    else:
        run_bench("run", *problem, "--out", "out")
        commands = [
            ["run", "--rerun", file],
            ["run", "--rerun", file, *make_policy_options("random")],
        ]
    content = json.loads(Path(file).read_text())
    content["settings"] |= values
    Path(file).write_text(json.dumps(content))
    outputs_without_files = [run_bench(*command, status=1) for command in commands]
    np.savetxt("map.csv", np.random.default_rng(0).random((5, 7)), delimiter=",")
    Path("area.toml").write_text("stay_weight = 3")
    assert [run_bench(*command, status=1) for command in commands] == outputs_without_files
    assert not Path("results").exists()


def test_last_scenario_replaces_earlier_one():
    Path("areas").mkdir()
    Path("areas/map.csv").write_text("1,1,3,9\n1,1,2,7\n1,1,4,8\n")
    Path("areas/east.toml").write_text('prior_map = "map.csv"')
    Path("west.toml").write_text("stay_weight = 3")
    scenarios = ["--scenario", "west.toml", "--set", "scenario=areas/east.toml"]
    run_bench("run", *make_policy_options("random"), *scenarios, "--episodes", "1", "--out", "out")
    settings = baselines.load_results("out")[0].settings
    assert (settings["stay_weight"], np.argmax(settings["prior_map"])) == (10, 3)


def test_reward_wrapper_does_not_change_scores():
    wrapper = ["--wrapper", "gymnasium.wrappers.vector:NormalizeReward"]
    run_bench(
        "run",
        *make_policy_options("random", "nominal"),
        *SMALL,
        *wrapper,
        "--episodes",
        "20",
        "--out",
        "out",
    )
    for result in baselines.load_results("out"):
        plain = baselines.evaluate(result.policy, episodes=20, shape=(5, 7), horizon=8)
        assert result.returns.tolist() == plain.returns.tolist() and plain.returns.any()


def test_an_interrupted_run_keeps_the_policies_that_it_finished():
    command = [
        "run",
        *make_policy_options("random", "own:interrupted"),
        "--episodes",
        "3",
        "--out",
        "out",
    ]
    assert "Interrupted" in run_bench(*command, status=130)
    assert [result.policy for result in baselines.load_results("out")] == ["random"]
    assert len(read_csv("out/results.csv")) == 3


def test_tune_finds_the_best_parameters_and_run_uses_them():
    problem = [*SMALL, "--set", "stay_weight=inf", "--episodes", "80"]
    run_bench("tune", *make_policy_options("own:Lock"), *problem)
    run_bench(
        "run",
        *make_policy_options("own:Lock", "own:Lock(first=3)"),
        *problem,
        "--tuned",
        "tuned.json",
    )
    tuned, changed = baselines.load_results("results/UncertainSearch-v0")
    assert tuned.parameters == {"first": 2, "second": 1}
    assert changed.parameters == {"first": 3, "second": 1}


@pytest.mark.parametrize("command", ["run", "watch"])
def test_incompatible_tuned_file_is_rejected(command):
    run_bench("tune", *make_policy_options("nominal"), *SMALL, "--episodes", "2")
    tuned = [command, "--tuned", "tuned.json", *SMALL]
    faster = ["--set", "stay_weight=2"]
    assert "another stay_weight" in run_bench(
        *tuned, *faster, *make_policy_options("nominal"), status=1
    )
    assert "no parameters for robust" in run_bench(*tuned, *make_policy_options("robust"), status=1)
    assert "using the defaults: random" in run_bench(
        *tuned, *make_policy_options("nominal", "random")
    )
    Path("tuned.json").write_text(Path("tuned.json").read_text().replace("nominal", "nominl"))
    assert "Did you mean 'nominal'" in run_bench(*tuned, *make_policy_options("nominal"), status=1)


def test_tune_updates_only_a_file_for_the_same_problem():
    command = ["tune", "--env", "UncertainSearchTeam-v0", *SMALL, "--episodes", "1", "--update"]
    run_bench(*command, *make_policy_options("lawnmower"))
    run_bench(*command, *make_policy_options("own:Lock"))
    assert list(json.loads(Path("tuned.json").read_text())["trials"]) == ["lawnmower", "own:Lock"]
    assert "another" in run_bench(
        *command, *make_policy_options("lawnmower"), "--set", "n_agents=1", status=1
    )


@pytest.mark.parametrize(
    ("command", "second"),
    [
        (
            ["run", *make_policy_options("random"), "--episodes", "1"],
            "results/UncertainSearch-v0-2/results.json",
        ),
        (["watch", *make_policy_options("random")], "episode-2.gif"),
        (["tune", *make_policy_options("own:Lock"), "--episodes", "1"], "tuned-2.json"),
    ],
)
def test_concurrent_commands_keep_separate_outputs(command, second, monkeypatch):
    pending, show_progress = [lambda: run_bench(*command, *SMALL)], common.show_progress

    def start_second_command(*arguments):
        while pending:
            pending.pop()()
        return show_progress(*arguments)

    monkeypatch.setattr(common, "show_progress", start_second_command)
    run_bench(*command, *SMALL)
    assert Path(second).exists() and Path(second.replace("-2", "")).exists()


@pytest.mark.parametrize("charset", ["cp1252", "cp932", "ascii"])
def test_output_survives_a_code_page(charset):
    run = ["run", *make_policy_options("random"), *SMALL, "--episodes", "2", "--out", "λ–結果"]
    for command in (run, ["list"], ["list", "--env", "ActiveSearchTeam-v0"], ["run", "--help"]):
        result = CliRunner(charset=charset).invoke(app, command)
        assert result.exit_code == 0, result.output
    assert len(read_csv("λ–結果/results.csv")) == 2
    error = CliRunner(charset=charset).invoke(app, run)
    assert error.exit_code == 1 and "exists already" in error.output


def test_directory_of_seeds_is_one_method():
    env_id = "SearchAllocation-v0"
    shutil.copytree(list_shipped_runs(env_id)[0].parent, "mine")
    problem = ["--env", env_id, "--episodes", "10"]
    table = run_bench("run", *problem, *make_policy_options("mine", "random"), "--out", "out")
    runs = [baselines.evaluate("ppo", env_id, 10, parameters={"index": n}) for n in range(3)]
    combined, _ = baselines.load_results("out")
    assert combined.get_values_by_run().tolist() == [run.returns.tolist() for run in runs]
    assert baselines.evaluate("mine", env_id, 10).estimate() == combined.estimate()
    assert str(combined.interquartile_mean()) in table and "1.00 (1.00 to 1.00)" in table
    assert len(read_csv("out/results.csv")) == 40 and Path("out/seeds.pdf").exists()

    run_bench(
        "leaderboard",
        *problem,
        *make_policy_options("random"),
        "--add",
        "mine",
        "--out",
        "board.md",
    )
    (row,) = (line for line in Path("board.md").read_text("utf-8").splitlines() if "mine" in line)
    assert (
        f"| {combined.returns.mean():.2f} ±" in row and "(3) | PPO from scratch, 0.7M steps" in row
    )


def test_list_shows_the_parameters_that_evaluate_uses():
    problem = {"sensor": "camera", "budget": 2}
    words = run_bench("list", "--env", "ActiveSearchTeam-v0", "--set", "sensor=camera").split()
    for name in ("rsi", "sweep"):
        parameters = baselines.evaluate(name, "ActiveSearchTeam-v0", 1, **problem).parameters
        assert {f"{key}={value!r}" for key, value in parameters.items()} <= set(words)


def test_team_parameters_are_not_tuned_or_listed_for_one_uav():
    run_bench("tune", *make_policy_options("nominal"), *SMALL, "--episodes", "4")
    assert list(json.loads(Path("tuned.json").read_text())["parameters"]["nominal"]) == [
        "travel_cost"
    ]
    assert "patience" not in run_bench("list", "--env", "UncertainSearch-v0")
    assert "patience" in run_bench("list", "--env", "UncertainSearchTeam-v0")


def test_team_tuned_file_applies_to_one_agent():
    team = ["--env", "UncertainSearchTeam-v0", "--episodes", "2"]
    alone = ["--set", "n_agents=1"]
    run_bench("run", *team, *make_policy_options("nominal(detour=9)"), "--out", "four")
    assert "uses the stored settings" in run_bench("run", "--rerun", "four", *alone, status=1)
    tuned = ["--tuned", str(catalog.TUNED_DIRECTORY / "UncertainSearchTeam-v0.json")]
    run_bench("run", *team, *alone, *make_policy_options("robust"), *tuned)
    pair = ["--set", "n_agents=2"]
    assert "another n_agents" in run_bench(
        "run", *team, *pair, *make_policy_options("robust"), *tuned, status=1
    )
    error = run_bench("run", *team, *alone, *make_policy_options("nominal(detour=9)"), status=1)
    assert "detour does nothing for Nominal without teammates" in error


def test_watch_draws_the_benchmarks_episode_and_writes_its_routes():
    placement = ["--origin", "100,500", "--cell-size", "10"]
    output = run_bench(
        "watch", *make_policy_options("own:ahead", "random"), *SMALL, "--episode", "2", *placement
    )
    gif = Image.open("episode.gif")
    assert gif.n_frames == 9 and gif.width > 2 * gif.height

    env = gym.make("UncertainSearch-v0", shape=(5, 7), horizon=8, observation="full")
    poses = [env.reset(seed=baselines.episode_seed(0, 2))[0]["pose"]]
    poses += [env.step(0)[0]["pose"] for _ in range(8)]
    lines = read_csv("episode-own-ahead.csv")
    assert {line["simulated_episode"] for line in lines} == {"2"}
    assert "simulated episode 2, which ended after 8 of 8 steps" in output
    route = [(float(line["x"]), float(line["y"])) for line in lines]
    assert route == [(105 + 10 * column, 495 - 10 * row) for row, column, _ in poses]


def test_leaderboard_evaluates_only_selected_entries(monkeypatch):
    env_id = "UncertainSearch-v0"
    keys = [plan.EntryKey(env_id, name) for name in ("random", "nominal", "oracle")]
    monkeypatch.setattr(plan, "list_reference_keys", lambda _: keys)
    slow = dataclasses.replace(plan.get_family(env_id), slow_planners=("nominal",))
    monkeypatch.setattr(plan, "get_family", lambda _: slow)
    command = ["leaderboard", "--env", env_id, "--episodes", "10", "--out", "board.md"]

    def list_evaluated(*options):
        lines = run_bench(*command, *options).splitlines()
        return [line.split()[2].rstrip(":") for line in lines if line[:1].isdigit()]

    assert list_evaluated(*make_policy_options("random")) == ["random"]
    assert list_evaluated("--resume") == ["nominal", "oracle"]
    assert list_evaluated("--add", "own:ahead") == ["own:ahead"]
    assert list_evaluated() == ["random", "nominal", "oracle"]

    means = [baselines.evaluate(key.policy, env_id, 2).returns.mean() for key in keys]
    score = round(100 * (means[1] - means[0]) / (means[2] - means[0]))
    rows = {
        line.split()[1]: line for line in Path("board.md").read_text().splitlines() if "|" in line
    }
    assert f"| {means[1]:.2f} ± " in rows["nominal"] and f"| {score} |" in rows["nominal"]
    assert "own:ahead" in rows


def test_the_page_gives_means_over_training_seeds_and_how_they_were_trained():
    env_id = "UncertainSearch-v0"
    result = baselines.evaluate("random", env_id, 2)
    means = {plan.EntryKey(env_id, "ppo", index=n): m for n, m in enumerate([5, 5.1, 4.6])}
    means[plan.EntryKey(env_id, "ppo", "wrong prior")] = 1
    entries = {key: Entry.from_result(key, result) for key in means}
    for key, mean in means.items():
        entries[key].estimates = {"return": Estimate(mean, 0.25)}
    text = page.render_page(entries)
    (row,) = (line for line in text.splitlines() if line.startswith("| ppo"))
    assert "| 4.90 ± 0.70 |" in row and "| 4.60 to 5.10 (3) | imitates bayes, then" in row
    assert "| wrong prior | 1.00 ± 0.25 |" in text


def test_the_unseen_settings_are_valid_and_bayes_plays_them():
    for env_id in variants.UNSEEN_ENVS:
        defaults = baselines.evaluate("random", env_id, 1).settings
        for variant in variants.UNSEEN_VARIANTS:
            settings = plan.EntryKey(env_id, "random", variant).get_overrides()
            assert baselines.evaluate("random", env_id, 1, **settings).settings != defaults
            assert plan.EntryKey(env_id, "bayes", variant) in plan.list_reference_keys(env_id)


def test_list_shows_envs_settings_and_policies():
    overview = run_bench("list")
    assert all(word in overview for word in ("SearchAllocation-v0", "nominal", "Scenarios"))
    assert "message_loss" in run_bench("list", "--env", "UncertainSearchTeam-v0")


def test_reproduce_writes_a_studys_files():
    run_bench("reproduce", "mbf", "--episodes", "5", "--seed", "1", "--workers", "1")
    assert json.loads(Path("results/mbf/mbf.json").read_text())["version"] == 1
    assert "exists already" in run_bench("reproduce", "mbf", "--out", "results/mbf", status=1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --env UncertainSearch", "Did you mean 'UncertainSearch-v0'"),
        ("run --policy random --policy nominl", "Did you mean 'nominal'"),
        ("run --policy random --policy random", "given twice"),
        ("run --policy robust(2)", "name(key=value"),
        ("run --policy own:missing", "cannot load"),
        ("run --policy own:broken", "own.py, line"),
        ("run --policy .", "not a run directory"),
        ("run --set horizon", "KEY=VALUE"),
        ("run --set horizon=x", "horizon must be"),
        ("run --scenario missing.toml", "missing.toml"),
        ("run --rerun own.py", "not JSON"),
        ("run --tuned missing.json", "missing.json: No such file"),
        ("run --episodes 0", "episodes must be"),
        ("run --policy random --out own.py", "own.py"),
        ("tune --seed 0", "seed 0"),
        ("tune --policy random", "no parameters"),
        ("watch --policy random --agent 1", "agent must be"),
        ("watch --policy random --origin 1,2", "both an origin and a cell size"),
        ("watch --policy random --out own.py", ".gif"),
        ("reproduce mfb", "Did you mean 'mbf'"),
        ("leaderboard --policy nominl", "Did you mean 'nominal'"),
    ],
)
def test_invalid_option_prints_one_line_and_writes_nothing(command, message):
    output = run_bench(*command.split(), status=1)
    assert message in output and len(output.splitlines()) == 1
    assert {path.name for path in Path().iterdir()} <= {"own.py", "__pycache__"}


def test_set_parses_python_and_toml_literals():
    assignments = [
        "a=12,20",
        "b=inf",
        "c=true",
        "d=maps/x.csv",
        "e.f=[1, 2]",
        "e.g={h=1}",
        "i=None",
    ]
    assert parse_assignments(assignments) == {
        "a": (12, 20),
        "b": math.inf,
        "c": True,
        "d": "maps/x.csv",
        "e": {"f": [1, 2], "g": {"h": 1}},
        "i": None,
    }
    with pytest.raises(ValueError, match="twice"):
        parse_assignments(["a=1", "a.b=2"])


def test_policy_name_is_escaped_in_outputs():
    name = "=1+$^$[red]\x1b"

    result = dataclasses.replace(baselines.evaluate("random", episodes=2), policy=name)
    report.write_csv(Path("results.csv"), [result])
    assert read_csv("results.csv")[0]["policy"] == "'=1+$^$[red]\\x1b"
    plots.plot_progress([result], Path("results.png"))
    assert not set("<|\n") & set(
        format_markdown_table(["a"], [["<b>|\n"]]).splitlines()[2].strip("| ")
    )
