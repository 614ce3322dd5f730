"""A map that an agent builds from its own views, by dead reckoning.

The view shows only 9×9 cells, and the Beta counts behind it fade as fast as the targets move. The
map keeps what those windows showed for about 100 steps. The network reads the view followed by:

| slice | size | content |
|---|---|---|
| `UNEXPLORED` | 7×7 | per 3×3 block: from −1 if searched or outside, to 1 if never sensed |
| `EVIDENCE` | 7×7 | per block, the maximum of 2√(a − b), as last seen and from 0 to 2 |
| `EDGES` | 4 | d/8 − 2, for the distance d ≤ 24 to the grid's edge, clockwise from ahead |
| `ZONES` | 2×8 | twice the square root of the view's `SURROUNDINGS` |

The blocks are centred on the vehicle, with its heading up. An edge counts as 24 cells away until a
window shows it. The map has no weights and reads no setting, so it fits any grid and team.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from gymnasium import spaces

from search_envs.compiled.compiling import inlined, kernel
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.utils.arrays import Array
from search_envs.world import view
from search_envs.world.actions import Action

BLOCK_COUNT, BLOCK_SIDE = 7, 3
UNEXPLORED, EVIDENCE, EDGES, ZONES = view.make_slices(
    unexplored=BLOCK_COUNT**2, evidence=BLOCK_COUNT**2, edges=4, zones=2 * view.DIRECTIONS
)
FEATURE_COUNT: int = ZONES.stop

MAP_SIDE = 64
"""The map wraps around, and keeps the cells within half this distance of the vehicle."""
DECAY_PERIOD, DECAY_NUMERATOR = 8, 235
"""Every 8 steps the map is multiplied by 235/256, which is about 0.99 per step."""
MAX_EDGE_DISTANCE = 24

# A vehicle's traces are 64 rows of coverage, 64 of evidence, and one that holds 16 int32: the pose
# in the frame of the launch, the step, and for each heading the edge and the adjacent cell.
_ROW, _COLUMN, _HEADING, _STEP, _EDGE, _IS_EDGE_KNOWN, _IS_FLYABLE = 0, 1, 2, 3, 4, 8, 12
_WRAP, _MAX_BYTE = MAP_SIDE - 1, 255
_MEAN, _SUPPORT, _LAST_MOVE = view.MEAN.start, view.SUPPORT.start, view.LAST_MOVE.start
_RADIUS, _WINDOW_SIDE, _SURROUNDINGS = view.RADIUS, 2 * view.RADIUS + 1, view.SURROUNDINGS.start


@dataclass(frozen=True)
class OdometryMapSpec:
    """Marks a network that reads an odometry map. `kind` is the discriminator in `agent.json`."""

    kind: Literal["odometry map"] = "odometry map"


def extend_mirror(order: Array, signs: Array) -> tuple[Array, Array]:
    """Return the view's left-right reflection, `order` and `signs`, with the map's appended."""
    appended = np.arange(FEATURE_COUNT)
    view.mirror_slices(appended, [(UNEXPLORED, BLOCK_COUNT), (EVIDENCE, BLOCK_COUNT)], [ZONES])
    appended[EDGES] = appended[EDGES][view.MIRRORED_MOVES[: Action.HOVER]]
    return np.append(order, len(order) + appended), np.append(signs, np.ones(FEATURE_COUNT, "f"))


class OdometryMap:
    """Updates a batch of maps, and appends their features to the views.

    Args:
        view_size: The length of one vehicle's view, which begins with `world.view`'s layout.

    Attributes:
        feature_count: The length of the network's input.
        window_space: The space of that input.
        trace_shape: The shape of one vehicle's traces.
        trace_dtype: Their dtype.
        trace_bytes: Their size.
    """

    trace_shape, trace_dtype = (2 * MAP_SIDE + 1, MAP_SIDE), np.uint8
    trace_bytes = math.prod(trace_shape)

    def __init__(self, view_size: int) -> None:
        self.feature_count = view_size + FEATURE_COUNT
        self.window_space = spaces.Box(-np.inf, np.inf, (self.feature_count,))

    def advance_traces(self, views: Array, traces: Array) -> Array:
        """Write one step's views into the maps, and read the maps.

        Args:
            views: Shape (n, view size).
            traces: Uint8 (n, *trace_shape), zero at the start of an episode. Updated in place.

        Returns:
            Float32 (n, feature_count).

        Raises:
            ValueError: If a shape is wrong.
        """
        if views.shape[1] < view.SOLO_SIZE or traces.shape != (len(views), *self.trace_shape):
            raise ValueError(
                f"the views and traces have shapes {views.shape} and {traces.shape}; "
                f"expected (n, {view.SOLO_SIZE} or more) and n of {self.trace_shape}"
            )
        features = np.empty((len(views), self.feature_count), np.float32)
        features[:, :-FEATURE_COUNT] = views
        _advance_batch(features, traces, traces.view(np.int32))
        return features


@inlined
def _project_position(row: int, column: int, heading: int) -> int:
    """Return a position's coordinate along `heading`."""
    return int(row * STEP_OFFSETS[heading, 0] + column * STEP_OFFSETS[heading, 1])


@inlined
def _clip_unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@inlined
def _advance_pose(features: Array, cells: Array, state: Array) -> None:
    """Apply the view's last move. A turn toward a cell that is not flyable leaves the position."""
    for turn in range(4):
        if features[_LAST_MOVE + turn] > 1:
            heading = state[_HEADING] = (state[_HEADING] + turn) & 3
            if state[_IS_FLYABLE + heading]:
                state[_ROW] += STEP_OFFSETS[heading, 0]
                state[_COLUMN] += STEP_OFFSETS[heading, 1]
    far_row, far_column = state[_ROW] + MAP_SIDE // 2, state[_COLUMN] + MAP_SIDE // 2
    for offset in range(MAP_SIDE):
        cells[far_row & _WRAP, offset] = cells[MAP_SIDE + (far_row & _WRAP), offset] = 0
        cells[offset, far_column & _WRAP] = cells[MAP_SIDE + offset, far_column & _WRAP] = 0
    state[_STEP] += 1
    if state[_STEP] % DECAY_PERIOD == 0:
        for row in range(2 * MAP_SIDE):
            for column in range(MAP_SIDE):
                cells[row, column] = (np.uint16(cells[row, column]) * DECAY_NUMERATOR) >> 8


@inlined
def _write_window(features: Array, cells: Array, state: Array) -> None:
    """Decode the window's Beta counts into the map, and update the edges and adjacent cells."""
    heading, max_ahead, min_ahead, max_right, min_right = state[_HEADING], 0, 0, 0, 0
    row_step, column_step = STEP_OFFSETS[heading, 0], STEP_OFFSETS[heading, 1]
    for window_row in range(_WINDOW_SIDE):
        for window_column in range(_WINDOW_SIDE):
            entry, coverage, evidence = window_row * _WINDOW_SIDE + window_column, 1.0, 0.0
            ahead, right = _RADIUS - window_row, window_column - _RADIUS
            support = abs(features[_SUPPORT + entry])
            if support > 0:
                a = 3 / max(3.25 - support, 1e-6)
                b = a * (math.sqrt(8 / max(features[_MEAN + entry] + 1.5, 1e-6)) - 1)
                coverage, evidence = _clip_unit(b - 1), _clip_unit(a - b)
                max_ahead, min_ahead = max(max_ahead, ahead), min(min_ahead, ahead)
                max_right, min_right = max(max_right, right), min(min_right, right)
            row = (state[_ROW] + ahead * row_step + right * column_step) & _WRAP
            column = (state[_COLUMN] + ahead * column_step - right * row_step) & _WRAP
            cells[row, column] = max(np.int64(cells[row, column]), round(_MAX_BYTE * coverage))
            cells[MAP_SIDE + row, column] = round(_MAX_BYTE * math.sqrt(evidence))
    reaches = max_ahead, max_right, -min_ahead, -min_right
    for turn in range(4):
        direction = (heading + turn) & 3
        reached = _project_position(state[_ROW], state[_COLUMN], direction) + reaches[turn]
        if reaches[turn] < _RADIUS:
            state[_EDGE + direction], state[_IS_EDGE_KNOWN + direction] = reached, 1
        elif reached > state[_EDGE + direction]:  # what looked like the edge was an obstacle
            state[_IS_EDGE_KNOWN + direction] = 0
        adjacent = (_RADIUS + STEP_OFFSETS[turn, 0]) * _WINDOW_SIDE + STEP_OFFSETS[turn, 1]
        state[_IS_FLYABLE + direction] = features[_SUPPORT + _RADIUS + adjacent] > 0


@inlined
def _measure_edge_distance(state: Array, direction: int) -> int:
    if not state[_IS_EDGE_KNOWN + direction]:
        return MAX_EDGE_DISTANCE
    position = _project_position(state[_ROW], state[_COLUMN], direction)
    return int(min(state[_EDGE + direction] - position, MAX_EDGE_DISTANCE))


@inlined
def _read_blocks(cells: Array, state: Array, output: Array) -> None:
    """Write `UNEXPLORED` and `EVIDENCE`."""
    row_step, column_step = STEP_OFFSETS[state[_HEADING], 0], STEP_OFFSETS[state[_HEADING], 1]
    top, bottom = -_measure_edge_distance(state, 0), _measure_edge_distance(state, 2)
    left, right = -_measure_edge_distance(state, 3), _measure_edge_distance(state, 1)
    for block in range(BLOCK_COUNT**2):
        ahead = (BLOCK_COUNT // 2 - block // BLOCK_COUNT) * BLOCK_SIDE
        across = (block % BLOCK_COUNT - BLOCK_COUNT // 2) * BLOCK_SIDE
        center_row = ahead * row_step + across * column_step
        center_column = ahead * column_step - across * row_step
        unexplored, evidence = 0, 0
        for row_offset in range(center_row - 1, center_row + 2):
            row = np.uint64((state[_ROW] + row_offset) & _WRAP)
            for column_offset in range(center_column - 1, center_column + 2):
                column = np.uint64((state[_COLUMN] + column_offset) & _WRAP)
                is_inside = (top <= row_offset <= bottom) & (left <= column_offset <= right)
                unexplored += is_inside * (_MAX_BYTE - int(cells[row, column]))
                evidence = max(evidence, int(cells[np.uint64(MAP_SIDE) + row, column]))
        output[block] = unexplored * (2 / (_MAX_BYTE * BLOCK_SIDE**2)) - 1
        output[BLOCK_COUNT**2 + block] = evidence * (2 / _MAX_BYTE)


_EDGES, _ZONES = EDGES.start, ZONES.start


@kernel
def _advance_batch(features: Array, traces: Array, int32_traces: Array) -> None:
    for index in range(len(features)):
        values, cells, state = features[index], traces[index], int32_traces[index, 2 * MAP_SIDE]
        output = values[len(values) - FEATURE_COUNT :]
        _advance_pose(values, cells, state)
        _write_window(values, cells, state)
        _read_blocks(cells, state, output)
        for turn in range(4):
            distance = _measure_edge_distance(state, (state[_HEADING] + turn) & 3)
            output[_EDGES + turn] = distance / 8 - 2
        for zone in range(FEATURE_COUNT - _ZONES):
            output[_ZONES + zone] = 2 * math.sqrt(max(values[_SURROUNDINGS + zone], 0.0))
