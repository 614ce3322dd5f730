"""Simulated annealing of the tours of `tour_costs`: which nodes to visit, and in what order.

Each move is applied if its change of cost is below `threshold`, which implements Metropolis' rule.
"""

import math

from baselines.field.planners.tour_costs import (
    FIRST_NODE,
    NO_NODE,
    UNVISITED,
    AnnealingParameters,
    Graph,
    Tours,
    compute_length_cost,
    is_leg_clear,
    is_path_clear,
    measure_leg,
    measure_path,
    sum_leg_turns,
    sum_path_turns,
    sum_turns_after,
)
from search_envs.compiled.compiling import inlined, kernel, subroutine
from search_envs.utils.arrays import Array


@kernel
def anneal_tours(
    graph: Graph, tours: Tours, parameters: AnnealingParameters, random_bits: Array
) -> None:
    """Propose random moves, and apply those that are accepted.

    Args:
        graph: The nodes.
        tours: The state, which is updated in place.
        parameters: The cost function and the temperature.
        random_bits: Uniform 62-bit integers, int64 of shape (moves, 2). Bit fields of the first
            column select a move; the second gives its acceptance threshold.
    """
    for move in range(len(random_bits)):
        bits, extra_bits = random_bits[move, 0], random_bits[move, 1]
        drone = (bits & 0xFFFF) % len(tours.last_indices)
        last_index = tours.last_indices[drone]
        index = 1 + (bits >> 16 & 0xFFFFF) * last_index // 0x100000
        neighbors = graph.neighbors[tours.nodes[drone, index]]
        node = neighbors[(bits >> 36 & 0xFF) % len(neighbors)]
        if bits >> 58 == 0:  # any node in 1 of 16 moves, so that an isolated one can be added again
            node = FIRST_NODE + (extra_bits & 0xFFFFF) % (len(graph.points) - FIRST_NODE)
        move_type, size, flip = bits >> 44 & 7, bits >> 47 & 3, bits >> 49 & 1
        threshold = -parameters.temperature * math.log((extra_bits + 1) * 2.0**-62)
        if move_type == 0:
            is_long = (bits >> 50 & 15) == 0  # to remove an entire cluster or tail
            count = 1 + ((extra_bits & 0xFFFFF) % last_index if is_long else size)
            _try_replace(graph, tours, parameters, threshold, drone, index, count, NO_NODE, NO_NODE)
        elif tours.node_drones[node] == UNVISITED:
            second = graph.neighbors[node, (bits >> 50 & 0xFF) % 6]
            second = second if move_type > 4 and tours.node_drones[second] == UNVISITED else NO_NODE
            count = size % 3
            if flip:
                index, node, second = index - 1 - count, second, node
            _try_replace(graph, tours, parameters, threshold, drone, index, count, node, second)
        elif move_type > 4:
            _try_relocate(
                graph, tours, parameters, threshold, drone, index, node, size % 3 + 1, flip
            )
        elif tours.node_drones[node] != drone:
            _try_swap_tails(graph, tours, parameters, threshold, drone, index, node)
        elif move_type == 4 and size == 0:
            _try_reverse(graph, tours, parameters, threshold, drone, index, last_index)
        else:
            first, last = min(index, tours.node_indices[node]), max(index, tours.node_indices[node])
            _try_reverse(graph, tours, parameters, threshold, drone, first - flip, last - flip)


@inlined
def _fill_path(path: Array, tour: Array, index: int, count: int, inserted: Array) -> None:
    """Set `path` to `inserted`, between the two nodes on each side of the `count` after `index`."""
    for offset in range(2):
        path[offset] = tour[index - 1 + offset]
        path[2 + len(inserted) + offset] = tour[index + count + 1 + offset]
    for offset in range(len(inserted)):
        path[2 + offset] = inserted[offset]


@subroutine
def _replace_nodes(tours: Tours, drone: int, index: int, count: int, inserted: Array) -> None:
    """Replace the `count` nodes after `index` with `inserted`. The caller updates `lengths`."""
    tour, shift, end = tours.nodes[drone], len(inserted) - count, tours.last_indices[drone] + 3
    for source in range(index + 1, index + count + 1):
        tours.node_drones[tour[source]] = UNVISITED
    if shift > 0:
        for source in range(end - 1, index + count, -1):
            tour[source + shift] = tour[source]
    elif shift < 0:
        for source in range(index + count + 1, end):
            tour[source + shift] = tour[source]
    for offset in range(len(inserted)):
        tour[index + 1 + offset] = inserted[offset]
    tours.last_indices[drone] += shift
    _update_lookup(tours, drone, index + 1, tours.last_indices[drone] if shift else index + count)


@subroutine
def _update_lookup(tours: Tours, drone: int, first: int, last: int) -> None:
    """Update `node_drones` and `node_indices` for the indices `first` to `last`, inclusive."""
    for index in range(first, last + 1):
        tours.node_drones[tours.nodes[drone, index]] = drone
        tours.node_indices[tours.nodes[drone, index]] = index


@subroutine
def _try_replace(
    graph: Graph, tours: Tours, parameters: AnnealingParameters, threshold: float,
    drone: int, index: int, count: int, first: int, second: int,
) -> None:  # fmt: skip
    """Replace the `count` nodes after `index` with `first` and `second`: unvisited, or NO_NODE."""
    count = min(count, tours.last_indices[drone] - index)
    if index < 1:
        return
    tour, size, prize = tours.nodes[drone], 0, 0.0
    for node in (first, second):
        tours.scratch[0, size] = node
        size, prize = size + (node != NO_NODE), prize + graph.prizes[node]
    inserted = tours.scratch[0, :size]
    old_path, new_path = tour[index - 1 : index + count + 3], tours.scratch[1, : size + 4]
    _fill_path(new_path, tour, index, count, inserted)
    for removed in range(index + 1, index + count + 1):
        prize -= graph.prizes[tour[removed]]
    change = measure_path(graph, new_path[1:-1]) - measure_path(graph, old_path[1:-1])
    cost = compute_length_cost(tours, parameters, drone, change) - prize / parameters.price
    cost -= sum_path_turns(graph, parameters, old_path)
    if (
        cost < threshold
        and cost + sum_path_turns(graph, parameters, new_path) < threshold
        and is_path_clear(graph, new_path)
    ):
        _replace_nodes(tours, drone, index, count, inserted)
        tours.lengths[drone] += change


@subroutine
def _try_relocate(
    graph: Graph, tours: Tours, parameters: AnnealingParameters, threshold: float,
    drone: int, index: int, node: int, count: int, flip: int,
) -> None:  # fmt: skip
    """Or-opt: move `count` nodes, from `node` forwards (backwards if `flip`), to follow `index`."""
    source_drone, step = tours.node_drones[node], 1 - 2 * flip
    start = tours.node_indices[node] - 1 - flip * (count - 1)
    overlaps = source_drone == drone and start - 2 < index < start + count + 2
    if start < 1 or start + count > tours.last_indices[source_drone] or overlaps:
        return
    source, target, moved = tours.nodes[source_drone], tours.nodes[drone], tours.scratch[0, :count]
    for offset in range(count):
        moved[offset] = source[tours.node_indices[node] + step * offset]
    new_source, old_source = tours.scratch[1, :4], source[start - 1 : start + count + 3]
    new_target, old_target = tours.scratch[2, : count + 4], target[index - 1 : index + 3]
    _fill_path(new_source, source, start, count, moved[:0])
    _fill_path(new_target, target, index, 0, moved)
    saved = measure_path(graph, old_source[1:-1]) - measure_path(graph, new_source[1:-1])
    added = measure_path(graph, new_target[1:-1]) - measure_path(graph, old_target[1:-1])
    cost = compute_length_cost(tours, parameters, drone, added)
    cost += compute_length_cost(tours, parameters, source_drone, -saved)
    if cost > threshold + graph.step:
        return
    cost += sum_path_turns(graph, parameters, new_source) + sum_path_turns(
        graph, parameters, new_target
    )
    cost -= sum_path_turns(graph, parameters, old_source) + sum_path_turns(
        graph, parameters, old_target
    )
    if cost < threshold and is_path_clear(graph, new_source) and is_path_clear(graph, new_target):
        _replace_nodes(tours, source_drone, start, count, moved[:0])
        _replace_nodes(
            tours, drone, index - count * (source_drone == drone and start < index), 0, moved
        )
        tours.lengths[source_drone] -= saved
        tours.lengths[drone] += added


@subroutine
def _try_reverse(
    graph: Graph, tours: Tours, parameters: AnnealingParameters, threshold: float,
    drone: int, index: int, last: int,
) -> None:  # fmt: skip
    """2-opt: reverse the nodes from `index + 1` to `last`, inclusive."""
    if index < 1 or last - index < 2:
        return
    tour = tours.nodes[drone]
    a, b, c, d = tour[index], tour[index + 1], tour[last], tour[last + 1]  # ab, cd become ac, bd
    change = (
        measure_leg(graph, a, c)
        + measure_leg(graph, b, d)
        - measure_leg(graph, a, b)
        - measure_leg(graph, c, d)
    )
    cost = compute_length_cost(tours, parameters, drone, change)
    if cost > threshold + graph.step:
        return
    cost += sum_leg_turns(graph, parameters, tour[index - 1], a, c, tour[last - 1])
    cost += sum_leg_turns(graph, parameters, tour[index + 2], b, d, tour[last + 2])
    cost -= sum_turns_after(graph, parameters, tour, index) + sum_turns_after(
        graph, parameters, tour, last
    )
    if cost > threshold:
        return
    delay = 0.0  # the sum of each prize × the increase of its index
    for moved in range(index + 1, last + 1):
        delay += graph.prizes[tour[moved]] * (index + 1 + last - 2 * moved)
    cost += parameters.time_discount * delay / (parameters.price * tours.last_indices[drone])
    if cost < threshold and is_leg_clear(graph, a, c) and is_leg_clear(graph, b, d):
        for offset in range((last - index) // 2):
            low, high = index + 1 + offset, last - offset
            tour[low], tour[high] = tour[high], tour[low]
        _update_lookup(tours, drone, index + 1, last)
        tours.lengths[drone] += change


@subroutine
def _try_swap_tails(
    graph: Graph, tours: Tours, parameters: AnnealingParameters, threshold: float,
    drone: int, index: int, node: int,
) -> None:  # fmt: skip
    """2-opt*: swap the nodes after `index` with those of another tour from `node` onwards."""
    other_drone, cut = tours.node_drones[node], tours.node_indices[node] - 1
    tour, other = tours.nodes[drone], tours.nodes[other_drone]
    a, b, c, d = tour[index], tour[index + 1], other[cut], node  # ab, cd become ad, cb
    change = measure_leg(graph, a, d) - measure_leg(graph, a, b)
    other_change = measure_leg(graph, c, b) - measure_leg(graph, c, d)
    cost = sum_leg_turns(graph, parameters, tour[index - 1], a, d, other[cut + 2])
    cost += sum_leg_turns(graph, parameters, other[cut - 1], c, b, tour[index + 2])
    cost -= sum_turns_after(graph, parameters, tour, index) + sum_turns_after(
        graph, parameters, other, cut
    )
    if cost + change + other_change > threshold:
        return
    tail_size, other_tail_size = (
        tours.last_indices[drone] - index,
        tours.last_indices[other_drone] - cut,
    )
    transfer = measure_path(graph, other[cut + 1 : cut + other_tail_size + 2])
    transfer -= measure_path(graph, tour[index + 1 : index + tail_size + 2])
    change, other_change = change + transfer, other_change - transfer
    length_cost = compute_length_cost(tours, parameters, drone, change)
    cost += length_cost + compute_length_cost(tours, parameters, other_drone, other_change)
    if cost < threshold and is_leg_clear(graph, a, d) and is_leg_clear(graph, c, b):
        for offset in range(1, max(tail_size, other_tail_size) + 3):
            tour[index + offset], other[cut + offset] = other[cut + offset], tour[index + offset]
        tours.last_indices[drone] = index + other_tail_size
        tours.last_indices[other_drone] = cut + tail_size
        _update_lookup(tours, drone, index + 1, tours.last_indices[drone])
        _update_lookup(tours, other_drone, cut + 1, tours.last_indices[other_drone])
        tours.lengths[drone] += change
        tours.lengths[other_drone] += other_change
