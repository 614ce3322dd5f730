"""Conversion of settings in real units to cells and steps.

`sweep_width` (metres) and `speed` (m/s) select real units. A cell is one sweep width wide, because
a UAV finds a target by entering its cell. A step is the time to cross a cell, and north is up. The
other settings convert as follows:

- `prior_map`, with `crs`, `bounds`, `spread` and `clues`, is any prior of a real search except a
  drift simulation. It gives `prior_map` and `shape`, and is normalised to a total of 1, since an
  env's targets are always on its grid. Of a drifting `next-prior.tif`, only the image is used.
- `area`, as shapes, selects the part of the map that is kept.
- `launch`, a position, gives `starts`, and `drones` gives `n_agents`.
- `endurance`, 1,800 s by default, gives `battery` on a mission and `horizon` elsewhere.
- `duration`, in seconds, gives `horizon`. On a mission its default is 2.5 × `endurance`.
- `pod`, a number or a raster, gives a mission's `visibility`. Unless `sensor` is given, it is the
  detection probability at the lowest altitude.
- `no_fly` and `blocked`, as shapes or as rasters that are nonzero where closed, mark every cell
  that they touch except that of the launch.
- `target_speed`, in m/s and 0 by default, gives `stay_weight`.
- `current`, (east, north) in m/s, gives `drift`.

Any other map may be a GeoTIFF or an ESRI grid, and is averaged over each cell. Other settings, such
as `sensor` and `radio_range`, still count cells. Results and run directories store the converted
settings.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from search_envs.config.checks import is_sequence, make_tuple_validator, number
from search_envs.config.settings import Settings, get_settable_fields
from search_envs.geo import features
from search_envs.geo.clues import apply_clues, read_clues
from search_envs.geo.frame import Frame, Window, compute_bounding_box, validate_position
from search_envs.geo.maps import read_layer, read_prior, read_probabilities, require_within_reach
from search_envs.geo.raster import DRIVERS, Raster
from search_envs.geo.shapes import rasterize_area, read_area, read_zones, require_launch_outside
from search_envs.grid_files.arrays import MAX_SIDE
from search_envs.grid_files.local_files import is_position
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

DEFAULT_ENDURANCE = 1800.0
"""In seconds."""
DEFAULT_BATTERY_COUNT = 2.5
"""`horizon` divided by `battery`, for an env with a battery and no `duration`."""

validate_sweep_width = number(0.5, 20_000)
validate_speed = number(0.1, 400)
validate_seconds = number(1, 7 * 86_400)

_validate_current = make_tuple_validator(east=number(-400, 400), north=number(-400, 400))
_MASK_NAMES = ("no_fly", "blocked")
_SUBCELLS_PER_SIDE = 4  # The resolution at which `area` clips a cell's weight.


def convert_real_units(
    values: Mapping[str, Any], settings_class: type[Settings], env_id: str
) -> dict[str, Any]:
    """Replace the settings in metres, seconds and degrees by their equivalents on a grid.

    Args:
        values: Values by name, including `prior_map`, `sweep_width` and `speed`.
        settings_class: The env's settings class. If it has `visibility`, the first detection rate
            of its `default_sensors[0]` must be that of the pass that `pod` describes.
        env_id: The env id, for error messages.

    Returns:
        Values for `settings_class.parse`, in which georeferenced files have become arrays.

    Raises:
        ValueError: If a value is invalid, has no equivalent in this env, or conflicts with its
            equivalent, or if a file cannot be read.
    """
    settings, setting_names = dict(values), get_settable_fields(settings_class)

    def set_equivalent(name: str, value: Any, source: str) -> None:
        if name not in setting_names:
            raise ValueError(f"{source} does nothing on {env_id}, which has no {name}")
        if settings.get(name) is not None:
            raise ValueError(f"{source} sets {name}, so the two are mutually exclusive")
        settings[name] = value

    side = validate_sweep_width("sweep_width", settings.pop("sweep_width"))
    speed = validate_speed("speed", settings.pop("speed"))
    if settings.get("shape") is not None:
        raise ValueError("sweep_width sets shape, so the two are mutually exclusive")
    is_located = is_sequence(settings.get("launch")) or is_position(settings.get("launch"))
    launch = settings.pop("launch") if is_located else None
    grid = _GeoreferencedGrid(settings, side, launch)
    pod = settings.pop("pod", None)
    settings |= grid.read_maps(settings)
    if isinstance(settings.get("truth"), Mapping):
        settings["truth"] = dict(settings["truth"]) | grid.read_maps(settings["truth"])
    settings["prior_map"] = grid.prior
    if launch is not None:
        set_equivalent("starts", [grid.launch_cell], "launch")
    if pod is not None:
        set_equivalent("visibility", grid.read_pod(pod), "pod")
        # Scale the first rate to 1, so that the lowest pass detects with probability `pod`.
        for sensor in getattr(settings_class, "default_sensors", ())[:1]:
            rates = np.divide(sensor.detection, sensor.detection[0]).tolist()
            settings.setdefault("sensor", {"detection": rates})
    drones = settings.pop("drones", None)
    if drones is not None and (drones != 1 or "n_agents" in setting_names):
        set_equivalent("n_agents", drones, "drones")

    def to_steps(name: str, seconds: Any) -> int:
        return max(1, math.floor(validate_seconds(name, seconds) * speed / side + 1e-9))

    endurance_name = "battery" if "battery" in setting_names else "horizon"
    for source, name in (("endurance", endurance_name), ("duration", "horizon")):
        if (seconds := settings.pop(source, None)) is not None:
            set_equivalent(name, to_steps(source, seconds), source)
    if endurance_name in setting_names:
        settings.setdefault(endurance_name, to_steps("endurance", DEFAULT_ENDURANCE))
    if endurance_name == "battery" and isinstance(settings["battery"], int):
        settings.setdefault("horizon", round(DEFAULT_BATTERY_COUNT * settings["battery"]))

    if (current := settings.pop("current", None)) is not None:
        east, north = _validate_current("current", current)
        set_equivalent("drift", (-north / speed, east / speed), "current")
    if (target_speed := settings.pop("target_speed", None)) is not None:
        # A target leaves its cell with probability 4 / (stay_weight + 4) per step.
        probability = number(0, 0.99 * speed)("target_speed", target_speed) / speed
        stay_weight = 4 / probability - 4 if probability else math.inf
        set_equivalent("stay_weight", stay_weight, "target_speed")
    if settings.get("motion_weights") is None:
        settings.setdefault("stay_weight", math.inf)
    return settings


class _GeoreferencedGrid:
    """An env's grid, laid over its prior. The maps that it returns have row 0 in the north.

    Args:
        settings: Values by name. `prior_map`, `crs`, `bounds`, `spread`, `clues` and `area` are
            removed from it.
        side: A cell's side in metres.
        launch: (latitude, longitude), or None.

    Attributes:
        frame: Its origin is the launch, or else the centre of the prior.
        window: The cells in `frame`.
        prior: The float64 probability of each cell.
    """

    def __init__(self, settings: dict[str, Any], side: float, launch: Any) -> None:
        self._options = {name: settings.pop(name, None) for name in ("crs", "bounds", "spread")}
        self._has_launch, source = launch is not None, settings.pop("prior_map")
        if launch is None and str(source).lower().endswith(features.SUFFIXES):
            raise ValueError("a prior_map of shapes needs a launch: (latitude, longitude)")
        self.frame = Frame(*(validate_position("launch", launch) if self._has_launch else (0, 0)))
        raster = self._read_static_prior("prior_map", source, side)
        if self._has_launch:
            require_within_reach(MAX_SIDE / 2 * side, self.frame, raster)
        else:
            centre = raster.to_plane(self.frame, np.array(raster.values.shape[::-1]) / 2)
            self.frame = Frame(*self.frame.to_degrees(centre).tolist())
        clues = read_clues(settings.pop("clues", None), self.frame)
        raster = apply_clues(raster, clues, self.frame)
        box = raster.compute_bounding_box(self.frame)
        self._area = read_area("area", settings.pop("area", None), self.frame)
        if self._area is not None:
            box = np.clip(box, *np.reshape(self._area.bounds, (2, 2)))
        if self._has_launch:
            self.window = Window.from_box(compute_bounding_box(np.vstack([box, [0, 0]])), side)
        else:
            columns, rows = np.ceil(np.ptp(box, axis=0) / side - 0.05).clip(1).astype(int).tolist()
            west, south = (box.mean(axis=0) - np.array([columns, rows]) * side / 2).tolist()
            self.window = Window(west, south, side, rows, columns)
        if max(self.window.shape) > MAX_SIDE:
            raise ValueError(
                f"with a sweep_width of {side:g} m, prior_map has {max(self.window.shape):,} cells "
                f"on a side, past the limit of {MAX_SIDE:,}: give an area"
            )
        self.prior = self._resample_prior(raster)

    @property
    def launch_cell(self) -> tuple[int, int]:
        """The (row, column) of the frame's origin."""
        row, column = self.window.find_cells(np.zeros(2)).tolist()
        return self.window.rows - 1 - row, column

    def read_maps(self, settings: Mapping[str, Any]) -> dict[str, Array]:
        """Return a map on the grid for each of `settings` that names georeferenced files."""
        maps = {}
        for name, value in settings.items():
            files = value if isinstance(value, list | tuple) else [value]
            if not (files and all(map(is_path, files))):
                continue
            suffixes = {"." + str(file).lower().rpartition(".")[2] for file in files}
            if name in _MASK_NAMES and suffixes <= set(features.SUFFIXES):
                maps[name] = self._rasterize_zones(name, value)
            elif name == "prior_map":
                raster = self._read_static_prior("truth: prior_map", value, self.window.side)
                maps[name] = self._resample_prior(raster)
            elif suffixes <= set(DRIVERS):
                layers = [self._read_layer(name, file) for file in files]
                maps[name] = layers[0] if is_path(value) else np.stack(layers, axis=-1)
        return maps

    def read_pod(self, pod: Any) -> Array:
        """Return each cell's probability of detection, from `pod`: a number or a raster file."""
        if is_path(pod):
            raster = read_probabilities("pod", pod, self._options["crs"])
            return raster.resample_means(self.frame, self.window)[::-1].clip(0, 1)
        return np.full(self.window.shape, number(0, 1, above=True)("pod", pod))

    def _read_static_prior(self, name: str, value: Any, side: float) -> Raster:
        raster = read_prior(name, value, self.frame, side, **self._options)
        if not isinstance(raster, Raster):
            raise ValueError(
                f"{name} is a drift simulation, but an env needs a static map: "
                "give a map and a current"
            )
        return raster

    def _resample_prior(self, raster: Raster) -> Array:
        """Return the probability in each cell, counting only the part inside `area`."""
        window = self.window
        split = _SUBCELLS_PER_SIDE if max(window.shape) <= MAX_SIDE // _SUBCELLS_PER_SIDE else 1
        subcells = Window(
            window.west, window.south, window.side / split, *(split * n for n in window.shape)
        )
        totals = raster.resample_totals(self.frame, subcells)
        if self._area is not None:
            totals *= rasterize_area(self._area, subcells)
        return totals.reshape(window.rows, split, window.columns, split).sum(axis=(1, 3))[::-1]

    def _read_layer(self, name: str, file: Any) -> Array:
        """Return a raster's mean in each cell or, for a mask, whether any part is nonzero."""
        raster = read_layer(name, file, self._options["crs"], allow_palette=name in _MASK_NAMES)
        if name in _MASK_NAMES:  # NaN != 0, so a pixel without data is closed.
            raster = raster.replace_values((raster.values != 0).astype(np.float64))
        means = raster.resample_means(self.frame, self.window)[::-1]
        return means > 0 if name in _MASK_NAMES else means

    def _rasterize_zones(self, name: str, value: Any) -> Array:
        """Return a bool mask of every cell that a zone touches, except the launch cell."""
        zones = read_zones(name, value, self.frame)
        union = shapely.union_all([zone.shape for zone in zones])
        mask = rasterize_area(union, self.window, touched=True)[::-1].copy()
        if self._has_launch:
            require_launch_outside(zones)
            mask[self.launch_cell] = False
        return mask
