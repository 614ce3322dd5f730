"""A spatial memory: raw readings are written into a map by learned weights, and read as windows.

The idea is that of Parisotto and Salakhutdinov, "Neural Map". Here a write is linear: a cell's
value is a weighted sum of its decaying *traces* of hits, misses and visits. So the traces are
stored, and the weights are applied when a window is read. That gives the same map, and exact
gradients for the weights without backpropagation through time.

- A cell's traces are its counts of "seen" and of "missed" readings, each decaying by 0.93 and by
  0.99 per step, and a mark of the last visit that decays by 0.99. The rates are fixed. A visit
  erases the "seen" counts. The traces take 20 bytes per cell and vehicle.
- The map has three values per cell: the tanh of learned weighted sums of its traces and its
  terrain.
- The fine window has 9×9 cells, from five rows ahead of the vehicle to three behind, heading up.
- The coarse window has 7×7 blocks of 3×3 cells, and its own weights. A block has the maximum of its
  cells' "seen" counts, and the mean of the other traces.
- The status is the last move, the time left, and whether the vehicle has just found a target.

It uses the observation, the sensor's footprint and the settings `shape`, `blocked`, `no_fly` and
`n_agents`. It is not told the sensor's error rates or the targets' motion. In a team, each agent
writes the readings that reach it into its own map. A trained agent runs on any grid.

It trains with PPO or A2C, with or without a teacher. It needs one grid and one footprint for all
worlds and vehicles, one vehicle per agent, and no wrapper that changes the spaces. The missions and
the relay do not support it. Where these conditions fail, the preset trains the layers alone, and
`spatial_memory=true` is refused with the reason.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from baselines.families.family import get_family
from baselines.planner import Problem
from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.checks import whole
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world import raw
from search_envs.world.view import MIRRORED_MOVES

FAST_HITS, SLOW_HITS, FAST_MISSES, SLOW_MISSES, VISITS, TERRAIN = range(6)
"""The inputs of a window's cell. TERRAIN is 1 if flyable, −1 if no-fly, else 0. The rest decay."""
TRACE_COUNT, INPUT_COUNT = TERRAIN, TERRAIN + 1
DECAY_RATES = (0.93, 0.99, 0.93, 0.99, 0.99)
"""The factor by which each trace is multiplied in a step."""
FINE_SIDE, COARSE_SIDE, BLOCK_SIDE = 9, 7, 3
"""The fine window's side in cells, the coarse one's in blocks, and a block's in cells."""
FINE_ROWS_AHEAD = 5
"""The number of rows of the fine window that lie ahead of the vehicle."""
WINDOW_SIDES = {"fine": FINE_SIDE, "coarse": COARSE_SIDE}
STATUS_SIZE: int = raw.TIME_LEFT.stop + 1
"""The last move, the time left, and whether the vehicle has just found a target."""

_RECORDS_START, _READINGS_START = raw.TIME_LEFT.stop, raw.FOUND.stop
_FRESHNESS, _POSITION, _HEADING = raw.FRESHNESS.start, raw.PLACE.start, raw.FACING.start
_FOUND = raw.FOUND.start
_GEOMETRY_SETTINGS = ("shape", "blocked", "no_fly", "n_agents")


@dataclass(frozen=True)
class SpatialMemorySpec:
    """The stored description of a spatial memory.

    Attributes:
        channels: The number of learned values in each cell of the map.
        kind: Identifies this class in `agent.json`.
    """

    channels: int = 3
    kind: Literal["spatial memory"] = "spatial memory"

    def __post_init__(self) -> None:
        whole(1, 64)("channels", self.channels)

    @property
    def feature_count(self) -> int:
        """The length of the output: the fine window, the coarse window, then the status."""
        return self.channels * sum(side**2 for side in WINDOW_SIDES.values()) + STATUS_SIZE

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each window's weights and biases, by name."""
        shapes = {"weight": (self.channels, INPUT_COUNT), "bias": (self.channels,)}
        return {f"{name}_{part}": shapes[part] for name in WINDOW_SIDES for part in shapes}

    def compute_mirror(self) -> tuple[Array, Array, list[int]]:
        """Return the left-right symmetry of the output, in the form of `Flight.get_mirror`."""
        order, start = np.arange(self.feature_count), 0
        for side in WINDOW_SIDES.values():
            window = order[start : start + self.channels * side**2].reshape(side, side, -1)
            window[...] = window[:, ::-1].copy()
            start += window.size
        order[start : start + len(MIRRORED_MOVES)] = np.add(start, MIRRORED_MOVES)
        return order, np.ones(len(order), np.float32), MIRRORED_MOVES


def find_incompatibility(env_id: str, settings: Any, other_settings: Any = None) -> str | None:
    """Return why a spatial memory cannot serve an env, or None if it can.

    Args:
        env_id: A registered id.
        settings: The env's settings.
        other_settings: Those of another world in the same batch, if any.
    """
    expected = get_family(env_id).raw_observation
    if expected is None:
        return f"{env_id} has no raw readings of a fixed sensor footprint"
    if settings.observation not in (expected, *["full"] * (expected == "view")):
        return f'it needs observation="{expected}", not "{settings.observation}"'
    other_settings = other_settings or settings
    sensors = (*settings.sensors, *other_settings.sensors)
    if len({(sensor.footprint, len(sensor.detection)) for sensor in sensors}) > 1:
        return "the sensors' footprints differ, and an observation does not identify its sensor"
    if names := sorted({*settings.list_differences(other_settings)} & {*_GEOMETRY_SETTINGS}):
        return f"the worlds differ in {', '.join(names)}"
    return None


class TraceMap:
    """Records raw observations in traces, and reads the windows around each vehicle.

    Args:
        settings: The public settings of an env for which `find_incompatibility` returns None.

    Attributes:
        trace_shape: The shape of one vehicle's traces, (rows, columns, TRACE_COUNT).
        trace_dtype: Their dtype.
        trace_bytes: Their size.
        window_space: The space of what `advance_traces` returns for one vehicle.
    """

    trace_dtype = np.float32

    def __init__(self, settings: Any) -> None:
        self.trace_shape = (*settings.shape, TRACE_COUNT)
        self.trace_bytes = 4 * math.prod(self.trace_shape)
        shapes = {name: (side**2, INPUT_COUNT) for name, side in WINDOW_SIDES.items()}
        boxes: dict[str, spaces.Space[Any]] = {
            name: spaces.Box(-np.inf, np.inf, shape)
            for name, shape in (shapes | {"status": (STATUS_SIZE,)}).items()
        }
        self.window_space = spaces.Dict(boxes)
        self._offsets = np.ascontiguousarray(settings.sensors[0].compute_taps_by_heading()[..., :2])
        self._vehicle_count = settings.n_agents
        self._terrain = np.float32(2) * settings.flyable_cells - settings.open_cells
        self._row_decay = np.tile(np.array(DECAY_RATES, np.float32), settings.shape[1])

    def advance_traces(self, observations: Array, traces: Array) -> dict[str, Array]:
        """Decay the traces by one step, add the observations, and read the windows.

        Args:
            observations: Shape (n, size). Each begins with a raw observation.
            traces: float32 (n, *trace_shape), 0 at the start of an episode. Updated in place.

        Returns:
            A float32 batch of `window_space`. A window's cells go from far left to near right.

        Raises:
            ValueError: If an array has another shape.
        """
        size = raw.compute_raw_size(self._vehicle_count, self._offsets.shape[1])
        if observations.shape[1] < size or traces.shape != (len(observations), *self.trace_shape):
            raise ValueError(
                f"the observations and traces have shapes {observations.shape} and {traces.shape}; "
                f"expected (n, {size} or more) and n of {self.trace_shape}"
            )
        windows = {
            name: np.zeros((len(traces), *(space.shape or ())), np.float32)
            for name, space in self.window_space.items()
        }
        _advance_batch(
            np.ascontiguousarray(observations, np.float32),
            self._vehicle_count,
            self._offsets,
            self._terrain,
            self._row_decay,
            traces,
            (windows["fine"], windows["coarse"], windows["status"]),
        )
        return windows


class SpatialMemory:
    """The forward pass in NumPy. `train.extractors.SpatialMemoryExtractor` is its torch twin.

    Args:
        spec: The stored description.
        problem: The env.
        weights: The arrays of `SpatialMemorySpec.get_weight_shapes`.

    Attributes:
        feature_count: The length of the output.
        trace_map: Updates and reads the traces.

    Raises:
        ValueError: If a spatial memory cannot serve the env.
    """

    def __init__(
        self, spec: SpatialMemorySpec, problem: Problem, weights: Mapping[str, Array]
    ) -> None:
        self.feature_count = spec.feature_count
        self._problem = problem
        self.require_compatible_settings(problem.settings)
        self.trace_map = TraceMap(problem.settings)
        self._weights = {name: array.T.astype(np.float64) for name, array in weights.items()}

    def require_compatible_settings(self, settings: Any) -> None:
        """Raise `ValueError` unless a world with `settings` has this memory's grid and sensor."""
        if reason := find_incompatibility(self._problem.env_id, self._problem.settings, settings):
            raise ValueError(f"this agent's spatial memory does not fit: {reason}")

    def extract_features(self, views: Array, traces: Array) -> Array:
        """Return float64 features (n, feature_count) of `views` (n, size), and update `traces`."""
        windows = self.trace_map.advance_traces(views, traces)
        features = [
            np.tanh(windows[name] @ self._weights[f"{name}_weight"] + self._weights[f"{name}_bias"])
            for name in WINDOW_SIDES
        ]
        return np.hstack([*(part.reshape(len(views), -1) for part in features), windows["status"]])


@inlined
def _decode_pose(record: Array, rows: int, columns: int) -> tuple[int, int, int]:
    """Return the row, column and heading in a vehicle's `record`, in range for any values."""
    heading = 0
    for candidate in range(1, 4):
        if record[_HEADING + candidate] > record[_HEADING + heading]:
            heading = candidate
    row, column = int(record[_POSITION] * rows), int(record[_POSITION + 1] * columns)
    return min(max(row, 0), rows - 1), min(max(column, 0), columns - 1), heading


@inlined
def _write_record(record: Array, offsets: Array, traces: Array) -> None:
    """Add one vehicle's readings and visit to `traces`. A visit erases the cell's hits."""
    rows, columns = traces.shape[:2]
    row, column, heading = _decode_pose(record, rows, columns)
    traces[row, column, FAST_HITS] = traces[row, column, SLOW_HITS] = 0
    traces[row, column, VISITS] = 1
    for tap in range(offsets.shape[1]):
        tap_row, tap_column = row + offsets[heading, tap, 0], column + offsets[heading, tap, 1]
        reading = record[_READINGS_START + tap]
        if reading > -0.5 and 0 <= tap_row < rows and 0 <= tap_column < columns:
            fast_trace = FAST_HITS if reading > 0.5 else FAST_MISSES
            traces[tap_row, tap_column, fast_trace] += np.float32(1)
            traces[tap_row, tap_column, fast_trace + 1] += np.float32(1)


@inlined
def _read_window(
    traces: Array,
    terrain: Array,
    pose: tuple[int, int, int],
    side: int,
    rows_ahead: int,
    block_side: int,
    window: Array,
) -> None:
    """Pool square blocks of cells into `window`: the maximum of the hits, and the other means."""
    rows, columns = terrain.shape
    row_step, column_step = STEP_OFFSETS[pose[2], 0], STEP_OFFSETS[pose[2], 1]
    reach, scale = block_side // 2, np.float32(1 / block_side**2)
    for window_row in range(side):
        for window_column in range(side):
            ahead = (rows_ahead - window_row) * block_side
            right = (window_column - side // 2) * block_side
            center_row = pose[0] + ahead * row_step + right * column_step
            center_column = pose[1] + ahead * column_step - right * row_step
            fast_hits = slow_hits = fast_misses = slow_misses = visits = ground = np.float32(0)
            for row_offset in range(-reach, reach + 1):
                for column_offset in range(-reach, reach + 1):
                    # Unsigned, so that a negative coordinate fails the upper bound.
                    row = np.uint64(center_row + row_offset)
                    column = np.uint64(center_column + column_offset)
                    if row < np.uint64(rows) and column < np.uint64(columns):
                        fast_hits = max(fast_hits, traces[row, column, FAST_HITS])
                        slow_hits = max(slow_hits, traces[row, column, SLOW_HITS])
                        fast_misses += traces[row, column, FAST_MISSES]
                        slow_misses += traces[row, column, SLOW_MISSES]
                        visits += traces[row, column, VISITS]
                        ground += terrain[row, column]
            cell = window[window_row * side + window_column]
            cell[FAST_HITS], cell[SLOW_HITS] = fast_hits, slow_hits
            cell[FAST_MISSES], cell[SLOW_MISSES] = fast_misses * scale, slow_misses * scale
            cell[VISITS], cell[TERRAIN] = visits * scale, ground * scale


@kernel
def _advance_batch(
    observations: Array,
    vehicle_count: int,
    offsets: Array,
    terrain: Array,
    row_decay: Array,
    traces: Array,
    outputs: tuple[Array, Array, Array],
) -> None:
    (rows, columns), (fine, coarse, status) = terrain.shape, outputs
    record_size = _READINGS_START + offsets.shape[1]
    for index in range(len(observations)):
        vehicle_traces, observation = traces[index], observations[index]
        trace_rows = vehicle_traces.reshape(rows, len(row_decay))
        for row in range(rows):
            trace_row = trace_rows[row]
            for entry in range(len(row_decay)):
                trace_row[entry] *= row_decay[entry]
        for slot in range(vehicle_count):
            record = observation[_RECORDS_START + slot * record_size :]
            if slot == 0 or record[_FRESHNESS] > 0.75:  # 1 if the message arrived, else up to 1/2
                _write_record(record, offsets, vehicle_traces)
        pose = _decode_pose(observation[_RECORDS_START:], rows, columns)
        _read_window(vehicle_traces, terrain, pose, FINE_SIDE, FINE_ROWS_AHEAD, 1, fine[index])
        _read_window(
            vehicle_traces, terrain, pose, COARSE_SIDE, COARSE_SIDE // 2, BLOCK_SIDE, coarse[index]
        )
        for entry in range(_RECORDS_START):
            status[index, entry] = observation[entry]
        status[index, _RECORDS_START] = observation[_RECORDS_START + _FOUND]
