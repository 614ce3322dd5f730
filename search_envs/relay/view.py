"""The relay's view: the team view, followed by the agent's role and its radio activity.

It is float32, and its length depends only on the number of symbols. The slices ROLE to SYMBOLS
name the added parts.

- `ROLE` (2): 2 for a scout, or for a rescuer.
- `TURN` (2): 2 if the next step is even; 2 if, modulo the team size, it is this agent's index.
- `SENT` (1): 1 if this agent transmitted in this step.
- `NEWS` (1): n / (n + 1) for the n received sightings that its belief accepted in this step.
- `PARTNER` (3): for the most recently received agent of the other role, 1 / (1 + the packet's age),
  and 2d / (|d| + 4) for its offset d ahead and to the right.
- `SYMBOLS` (2 × `symbols`): 1 for each symbol just received from a scout, then from a rescuer.

`observation="full"` is that of the team, with these changes:

- `readings` (footprint cells,): only the agent's own.
- `symbols` (agents,): −1 where no packet arrived.
- `sightings` (agents, `packet_size`, 3): row, column and age; −1 in an empty slot.
- `weights` (agents, `packet_size`): each sighting's weight.
- `news` (agents, `packet_size`): 1 if the sighting was accepted.
"""

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.relay.actions import SILENT
from search_envs.relay.pieces import has_arrived
from search_envs.relay.state import RelayWorld
from search_envs.utils.arrays import Array
from search_envs.world.grid import COLUMN, ROW, to_body_frame
from search_envs.world.view import RADIUS, TEAM_SIZE, make_slices, write_view
from search_envs.world.view import compute_mirror as compute_team_mirror

_, ROLE, TURN, SENT, NEWS, PARTNER = make_slices(
    team_view=TEAM_SIZE,
    role=2,  # one-hot times 2: scout, rescuer
    turn=2,  # 2 if the next step is even; 2 if, modulo the team size, it is this agent's index
    sent=1,  # 1 if this agent transmitted in this step
    news=1,  # n / (n + 1) for the n received sightings that its belief accepted in this step
    partner=3,  # the last heard agent of the other role: freshness, offset ahead, offset right
)
SYMBOLS = slice(PARTNER.stop, None)
"""Row-major (2, symbols): 1 for each symbol just received from a scout, and from a rescuer."""


def compute_view_size(symbol_count: int) -> int:
    """Return the length of the view for `symbol_count` symbols."""
    return int(SYMBOLS.start + 2 * symbol_count)


def compute_mirror(symbol_count: int) -> tuple[Array, Array]:
    """Compute the reflection of the view about the vehicle's heading.

    Args:
        symbol_count: The setting `symbols`.

    Returns:
        `order`, int64 (size,), and `signs`, float32 (size,), for `view[..., order] * signs`.
    """
    size = compute_view_size(symbol_count)
    order, signs = np.arange(size), np.ones(size, np.float32)
    order[:TEAM_SIZE], signs[:TEAM_SIZE] = compute_team_mirror(TEAM_SIZE)
    signs[PARTNER] = 1, 1, -1
    return order, signs


@inlined
def _write_partner(world: RelayWorld, world_index: int, agent: int, view: Array) -> None:
    ages, scout_count = world.ages[world_index, agent], world.family.scout_count
    start, stop = (scout_count, len(ages)) if agent < scout_count else (0, scout_count)
    partner = start
    for other in range(start, stop):
        if ages[other] < ages[partner]:
            partner = other
    pose, partner_pose = world.poses[world_index, agent], world.heard[world_index, agent, partner]
    ahead, right = to_body_frame(pose, partner_pose[ROW], partner_pose[COLUMN])
    view[PARTNER.start] = 1 / (1 + ages[partner])
    view[PARTNER.start + 1] = 2 * ahead / (abs(ahead) + RADIUS)
    view[PARTNER.start + 2] = 2 * right / (abs(right) + RADIUS)


@inlined
def write_relay_view(world: RelayWorld, world_index: int, agent: int, view: Array) -> None:
    """Write the view of one agent.

    Args:
        world: The batch.
        world_index: The world in the batch.
        agent: The observing agent.
        view: float32 (`compute_view_size(symbols)`,), the output.
    """
    write_view(world, world_index, agent, view)
    for index in range(TEAM_SIZE, len(view)):
        view[index] = 0
    relay, agent_count = world.family, world.poses.shape[1]
    next_step = world.episodes[world_index].step + 1
    view[ROLE.start + (agent >= relay.scout_count)] = 2
    view[TURN.start] = 2 * (next_step % 2 == 0)
    view[TURN.start + 1] = 2 * (next_step % agent_count == agent)
    view[SENT.start] = relay.sent[world_index, agent] != SILENT
    _write_partner(world, world_index, agent, view)
    symbol_count, accepted_count = (len(view) - SYMBOLS.start) // 2, 0
    for sender in range(agent_count):
        if has_arrived(world, world_index, agent, sender):
            start = SYMBOLS.start + symbol_count * (sender >= relay.scout_count)
            view[start + relay.sent[world_index, sender]] = 1
            for slot in range(relay.accepted.shape[3]):
                accepted_count += relay.accepted[world_index, agent, sender, slot]
    view[NEWS.start] = accepted_count / (accepted_count + 1)
