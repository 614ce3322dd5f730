"""A Poisson multi-Bernoulli belief and its prediction step.

A filter with independent cells cannot infer that a target found in one cell is absent from the
adjacent cells, or that one missed here is probably there. A track can. It is a Bernoulli
component: at most one target, with a probability for each cell of a small patch that moves with
it. Probability that leaves the patch joins the Poisson background.
"""

from typing import NamedTuple

import numpy as np

from baselines.methods.occupancy_filter import TransitionModel, predict_occupancy
from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, ROW
from search_envs.world.motion import EAST, NORTH, SOUTH, STAY, WEST

PATCH_RADIUS = 4
PATCH_SIDE = 2 * PATCH_RADIUS + 1
MIN_EXISTENCE = 0.06
"""A track with a lower existence probability is merged into the background."""
_MIN_CELL_PROBABILITY = 2e-4
"""The same for one cell of a patch."""


class Belief(NamedTuple):
    """One observation's belief or, with a leading axis on each array, a batch's.

    Attributes:
        background: Float32 (cells,): the expected number of targets without a track.
        patches: Float32 (tracks, 9, 9): the probability that the target exists and is in that
            cell. 0 off the grid.
        centers: Int64 (tracks, 2): the row and column of each patch's center.
        existence: Float32 (tracks,): the sum of the patch; 0 for an unused track.
    """

    background: Array
    patches: Array
    centers: Array
    existence: Array


@inlined
def get_belief(beliefs: Belief, batch_index: int) -> Belief:
    """Return views of entry `batch_index` of the batch `beliefs`."""
    background, patches, centers, existence = beliefs
    return Belief(
        background[batch_index], patches[batch_index], centers[batch_index], existence[batch_index]
    )


@inlined
def copy_belief(source: Belief, destination: Belief) -> None:
    """Copy `source` to `destination`, except the patches and centers of unused tracks."""
    for cell in range(len(source.background)):
        destination.background[cell] = source.background[cell]
    for track in range(len(source.existence)):
        destination.existence[track] = source.existence[track]
        if source.existence[track] > 0:
            for axis in (ROW, COLUMN):
                destination.centers[track, axis] = source.centers[track, axis]
            for row in range(PATCH_SIDE):
                for column in range(PATCH_SIDE):
                    destination.patches[track, row, column] = source.patches[track, row, column]


@inlined
def get_patch_origin(belief: Belief, track: int, columns: int) -> int:
    """Return the flat index, on a grid of `columns`, of entry (0, 0) of `track`'s patch.

    It may be off the grid. Entry (row, column) is at origin + row × `columns` + column.
    """
    center = belief.centers[track]
    return int((center[ROW] - PATCH_RADIUS) * columns + center[COLUMN] - PATCH_RADIUS)


@inlined
def add_patch(belief: Belief, track: int, columns: int, occupancy: Array) -> None:
    """Add the patch of `track` in `belief` to `occupancy`, (cells,) on a grid of `columns`."""
    origin, patch = get_patch_origin(belief, track, columns), belief.patches[track]
    for row in range(PATCH_SIDE):
        for column in range(PATCH_SIDE):
            if patch[row, column] > 0:
                occupancy[origin + row * columns + column] += patch[row, column]


@inlined
def _clear_patch(patch: Array) -> None:
    for row in range(patch.shape[0]):
        for column in range(patch.shape[1]):
            patch[row, column] = 0


@inlined
def start_track(belief: Belief, cell: int, probability: float, columns: int) -> None:
    """Add a possible target: as a track if it is likelier than the weakest, else as background.

    Args:
        belief: One observation's belief. Modified in place.
        cell: The target's cell.
        probability: Its existence probability.
        columns: The grid's width.
    """
    track = 0
    for other in range(len(belief.existence)):
        if belief.existence[other] < belief.existence[track]:
            track = other
    if probability < max(MIN_EXISTENCE, belief.existence[track]):
        belief.background[cell] += probability
        return
    if belief.existence[track] > 0:
        add_patch(belief, track, columns, belief.background)
    _clear_patch(belief.patches[track])
    belief.patches[track, PATCH_RADIUS, PATCH_RADIUS] = belief.existence[track] = probability
    belief.centers[track, ROW], belief.centers[track, COLUMN] = divmod(cell, columns)


@inlined
def predict_belief(belief: Belief, model: TransitionModel, buffer: Array, expected: Array) -> None:
    """Advance a belief by one step of target motion.

    Args:
        belief: One observation's belief. Modified in place.
        model: The motion.
        buffer: Float32 (11, 11) scratch space: a patch with a border.
        expected: Float32 (cells,). Receives the expected number of targets, tracks included.
    """
    predict_occupancy(model, belief.background, expected)
    for cell in range(len(expected)):
        belief.background[cell] = expected[cell]
    for track in range(len(belief.existence)):
        if belief.existence[track] > 0:
            shift = _propagate_patch(belief, track, model, buffer)
            _crop_patch(belief, track, model.columns, buffer, shift, expected)
            if belief.existence[track] < MIN_EXISTENCE:
                add_patch(belief, track, model.columns, belief.background)
                belief.existence[track] = 0


@inlined
def _propagate_patch(
    belief: Belief, track: int, model: TransitionModel, buffer: Array
) -> tuple[int, int]:
    """Write the moved patch to `buffer`. Return the row and column shift toward its centroid."""
    origin, transitions = get_patch_origin(belief, track, model.columns), model.probabilities
    _clear_patch(buffer)
    row_moment = column_moment = 0.0
    for row in range(PATCH_SIDE):
        for column in range(PATCH_SIDE):
            probability = belief.patches[track, row, column]
            if probability > 0:
                cell = np.uint64(origin + row * model.columns + column)
                buffer[row, column + 1] += probability * transitions[NORTH, cell]
                buffer[row + 1, column] += probability * transitions[WEST, cell]
                buffer[row + 1, column + 1] += probability * transitions[STAY, cell]
                buffer[row + 1, column + 2] += probability * transitions[EAST, cell]
                buffer[row + 2, column + 1] += probability * transitions[SOUTH, cell]
                row_moment += probability * (row - PATCH_RADIUS)
                column_moment += probability * (column - PATCH_RADIUS)
    threshold = belief.existence[track] / 2  # a centroid half a cell off center
    return (
        (row_moment > threshold) - (row_moment < -threshold),
        (column_moment > threshold) - (column_moment < -threshold),
    )


@inlined
def _crop_patch(
    belief: Belief, track: int, columns: int, buffer: Array, shift: tuple[int, int], expected: Array
) -> None:
    """Crop `buffer` to the shifted patch, and move the remainder to the background."""
    origin = get_patch_origin(belief, track, columns) - columns - 1
    _clear_patch(belief.patches[track])
    existence = 0.0
    for row in range(PATCH_SIDE + 2):
        for column in range(PATCH_SIDE + 2):
            probability = buffer[row, column]
            if probability > 0:
                cell = np.uint64(origin + row * columns + column)
                expected[cell] += probability
                new_row, new_column = row - 1 - shift[0], column - 1 - shift[1]
                is_inside = 0 <= new_row < PATCH_SIDE and 0 <= new_column < PATCH_SIDE
                if is_inside and probability > _MIN_CELL_PROBABILITY:
                    belief.patches[track, new_row, new_column] = probability
                    existence += probability
                else:
                    belief.background[cell] += probability
    belief.existence[track] = existence
    belief.centers[track, ROW] += shift[0]
    belief.centers[track, COLUMN] += shift[1]
