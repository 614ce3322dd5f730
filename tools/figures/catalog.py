"""How each picture in `docs/images` is drawn."""

import contextlib
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer
from PIL import Image

import baselines
from baselines import cli
from baselines.benchmark import plots
from baselines.field import cli as field_cli
from baselines.rollout import Rollout
from search_envs.render.frame import draw
from search_envs.render.tiles import tile_frames
from tools.figures import levels, relay

IMAGE_DIRECTORY = Path(__file__).resolve().parents[2] / "docs" / "images"
SCREENSHOTS = ("play.png",)
"""The pictures that are captured from a window instead."""


def _write_steps(
    env_id: str,
    steps: list[int],
    path: Path,
    *,
    agent: int = 0,
    **settings: Any,
) -> None:
    """Write the frames after each of `steps` side by side, for `bayes` in benchmark episode 0."""
    rollout = Rollout.of("bayes", env_id, range(1), seed=0, **settings)
    frames = []
    for step in range(max(steps) + 1):
        if step:
            rollout.step()
        if step in steps:
            frames.append(draw(rollout.task.scene(0, agent)))
    Image.fromarray(tile_frames(frames)).save(path, optimize=True)


def _copy_command_output(app: typer.Typer, arguments: str, output_name: str, path: Path) -> None:
    """Run `app` in a temporary directory, and copy its file `output_name` to `path`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if exit_code := app(shlex.split(arguments), standalone_mode=False):
            raise SystemExit(exit_code)
        shutil.copyfile(output_name, path)


def _write_animation(options: str, path: Path) -> None:
    _copy_command_output(cli.app, f"watch {options}", "episode.gif", path)


def _write_study(name: str, path: Path) -> None:
    _copy_command_output(cli.app, f"reproduce {name} --out study", f"study/{name}.png", path)


def _write_valley(path: Path) -> None:
    """Write the animation of the scenario that the first example in own-grid.md creates."""
    page = (IMAGE_DIRECTORY.parent / "own-grid.md").read_text("utf-8")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
        scenario = shlex.quote(str(Path("valley.toml").resolve()))
        _write_animation(f"--scenario {scenario} --policy lawnmower --policy bayes", path)


def _write_seeds(path: Path) -> None:
    env_id = "SearchAllocation-v0"
    runs = [baselines.evaluate(f"ppo(index={index})", env_id) for index in range(3)]
    planners = [baselines.evaluate(name, env_id) for name in ("bayes", "mbf", "nominal")]
    plots.plot_seeds([baselines.Result.of_seeds("ppo", runs), *planners], path)


WRITERS: dict[str, Callable[[Path], None]] = {
    "solo.png": partial(_write_steps, "UncertainSearch-v0", [17]),
    "team.png": partial(_write_steps, "UncertainSearchTeam-v0", [30]),
    "team-hard.png": partial(_write_steps, "UncertainSearchTeamHard-v0", [22]),
    "central.png": partial(_write_steps, "UncertainSearchCentral-v0", [30]),
    "frame.png": partial(_write_steps, "UncertainSearchTeam-v0", [30], scenario="town"),
    "mission.png": partial(_write_steps, "SearchMissionTeam-v0", [66]),
    "memory.png": partial(_write_steps, "UncertainSearchMemory-v0", [70]),
    "relay.png": partial(_write_steps, "UncertainSearchRelay-v0", [44], agent=2),
    "allocation.png": partial(_write_steps, "SearchAllocation-v0", [10]),
    "active-search.png": partial(_write_steps, "ActiveSearch-v0", [12]),
    "active-search-camera.png": partial(_write_steps, "ActiveSearchCamera-v0", [11]),
    "active-search-team.png": partial(_write_steps, "ActiveSearchTeam-v0", [18], sensor="camera"),
    **{
        f"scenario-{name}.png": partial(_write_steps, "UncertainSearch-v0", [0, 48], scenario=name)
        for name in ("maritime", "walker", "town")
    },
    "demo.gif": partial(_write_animation, "--policy ppo --policy nominal"),
    "mission.gif": partial(_write_animation, "--env SearchMissionTeam-v0"),
    "own-map.gif": _write_valley,
    "levels.png": lambda path: levels.draw_test_sets().save(path, optimize=True),
    "relay-agent.png": lambda path: plots.save_figure(relay.draw_comparison(), path),
    "seeds.png": _write_seeds,
    "benchmark.png": partial(_copy_command_output, cli.app, "run --out run", "run/results.png"),
    "briefing.png": partial(
        _copy_command_output, field_cli.app, "--scenario island", "sortie/briefing.png"
    ),
    **{
        f"study-{name}.png": partial(_write_study, name)
        for name in ("mbf", "forecast", "horizon", "motion", "teams", "recovery")
    },
}
"""The function that writes each picture to an absolute path, by file name."""
