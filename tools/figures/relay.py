"""Shows how the shipped relay agent finds more targets than `bayes`."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage, stats

from baselines.benchmark import plots
from baselines.rollout import Rollout
from search_envs.utils.arrays import Array

_ENV_ID, _POLICIES = "UncertainSearchRelay-v0", ("bayes", "ppo")
_EPISODE_COUNT, _FOOTPRINT_SIDE = 1000, 7
_PAIR_COLORS = ("#1b6ca8", "#2a8a4a")


class Flights(NamedTuple):
    """The leaderboard's episodes under one policy.

    Attributes:
        positions: Int64 (steps, episodes, agents, 2): rows and columns, the scouts first.
        found: Float64 (steps, episodes): the targets found so far.
        first_sensed: Float64 (episodes, rows, columns): when a scout first sensed each cell, or
            infinity.
    """

    positions: Array
    found: Array
    first_sensed: Array

    def compute_coverage(self) -> Array:
        """Return the percentage of cells sensed so far, of shape (steps, episodes)."""
        steps = range(len(self.found))
        return np.array([100 * (self.first_sensed <= step).mean(axis=(1, 2)) for step in steps])


def record_flights(policy: str) -> Flights:
    """Play the episodes with `policy`."""
    rollout = Rollout.of(policy, _ENV_ID, range(_EPISODE_COUNT), 0)
    task: Any = rollout.task
    first_visits = np.full((_EPISODE_COUNT, *task.settings.shape), np.inf)
    positions, found = [], []
    for step in rollout:
        positions.append(task.world.poses[..., :2].copy())
        found.append(rollout.returns())
        rows, columns = positions[-1][:, : task.settings.n_scouts].T
        np.minimum.at(first_visits, (task.all_rows, rows, columns), step)
    first_sensed = ndimage.minimum_filter(first_visits, _FOOTPRINT_SIDE, axes=(1, 2))
    return Flights(np.array(positions), np.array(found), first_sensed)


def draw_episode(axes: Axes, policy: str, flights: Flights, episode: int) -> None:
    """Draw the paths of one `episode` of `flights` on `axes`, titled with `policy`."""
    is_sensed = np.isfinite(flights.first_sensed[episode])
    axes.imshow(~is_sensed, cmap="Greys", vmin=0, vmax=3)
    for agent, (rows, columns) in enumerate(flights.positions[:, episode].transpose(1, 2, 0)):
        is_scout, offset = agent < 2, 0.15 * (agent - 1.5)
        style = "-" if is_scout else ":"
        axes.plot(columns + offset, rows + offset, style, color=_PAIR_COLORS[agent % 2])
    found = flights.found[-1, episode]
    axes.set(title=f"{policy}: {is_sensed.mean():.0%} sensed, {found:.0f} found")
    axes.set(xticks=[], yticks=[], xlabel="scouts solid, rescuers dotted, never sensed grey")
    axes.spines[:].set_visible(True)


def draw_comparison() -> Figure:
    """Return the paths in a typical episode, above the mean coverage and finds."""
    figure, panels = plots.create_figure(2, 2, (4.2, 3.7))
    planner, agent = all_flights = [record_flights(policy) for policy in _POLICIES]
    coverages = [flights.compute_coverage() for flights in all_flights]
    # The episode whose final coverages and finds are nearest to their means.
    outcomes = [planner.found[-1], agent.found[-1], *(coverage[-1] for coverage in coverages)]
    episode = int(np.square(stats.zscore(outcomes, axis=1)).sum(axis=0).argmin())
    for panel, policy, flights, coverage in zip(
        panels, _POLICIES, all_flights, coverages, strict=False
    ):
        draw_episode(panel, policy, flights, episode)
        for axes, values in ((panels[2], coverage), (panels[3], flights.found)):
            margin = 1.96 * stats.sem(values, axis=1)
            plots.plot_band(axes, np.arange(len(values)), values.mean(axis=1), margin, policy)
        print(policy, f"senses {coverage[-1].mean():.1f}% and finds {flights.found[-1].mean():.2f}")
    panels[2].set(xlabel="step", ylabel="cells that a scout has sensed (%)")
    panels[3].set(xlabel="step", ylabel="targets found")
    panels[2].legend()
    return figure
