"""The result of `plan_search` and `score_routes`, and the choice of file format by suffix."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from baselines.field.export import geodata, mavlink
from baselines.field.export.missions import MISSING_ELEVATION_MESSAGE, list_missions
from baselines.field.records import PlanRecord
from search_envs.config.checks import raise_invalid_value
from search_envs.geo.raster import geotiff
from search_envs.utils.files import write_atomically, write_csv

MISSION_SUFFIXES = (".plan", ".waypoints")
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_RASTER_SUFFIXES = (".tif", ".tiff")
_SUFFIXES = (*MISSION_SUFFIXES, *geodata.ENCODERS, *_FIGURE_SUFFIXES, *_RASTER_SUFFIXES, ".csv")


class Plan(PlanRecord):
    """A `PlanRecord` that can write itself to files. A notebook shows its report and briefing."""

    def write(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write missions, geodata, the briefing, the POS table or the posterior map.

        Args:
            path: The output file, whose suffix selects the format.

        Returns:
            The files written. A mission format has one for each sortie and drone, in the order of
            `flights`. For `.waypoints`, the fence files of the missions that have one follow.

        Raises:
            ValueError: If the suffix is unknown; if it is a mission's, and the routes were only
                scored or planned without `elevation`; or if it is a raster's and the POS is 1.
        """
        file = _validate_path(path)
        suffix = file.suffix.lower()
        if suffix in MISSION_SUFFIXES:
            return self._write_missions(file)
        if suffix in geodata.ENCODERS:
            write_atomically(file, geodata.ENCODERS[suffix](self))
        elif suffix in _RASTER_SUFFIXES:
            write_atomically(file, geotiff(self.compute_posterior()))
        elif suffix in _FIGURE_SUFFIXES:
            from baselines.field.briefing.page import draw_briefing  # Matplotlib is slow to import

            draw_briefing(self, file)
        else:
            write_csv(file, self._iterate_table_rows())
        return [file]

    def _repr_html_(self) -> str:
        from baselines.field.report import format_html_report  # It imports Typer.

        return format_html_report(self)

    def _write_missions(self, path: Path) -> list[Path]:
        model, frame = self.search.flight_model, self.search.frame
        if model is None:
            raise ValueError("routes that were only scored have no mission file: use plan_search")
        if not model.terrain.is_known:
            raise ValueError(MISSING_ELEVATION_MESSAGE)
        files = _list_mission_files(path, model.drone_count, self.flights[-1].sortie + 1)
        missions = dict(zip(files, list_missions(self), strict=True))
        if path.suffix.lower() == ".plan":
            contents = {
                file: mavlink.encode_qgc_plan(mission, frame) for file, mission in missions.items()
            }
        else:
            contents = {
                file: mavlink.encode_waypoints(mission) for file, mission in missions.items()
            } | {
                _get_fence_file(file): mavlink.encode_fence(mission, frame)
                for file, mission in missions.items()
                if mission.fence.shapes
            }
        for file, content in contents.items():
            write_atomically(file, content)
        return list(contents)

    def _iterate_table_rows(self) -> Iterator[list[object]]:
        """Yield the header, then the POS of each planner at each minute."""
        plans = self.rank_plans()
        # The quote stops a spreadsheet from evaluating a run directory's name as a formula.
        yield [
            "minutes",
            *("'" * (not plan.planner[:1].isalnum()) + plan.planner for plan in plans),
        ]
        for minute in range(math.ceil(self.max_minutes) + 1):
            yield [minute, *(round(plan.pos_at(60 * minute), 5) for plan in plans)]


def list_output_files(
    path: str | os.PathLike[str], drone_count: int, sortie_count: int = 1
) -> list[Path]:
    """List the files that `Plan.write` may create.

    Args:
        path: The argument of `Plan.write`.
        drone_count: The number of drones in the plan.
        sortie_count: The number of sorties.

    Returns:
        `path` itself. For missions, `<stem>-sortie-<k>-drone-<n><suffix>`, without a number that
        can only be 1; and after all `.waypoints` files, a `-fence.txt` file for each.

    Raises:
        ValueError: If the suffix is unknown.
    """
    file = _validate_path(path)
    if file.suffix.lower() not in MISSION_SUFFIXES:
        return [file]
    files = _list_mission_files(file, drone_count, sortie_count)
    return files if file.suffix.lower() == ".plan" else [*files, *map(_get_fence_file, files)]


def _validate_path(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() not in _SUFFIXES:
        raise_invalid_value("the file's suffix", f"one of {', '.join(_SUFFIXES)}", os.fspath(path))
    return file


def _list_mission_files(path: Path, drone_count: int, sortie_count: int) -> list[Path]:
    return [
        path.with_stem(
            path.stem
            + f"-sortie-{sortie + 1}" * (sortie_count > 1)
            + f"-drone-{drone + 1}" * (drone_count > 1)
        )
        for sortie in range(sortie_count)
        for drone in range(drone_count)
    ]


def _get_fence_file(mission_file: Path) -> Path:
    """Return the fence's path. Mission Planner loads `.txt`, which `*.waypoints` excludes."""
    return mission_file.with_name(f"{mission_file.stem}-fence.txt")
