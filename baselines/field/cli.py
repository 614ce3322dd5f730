"""The `search-plan` command. It imports the planners lazily, so that `--help` is fast."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from baselines.cli import common
from baselines.storage.output_paths import reserve_output_path

if TYPE_CHECKING:
    from baselines.field.plan import Plan

app = typer.Typer(add_completion=False, rich_markup_mode=None)

_MISSION_FILES = [f"mission.{suffix}" for suffix in ("plan", "waypoints", "gpx", "kml", "geojson")]
_REPORT_FILES = ["briefing.png", "pos.csv", "next-prior.tif"]
_NUMBER_PATTERN = r"\s*([-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?)\s*°?\s*([NSEW]?)\s*"


def _make_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


@app.command(no_args_is_help=True)
@common.report_errors
def search_plan(
    prior: Annotated[
        str | None,
        typer.Argument(
            help="Where the subject may be: a GeoTIFF, an ESRI grid, points in a CSV file or a "
            "workbook, shapes in GeoJSON or KML, or OpenDrift's NetCDF file.",
            show_default=False,
        ),
    ] = None,
    launch: Annotated[
        str | None,
        _make_option(
            "POSITION",
            "Where the drones take off: 55.36,11.56, degrees and minutes, UTM or MGRS.",
        ),
    ] = None,
    speed: Annotated[float | None, _make_option("M/S", "The cruise speed.")] = None,
    endurance: Annotated[
        float | None, _make_option("SECONDS", "The flight time of a full battery.")
    ] = None,
    sweep_width: Annotated[
        float | None, _make_option("METRES", "The width that one pass covers.")
    ] = None,
    pod: Annotated[
        str | None,
        _make_option(
            "P|FILE", "The probability that one pass detects, or a raster of it. Default: 0.8."
        ),
    ] = None,
    drones: Annotated[int | None, _make_option("N", "The number of drones. Default: 1.")] = None,
    sorties: Annotated[
        int | None, _make_option("N", "The number of flights of each drone. Default: 1.")
    ] = None,
    swap_time: Annotated[
        float | None, _make_option("SECONDS", "The time between two sorties. Default: 300.")
    ] = None,
    reserve: Annotated[
        float | None,
        _make_option("FRACTION", "The fraction of the endurance left on landing. Default: 0.2."),
    ] = None,
    return_to_base: Annotated[
        bool | None,
        typer.Option(help="Land at the launch (the default), or where the route ends."),
    ] = None,
    elevation: Annotated[
        str | None,
        _make_option(
            "FILE|flat", "A raster of the terrain's elevation in metres. Mission files need it."
        ),
    ] = None,
    altitude: Annotated[
        str | None,
        _make_option(
            "METRES",
            "The height above the ground: of the lowest drone, or of each, as in 50,80. "
            "Default: 60.",
        ),
    ] = None,
    max_altitude: Annotated[
        float | None,
        _make_option("METRES", "The limit on the height above the ground. Default: 120."),
    ] = None,
    autopilot: Annotated[
        str | None,
        _make_option("px4|ardupilot", "The drones' firmware. By default a plan suits both."),
    ] = None,
    acceleration: Annotated[
        float | None,
        _make_option(
            "M/S2", "The acceleration; inf makes turns and climbs free. Default: the autopilot's."
        ),
    ] = None,
    no_fly: Annotated[
        list[str] | None, _make_option("FILE", "Zones that routes must avoid.")
    ] = None,
    area: Annotated[
        list[str] | None, _make_option("FILE", "Shapes outside which detections do not count.")
    ] = None,
    clues: Annotated[
        list[str] | None, _make_option("FILE", "Shapes that multiply the prior.")
    ] = None,
    start: Annotated[
        str | None, _make_option("TIME", "The time of the launch, such as 2016-02-02T15:00Z.")
    ] = None,
    last_known: Annotated[
        str | None,
        _make_option("POSITION", "The last known position: replaces PRIOR, and needs --spread."),
    ] = None,
    spread: Annotated[
        float | None, _make_option("METRES", "The standard deviation around each point.")
    ] = None,
    crs: Annotated[str | None, _make_option("EPSG:N", "The CRS of a prior that has none.")] = None,
    bounds: Annotated[
        str | None, _make_option("W,S,E,N", "The edges of a grid without coordinates.")
    ] = None,
    max_waypoints: Annotated[
        int | None, _make_option("N", "The maximum number of items in a mission. Default: 500.")
    ] = None,
    planner: Annotated[
        list[str] | None,
        _make_option(
            "NAME",
            "best (the default), spiral, expanding-square, sector, parallel-track, creeping-line "
            "or a policy. Repeat it to compare: the first is written.",
        ),
    ] = None,
    effort: Annotated[
        float | None,
        _make_option("FACTOR", "A factor on the number of optimization steps. Default: 1."),
    ] = None,
    seed: Annotated[
        int | None, _make_option("N", "The seed that determines the plan. Default: 0.")
    ] = None,
    flown: Annotated[
        list[str] | None,
        _make_option("GPX", "Score this log instead of planning, and check it against --no-fly."),
    ] = None,
    scenario: common.Scenario = None,
    out: Annotated[
        list[Path] | None,
        _make_option(
            "PATH", "A directory for all files, or one file such as sortie.plan. Repeatable."
        ),
    ] = None,
) -> None:
    """Plan a real search: a probability map in, mission files and a briefing out.

    Wind, trees, buildings, and airspace other than --no-fly are not checked.
    """
    try:
        from baselines.field.scenario_options import resolve_arguments
        from baselines.policies.spec import parse_value
        from search_envs.geo.frame import validate_position
    except ModuleNotFoundError as error:  # the geo extra is not installed
        raise ValueError(str(error)) from None
    if prior and last_known:
        raise ValueError("give PRIOR or --last-known, not both")
    altitudes = _parse_numbers("--altitude", altitude)
    options = {
        "prior": prior if last_known is None else validate_position("--last-known", last_known),
        "launch": None if launch is None else validate_position("--launch", launch),
        "speed": speed,
        "endurance": endurance,
        "sweep_width": sweep_width,
        "pod": pod and parse_value(pod),
        "drones": drones,
        "sorties": sorties,
        "swap_time": swap_time,
        "reserve": reserve,
        "return_to_base": return_to_base,
        "elevation": elevation,
        "max_altitude": max_altitude,
        "autopilot": autopilot,
        "acceleration": acceleration,
        "altitude": altitudes[0] if altitudes and len(altitudes) == 1 else altitudes,
        "no_fly": no_fly,
        "area": area,
        "clues": clues,
        "start": start,
        "spread": spread,
        "crs": crs,
        "bounds": _parse_numbers("--bounds", bounds, "EW", "NS", "EW", "NS"),
        "max_waypoints": max_waypoints,
        "planner": planner[0] if planner else None,
        "rivals": planner[1:] if planner else None,
        "effort": effort,
        "seed": seed,
        "routes": flown,
    }
    function, arguments = resolve_arguments(
        {name: value for name, value in options.items() if value is not None}, scenario
    )
    _run_and_write(function, arguments, out or [])


def _run_and_write(
    function: Callable[..., Plan], arguments: dict[str, Any], outputs: list[Path]
) -> None:
    """Reserve the files of `outputs`, call `function`, print the report, and write the files."""
    from baselines.field.export.missions import MISSING_ELEVATION_MESSAGE
    from baselines.field.plan import MISSION_SUFFIXES
    from baselines.field.report import print_report

    is_scoring = "routes" in arguments
    names = _REPORT_FILES if is_scoring else _MISSION_FILES + _REPORT_FILES
    paths: list[Path | None] = [*outputs] or [None]
    with contextlib.ExitStack() as stack:
        reservations = [_reserve_files(path, names, arguments) for path in paths]
        files = [file for reservation in reservations for file in stack.enter_context(reservation)]
        missions = [file for file in files if file.suffix.lower() in MISSION_SUFFIXES]
        if is_scoring and missions:
            raise ValueError(f"--flown writes no mission file such as {missions[0]}")
        skipped = missions if arguments.get("elevation") is None else []
        if skipped == files:
            raise ValueError(MISSING_ELEVATION_MESSAGE)
        start_time = time.process_time()
        plan = function(**arguments)
        print_report(plan, time.process_time() - start_time)
        for file in files:
            has_no_posterior = file.name == "next-prior.tif" and plan.pos > 1 - 1e-6
            if not (file in skipped or has_no_posterior):
                for written in plan.write(file):
                    common.print_message(f"Wrote {written}")
    if set(skipped) & set(outputs):  # A file that was requested by name is missing.
        raise ValueError(MISSING_ELEVATION_MESSAGE)
    if skipped:
        common.print_message(f"No mission file was written, since {MISSING_ELEVATION_MESSAGE}")


def _parse_numbers(option: str, text: str | None, *hemispheres: str) -> list[float] | None:
    """Parse comma-separated numbers, such as "18.4E,33.9S,18.5E,33.8S".

    `hemispheres` holds the letters that may follow each number. If empty, any count is valid.
    """
    if text is None:
        return None
    matches = [
        re.fullmatch(_NUMBER_PATTERN, part, re.IGNORECASE)
        for part in text.strip("()[] ").split(",")
    ]
    numbers = [(match[1], match[2].upper()) for match in matches if match]
    allowed = hemispheres or [""] * len(matches)
    if not (
        len(numbers) == len(matches) == len(allowed)
        and all(
            letter in letters and not (letter and "-" in digits)
            for (digits, letter), letters in zip(numbers, allowed, strict=True)
        )
    ):
        expected = "west,south,east,north" if hemispheres else "numbers"
        raise ValueError(f"{option} takes {expected}, not {text!r}")
    return [float(digits) * (-1 if letter in ("S", "W") else 1) for digits, letter in numbers]


@contextlib.contextmanager
def _reserve_files(
    out: Path | None, names: list[str], arguments: dict[str, Any]
) -> Iterator[list[Path]]:
    """Lock one `--out` and yield its paths: a file, or `names` in a directory. None may exist."""
    from baselines.field.inputs.arguments import validate_drone_count
    from baselines.field.plan import list_output_files
    from baselines.field.planning import validate_sortie_count

    def list_paths(path: Path) -> list[Path]:
        return [path] if path.suffix and not path.is_dir() else [path / name for name in names]

    def list_files(path: Path) -> list[Path]:
        return [file for item in list_paths(path) for file in list_output_files(item, *counts)]

    counts = (
        validate_drone_count("drones", arguments.get("drones", 1)),
        validate_sortie_count("sorties", arguments.get("sorties", 1)),
    )
    with reserve_output_path(out, Path("sortie"), list_files) as path:
        yield list_paths(path)
