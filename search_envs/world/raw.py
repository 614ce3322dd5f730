"""The `"raw"` observation: this step's readings without a belief, for agents with memory.

It is float32: LAST_MOVE and TIME_LEFT, then one record per vehicle. The observer's record is first,
and the others follow in cyclic order. FRESHNESS, PLACE, FACING and FOUND are slices of a record,
and the vehicle's readings follow them.

- `LAST_MOVE` (5), one-hot, and `TIME_LEFT` (1), the remaining fraction of the horizon.
- `FRESHNESS` (1): 1 / (1 + the age of the vehicle's last message).
- `PLACE` (2): its row and column, as fractions of the grid.
- `FACING` (4): its heading, one-hot, clockwise from north.
- `FOUND` (1): 1 if it found a target in this step.
- Its readings: 1 for positive, 0 for negative, and −1 if none was received.

The observation contains no prior.
"""

from search_envs.compiled.compiling import inlined
from search_envs.utils.arrays import Array
from search_envs.world.actions import Action
from search_envs.world.grid import COLUMN, HEADING, ROW
from search_envs.world.state import World, get_knowledge, get_received_reading
from search_envs.world.view import make_slices

LAST_MOVE, TIME_LEFT = make_slices(
    last_move=len(Action),  # one-hot
    time_left=1,  # the remaining fraction of the horizon
)
FRESHNESS, PLACE, FACING, FOUND = make_slices(
    freshness=1,  # 1 / (1 + steps since the vehicle's last message)
    position=2,  # the centre of its cell, as fractions of the rows and the columns
    heading=4,  # one-hot: north, east, south, west
    found=1,  # 1 if it found a target in this step
)


def compute_raw_size(vehicle_count: int, tap_count: int) -> int:
    """Return the observation's length for `vehicle_count` vehicles of `tap_count` readings each."""
    return int(TIME_LEFT.stop + vehicle_count * (FOUND.stop + tap_count))


@inlined
def write_raw(world: World, world_index: int, agent: int, raw: Array) -> None:
    """Write the raw observation of one vehicle.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing vehicle.
        raw: float32 (n,), at least `compute_raw_size` long. Any remainder is set to 0.
    """
    knowledge = get_knowledge(world, world_index, agent)
    vehicle_count, tap_count = world.readings.shape[1:]
    for index in range(len(raw)):
        raw[index] = 0
    raw[LAST_MOVE.start + knowledge.move] = 1
    raw[TIME_LEFT.start] = knowledge.time_left
    for slot in range(vehicle_count):
        sender = (agent + slot) % vehicle_count
        pose = knowledge.heard[sender]
        record = raw[TIME_LEFT.stop + slot * (FOUND.stop + tap_count) :]
        record[FRESHNESS.start] = 1 / (1 + knowledge.ages[sender])
        record[PLACE.start + ROW] = (pose[ROW] + 0.5) / knowledge.grid.rows
        record[PLACE.start + COLUMN] = (pose[COLUMN] + 0.5) / knowledge.grid.columns
        record[FACING.start + pose[HEADING]] = 1
        record[FOUND.start] = knowledge.ages[sender] == 0 and world.finds[world_index, sender] > 0
        for tap in range(tap_count):
            reading = get_received_reading(world, world_index, knowledge, sender, tap)
            record[FOUND.stop + tap] = reading
