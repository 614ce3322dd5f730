"""`search-bench watch`: renders one episode of several policies, and writes their routes."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from baselines.cli import common
from baselines.policies.spec import parse_value

if TYPE_CHECKING:
    from baselines.benchmark.replay import Replay

_ANIMATION_SUFFIXES = (".gif", ".mp4")
_FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
_PNG_SCALE = 3


def watch_episode(
    env: common.Env = common.DEFAULT_ENV,
    policies: common.Policies = None,
    episode: Annotated[int, typer.Option(help="Which of the benchmark's episodes.")] = 0,
    seed: Annotated[int, typer.Option(help="The benchmark seed.")] = 0,
    agent: Annotated[int, typer.Option(help="Whose belief to show, in a team.")] = 0,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    wrappers: common.Wrappers = None,
    networks: common.Networks = None,
    tuned: common.Tuned = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="An animation (.gif, .mp4) or a figure of one step (.pdf, .svg, .png). "
            "By default episode.gif, or episode.pdf with --step."
        ),
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(help="The step that a figure shows. 0 is the reset; by default the last."),
    ] = None,
    window: Annotated[
        bool, typer.Option("--window", help="Open a window, and write nothing.")
    ] = False,
    fps: Annotated[float, typer.Option(help="Frames a second.")] = 8,
    origin: Annotated[
        str | None,
        typer.Option(metavar="X,Y", help="Map coordinates of the grid's north-west corner."),
    ] = None,
    cell_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="A cell's side in map units, or WIDTH,HEIGHT."),
    ] = None,
) -> None:
    """Show up to nine policies (by default bayes) side by side on one episode.

    Beside an animation goes a CSV file per policy, with each step's pose, action and reward, and a
    mission's altitude and charge. An MP4 has every step, and needs the "video" extra. A GIF skips
    steps evenly if there are more than 256. PDF and SVG figures are vector graphics.

    Frames are streamed to the file, and never all held in memory. A route file is that of one
    simulated episode, and ends with its last find. For a route to fly, use search-plan.
    """
    from baselines import routes
    from baselines.storage import output_paths as outputs
    from search_envs.render.gif import validate_fps

    validate_fps("fps", fps)
    georeference = [None if text is None else parse_value(text) for text in (origin, cell_size)]
    routes.validate_georeference(*georeference)
    if window and (out or origin or step is not None):
        raise ValueError(
            "--window writes nothing, so it takes no --out, --step, --origin or --cell-size"
        )
    default_path = Path("episode.gif" if step is None else "episode.pdf")
    suffix = _validate_output_suffix(out or default_path, step, origin)
    write_animation = _load_animation_writer(suffix)

    from baselines.benchmark.replay import Replay, validate_policy_count
    from baselines.cli.policies import parse_policy_options

    options = common.EnvOptions.from_arguments(env, assignments, scenario, wrappers, networks)
    choices = parse_policy_options(policies, options, tuned)
    validate_policy_count(len(choices))
    policy_assignments = {choice.label: choice.make_assignment(options) for choice in choices}
    replay = Replay(policy_assignments, episode, seed, agent)
    if window:
        _show_in_window(replay, fps)
        return
    titles = list(policy_assignments) if write_animation else []

    def list_output_files(path: Path) -> list[Path]:
        return [path, *_get_route_paths(path, titles).values()]

    with outputs.reserve_output_path(out, default_path, list_output_files) as path:
        route_files = _get_route_paths(path, titles)
        with common.show_progress("drawing", None):
            if write_animation:
                write_animation(path, replay, fps)
            else:
                _write_figure(path, replay, step)
        common.print_message(f"Wrote {path}")
        _write_route_files(route_files, replay, georeference, episode)


def _validate_output_suffix(path: Path, step: int | None, origin: str | None) -> str:
    """Return the lowercase suffix of `path`, if it is known and allows `step` and `origin`."""
    suffix, figures = path.suffix.lower(), ", ".join(_FIGURE_SUFFIXES)
    if suffix not in _ANIMATION_SUFFIXES + _FIGURE_SUFFIXES:
        raise ValueError(
            f"--out must name an animation ({', '.join(_ANIMATION_SUFFIXES)}) or a figure "
            f"({figures}), not {path}"
        )
    if suffix in _ANIMATION_SUFFIXES and step is not None:
        raise ValueError(f"--step {step} draws one step: --out must be {figures}, not {path}")
    if suffix in _FIGURE_SUFFIXES and origin:
        raise ValueError(
            f"--origin and --cell-size apply to route files, which a figure such as {path} lacks"
        )
    return suffix


def _load_animation_writer(suffix: str) -> Callable[[Path, Replay, float], None] | None:
    """Return the function of (path, replay, fps) for `suffix`; None if that is a figure's."""
    if suffix == ".gif":
        from baselines.benchmark.replay import MAX_GIF_FRAMES
        from search_envs.render.gif import write_gif

        return lambda path, replay, fps: write_gif(path, replay.render_frames(MAX_GIF_FRAMES), fps)
    if suffix == ".mp4":
        try:
            from search_envs.render.video import write_mp4
        except ModuleNotFoundError as error:  # The message names the missing extra.
            raise ValueError(str(error)) from error
        return lambda path, replay, fps: write_mp4(path, replay.render_frames(), fps)
    return None


def _write_figure(path: Path, replay: Replay, step: int | None) -> None:
    replay.advance_to_step(step)
    policies = replay.policies.values()
    if path.suffix.lower() == ".png":
        from PIL import Image

        from search_envs.render.frame import draw
        from search_envs.render.tiles import tile_frames
        from search_envs.utils.files import open_atomic_path

        frames = [draw(policy.scene, policy.label, _PNG_SCALE) for policy in policies]
        with open_atomic_path(path) as temporary_path:
            Image.fromarray(tile_frames(frames)).save(temporary_path, "PNG")
    else:
        from search_envs.render.vector import write_figure

        write_figure(
            path, [policy.scene for policy in policies], [policy.label for policy in policies]
        )


def _write_route_files(
    files: dict[str, Path], replay: Replay, georeference: list[Any], episode: int
) -> None:
    """Write the route of each policy of `replay` that has an entry in `files`."""
    from baselines.routes import write_routes

    has_positions = False
    for title, file in files.items():
        policy = replay.policies[title]
        poses, details = policy.get_route()
        has_positions |= bool((poses[..., 0] >= 0).any())
        write_routes(file, poses, *georeference, episode=episode, details=details)
        common.print_message(
            f"Wrote {file}: the steps of simulated episode {episode}, which ended after "
            f"{len(poses) - 1} of {policy.rollout.task.max_steps} steps."
        )
    if georeference[0] is not None:
        common.print_message(
            "These routes react to simulated readings. To plan a real flight: search-plan."
            if has_positions
            else "The x and y columns are empty: nothing flies in this env."
        )


def _show_in_window(replay: Replay, fps: float) -> None:
    from search_envs.render.window import Window

    with contextlib.closing(Window(fps)) as window:
        for frame in replay.render_frames():
            window.show(frame)
            if window.closed:
                return


def _get_route_paths(animation: Path, titles: list[str]) -> dict[str, Path]:
    """Return a CSV path beside `animation` for each title. All are numbered if two names collide.

    If an animation in another format has the same stem, the names also include the format.
    """
    names = ["-".join(re.findall(r"\w+", Path(title).name))[:60].lower() for title in titles]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    stem, suffix = animation.stem, animation.suffix.lower()
    if any(animation.with_suffix(other).exists() for other in {*_ANIMATION_SUFFIXES} - {suffix}):
        stem += f"-{suffix[1:]}"
    files = [animation.with_name(f"{stem}-{name}.csv") for name in names]
    return dict(zip(titles, files, strict=True))
