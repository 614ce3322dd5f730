"""The `"map"` observation: the belief as a uint8 image with one pixel per cell, whole or cropped.

The image is centred on the vehicle and rotated so that its heading is up, like the view, because
PPO learns very little from a fixed frame. Outside the grid every channel but TIME_LEFT is 0.

It is 6×36×36 on the default grid and grows with the grid, unless `map_radius` crops it. A central
controller has six channels per vehicle. Each channel is 255 times:

- `MEAN`: a / (a + b).
- `SUPPORT`: 1 − 1/a.
- `TERRAIN`: 1 in flyable cells, and ½ in no-fly cells.
- `SIGHTINGS`: the weight of a positive reading of this step.
- `TEAMMATES`: 1 / (1 + the message's age) at each teammate's last received position.
- `TIME_LEFT`: the remaining fraction of the horizon.
"""

import math

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.belief import ALPHA, BETA
from search_envs.world.grid import CLOSED, COLUMN, FLYABLE, HEADING, ROW, get_cell, to_body_frame
from search_envs.world.sensors import SEEN
from search_envs.world.state import Knowledge, World, get_knowledge, get_received_reading

CHANNEL_COUNT = 6
MEAN, SUPPORT, TERRAIN, SIGHTINGS, TEAMMATES, TIME_LEFT = range(CHANNEL_COUNT)
"""The channels. Each holds 255 times:

- MEAN: a / (a + b).
- SUPPORT: 1 − 1/a.
- TERRAIN: 1 in flyable cells, and 1/2 in no-fly cells.
- SIGHTINGS: the weight of a SEEN reading of this step.
- TEAMMATES: 1 / (1 + steps since the last message), at each teammate's last received position.
- TIME_LEFT: the remaining fraction of the horizon, in every pixel.
"""

MAX_PIXEL_VALUE = 255
_MIN_SIDE, _SIDE_INCREMENT = 36, 8
"""The convolutions of SB3's `CnnPolicy` read every pixel only if the side is 36, 44, 52…"""


def compute_image_side(
    shape: tuple[int, int], channel_count: int, radius: int | None = None
) -> int:
    """Return the width and height of the image.

    Args:
        shape: The grid's (rows, columns). The whole grid must be visible from any corner.
        channel_count: The side must exceed this: SB3 takes the shortest axis for the channels.
        radius: The setting `map_radius`. If not None, it alone determines the side.

    Returns:
        The side in pixels.
    """
    if radius is not None:
        return 2 * radius + 1
    min_side = max(2 * max(shape) - 1, channel_count + 1, _MIN_SIDE)
    return _MIN_SIDE + math.ceil((min_side - _MIN_SIDE) / _SIDE_INCREMENT) * _SIDE_INCREMENT


@inlined
def get_pixel_index(side: int, pose: Array, row: int, column: int) -> np.uint64:
    """Return the flat index of (`row`, `column`) in a `side`×`side` image centred on `pose`."""
    ahead, right = to_body_frame(pose, row, column)
    return np.uint64((side // 2 - ahead) * side + side // 2 + right)


@inlined
def get_visible_range(side: int, center: int, length: int) -> tuple[int, int]:
    """Return the start and stop of the coordinates below `length` within `side // 2` of `center`.

    The image contains them all: only a crop, whose `side` is odd, can end inside the grid.
    """
    return max(center - side // 2, 0), min(center + side // 2 + 1, length)


@inlined
def _raise_pixel(
    channel: Array, side: int, pose: Array, row: int, column: int, value: float
) -> None:
    """Raise the pixel of (`row`, `column`) to the fraction `value`, if `channel` contains it."""
    if max(abs(row - pose[ROW]), abs(column - pose[COLUMN])) <= side // 2:
        pixel = get_pixel_index(side, pose, row, column)
        channel[pixel] = max(channel[pixel], quantize_to_byte(value))


@inlined
def quantize_to_byte(fraction: float) -> np.uint8:
    """Return `fraction`, from 0 to 1, times 255 and rounded."""
    return np.uint8(np.int32(fraction * np.float32(MAX_PIXEL_VALUE) + np.float32(0.5)))


@inlined
def _write_belief_channels(knowledge: Knowledge, side: int, pose: Array, image: Array) -> None:
    grid, one = knowledge.grid, np.float32(1)
    first_row, stop_row = get_visible_range(side, pose[ROW], grid.rows)
    first_column, stop_column = get_visible_range(side, pose[COLUMN], grid.columns)
    for row in range(first_row, stop_row):
        for column in range(first_column, stop_column):
            cell = np.uint64(get_cell(grid, row, column))
            if grid.terrain[cell] != CLOSED:
                pixel = get_pixel_index(side, pose, row, column)
                a, b = knowledge.counts[ALPHA, cell], knowledge.counts[BETA, cell]
                image[MEAN, pixel] = quantize_to_byte(a / (a + b))
                image[SUPPORT, pixel] = quantize_to_byte(one - one / a)
                is_flyable = grid.terrain[cell] == FLYABLE
                image[TERRAIN, pixel] = MAX_PIXEL_VALUE if is_flyable else MAX_PIXEL_VALUE // 2


@inlined
def write_image(world: World, world_index: int, agent: int, image: Array) -> None:
    """Write the map observation of one vehicle.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        image: uint8 (channels, side · side). Only the first `CHANNEL_COUNT` channels are written.
    """
    knowledge, side = get_knowledge(world, world_index, agent), int(math.sqrt(image.shape[1]))
    pose = knowledge.heard[agent]
    for channel in range(CHANNEL_COUNT):
        background = quantize_to_byte(knowledge.time_left * (channel == TIME_LEFT))
        for index in range(image.shape[1]):
            image[channel, index] = background
    _write_belief_channels(knowledge, side, pose, image)
    for sender in range(len(knowledge.heard)):
        other = knowledge.heard[sender]
        if sender != agent:
            freshness = 1 / (1 + knowledge.ages[sender])
            _raise_pixel(image[TEAMMATES], side, pose, other[ROW], other[COLUMN], freshness)
        offsets = world.sensors.offsets[sender, other[HEADING]]
        for tap in range(offsets.shape[1]):
            if get_received_reading(world, world_index, knowledge, sender, tap) == SEEN:
                row, column = other[ROW] + offsets[ROW, tap], other[COLUMN] + offsets[COLUMN, tap]
                weight = world.sensors.weights[sender, tap]
                _raise_pixel(image[SIGHTINGS], side, pose, row, column, weight)
