"""The common estimate: each cell's probability of holding a target, given only the readings.

It uses the sensor model and the amplitude, but not the true number of targets. A camera reads
cells independently, so its estimate is exact. Rectangles couple the cells, so their estimate
comes from the Gibbs sampler in `gibbs`.

The prior expects four targets. For rectangles, three chains are swept once per step. To improve
their mixing they assume a noise variance of 2, and an amplitude of at most 16. So the estimate
fluctuates slightly between steps, and needs a few more readings than the full posterior.
"""

import math
from typing import Any

import numpy as np

from search_envs.compiled.compiling import inlined
from search_envs.recovery.gibbs import (
    MAX_UNTEMPERED_AMPLITUDE,
    Statistics,
    add_reading,
    clear_chains,
    clear_statistics,
    sweep_chains,
    write_design_row,
)
from search_envs.recovery.regions import TAP_DEPTHS
from search_envs.recovery.settings import AMPLITUDE_SPREAD
from search_envs.recovery.state import Beliefs, Parameters, Workspace, Worlds
from search_envs.utils.arrays import Array
from search_envs.world.random import derive_key

EXPECTED_TARGETS = 4.0
"""The prior's mean number of targets."""
PRECISION, WEIGHTED_SUM = range(2)
"""The rows of `Beliefs.totals`."""
_TEMPERING = 0.5
"""The exponent on a rectangle's likelihood. At 1, the few chains stay in wrong local modes."""


@inlined
def clear_belief(
    parameters: Parameters, beliefs: Beliefs, world_index: int, belief_index: int
) -> None:
    """Reset one belief to the prior.

    Args:
        parameters: The batch's parameters.
        beliefs: The batch's beliefs, modified in place.
        world_index: The world.
        belief_index: The belief within that world.
    """
    totals = beliefs.totals[world_index, belief_index]
    cell_count = parameters.rows * parameters.columns
    beliefs.reading_counts[world_index, belief_index] = 0
    for cell in range(cell_count):
        beliefs.probabilities[world_index, belief_index, cell] = _compute_prior(cell_count)
    for cell in range(totals.shape[1]):  # empty for rectangles
        totals[PRECISION, cell] = totals[WEIGHTED_SUM, cell] = 0
    if not parameters.is_camera:
        statistics = Statistics(
            beliefs.gram[world_index, belief_index], beliefs.terms[world_index, belief_index]
        )
        clear_statistics(statistics, parameters.amplitude, cell_count * _compute_prior(cell_count))
        clear_chains(beliefs.chains[world_index, belief_index])


@inlined
def _compute_prior(cell_count: int) -> float:
    return min(EXPECTED_TARGETS / cell_count, 0.25)


@inlined
def update_belief(
    worlds: Worlds, workspace: Workspace, world_index: int, belief_index: int, reading_count: int
) -> None:
    """Apply the readings that were appended to a belief's `entries` since its last update.

    Args:
        worlds: The batch, whose `beliefs` are modified in place.
        workspace: This thread's scratch arrays.
        world_index: The world.
        belief_index: The belief within that world.
        reading_count: The number of valid `entries`, including those already applied.
    """
    team, beliefs, tables, scratch = worlds.team, worlds.beliefs, worlds.tables, workspace.gibbs
    probabilities = beliefs.probabilities[world_index, belief_index]
    applied_count = beliefs.reading_counts[world_index, belief_index]
    statistics = Statistics(
        beliefs.gram[world_index, belief_index], beliefs.terms[world_index, belief_index]
    )
    precision = _TEMPERING * min(MAX_UNTEMPERED_AMPLITUDE / worlds.parameters.amplitude, 1.0) ** 2
    for entry in beliefs.entries[world_index, belief_index][applied_count:reading_count]:
        region, readings = team.log[world_index, entry].region, team.readings[world_index, entry]
        if worlds.parameters.is_camera:
            totals = beliefs.totals[world_index, belief_index]
            _apply_wedge_readings(
                worlds.parameters, tables.wedge_cells[region], readings, totals, probabilities
            )
        else:
            write_design_row(scratch.design_row, region, tables.row_spans, tables.column_spans)
            add_reading(statistics, scratch.design_row, readings[0], precision)
    if reading_count > applied_count and not worlds.parameters.is_camera:
        key = derive_key(np.uint64(0), reading_count)  # the same in every episode
        chains = beliefs.chains[world_index, belief_index]
        sweep_chains(
            chains,
            statistics,
            scratch.residual,
            key,
            probabilities,
            workspace.deviates[reading_count],
        )
    beliefs.reading_counts[world_index, belief_index] = reading_count


@inlined
def _apply_wedge_readings(
    parameters: Parameters, cells: Array, readings: Array, totals: Array, probabilities: Array
) -> None:
    """Add one wedge's readings to `totals`, and apply Bayes' rule to each of its `cells`."""
    prior = _compute_prior(totals.shape[1])
    for tap, cell in enumerate(cells):
        if cell >= 0:
            totals[PRECISION, cell] += 1 / TAP_DEPTHS[tap] ** 2
            totals[WEIGHTED_SUM, cell] += readings[tap] / TAP_DEPTHS[tap] ** 2
            likelihood_ratio = _compute_likelihood_ratio(
                parameters.amplitude, totals[PRECISION, cell], totals[WEIGHTED_SUM, cell]
            )
            probabilities[cell] = prior / (prior + (1 - prior) * likelihood_ratio)


@inlined
def _compute_likelihood_ratio(amplitude: float, precision: float, weighted_sum: float) -> Any:
    """Return P(readings | empty cell) / P(readings | target), with the signal integrated out.

    For a signal from N(μ, τ²), P = `precision` and S = `weighted_sum`, the ratio is
    √(1 + τ²P) · exp(−(τ²S² + 2μS − μ²P) / (2 (1 + τ²P))).
    """
    variance = (AMPLITUDE_SPREAD * amplitude) ** 2
    variance_ratio = 1 + variance * precision
    exponent = variance * weighted_sum**2 + amplitude * (2 * weighted_sum - amplitude * precision)
    # Limiting the exponent keeps probabilities out of float32's subnormal range, which is slow.
    return math.sqrt(variance_ratio) * math.exp(min(-0.5 * exponent / variance_ratio, 40.0))


@inlined
def compute_squared_error(probabilities: Array, true_map: Array) -> float:
    """Compute the error whose decrease is the reward.

    Args:
        probabilities: float32 (at least cells,), the estimate.
        true_map: float32 (cells,), each cell's signal; 0 without a target.

    Returns:
        The sum over cells of (probability − occupancy)².
    """
    error = 0.0
    for cell in range(len(true_map)):
        error += (probabilities[cell] - (true_map[cell] != 0)) ** 2
    return error
