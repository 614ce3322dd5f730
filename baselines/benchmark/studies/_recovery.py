"""Recovery curves: the fraction of worlds whose map is exactly recovered, by reading count."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from baselines.benchmark.parallel import limit_blas_threads
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import Rollout
from search_envs.utils.arrays import Array

STOPPING_RATE = 0.92
"""A curve ends once the rates of both estimates have reached this."""
LEVELS = (0.5, 0.8)
_BOOTSTRAP_SAMPLES = 400


@dataclass(frozen=True)
class CurveSpec:
    """The configuration of one curve.

    Attributes:
        planner: The planner's name.
        settings: Settings of ActiveSearchTeam-v0.
        stride: The number of readings between points. For some planners an estimate costs as much
            as a decision.
    """

    planner: str
    settings: dict[str, Any]
    stride: int = 1

    @property
    def parameters(self) -> dict[str, Any]:
        """The planner's parameters. The paper's RSI breaks ties by taking the first region."""
        is_rsi_team = self.planner == "rsi" and self.settings["n_agents"] > 1
        return {"hash_ties": False} if is_rsi_team else {}


@dataclass(frozen=True)
class Crossing:
    """Where a curve first reaches a level. The field names are keys in the study's JSON file.

    Attributes:
        readings: The reading count; None if the level is never reached.
        error: Its bootstrap standard error; None if over 5% of the resamples never reach the level.
    """

    readings: int | None
    error: float | None

    @override
    def __str__(self) -> str:
        if self.readings is None:
            return "never"
        return f"{self.readings} ± {'?' if self.error is None else format(self.error, '.1f')}"


@dataclass(frozen=True)
class RecoveryCurve:
    """Which worlds were recovered, at each of several reading counts.

    Attributes:
        readings: int64 (points,), the reading counts.
        times: float64 (points,), the mean time at which each count was reached.
        planner_recovered: bool (worlds, points), whether the planner's estimate was correct.
        common_recovered: The same for the env's common estimate.
        seconds_per_decision: The planner's mean decision time.
    """

    readings: Array
    times: Array
    planner_recovered: Array
    common_recovered: Array
    seconds_per_decision: float

    @property
    def rates(self) -> Array:
        """The mean of `planner_recovered` over worlds, (points,)."""
        return np.asarray(self.planner_recovered.mean(axis=0))

    @property
    def errors(self) -> Array:
        """The binomial standard errors of `rates`, (points,)."""
        return np.asarray(np.sqrt(self.rates * (1 - self.rates) / len(self.planner_recovered)))

    def find_crossing(self, level: float, common: bool = False) -> Crossing:
        """Find where the recovery rate first reaches a level.

        Args:
            level: A rate from 0 to 1.
            common: Whether to use the common estimate instead of the planner's.

        Returns:
            The crossing, rounded up to an integer reading count.
        """
        recovered = self.common_recovered if common else self.planner_recovered
        first = self._interpolate_crossing(recovered.mean(axis=0), level)
        if first == np.inf:
            return Crossing(None, None)
        samples = np.random.default_rng(0).integers(
            len(recovered), size=(_BOOTSTRAP_SAMPLES, len(recovered))
        )
        resampled = np.array(
            [
                self._interpolate_crossing(recovered[indices].mean(axis=0), level)
                for indices in samples
            ]
        )
        crossed = np.isfinite(resampled)
        error = float(resampled[crossed].std()) if crossed.mean() >= 0.95 else None
        return Crossing(int(np.ceil(first - 1e-9)), error)

    def _interpolate_crossing(self, rates: Array, level: float) -> float:
        """Return the reading count at `level` by linear interpolation; inf if never reached."""
        reached = np.flatnonzero(rates >= level)
        if not len(reached):
            return np.inf
        segment = slice(max(reached[0] - 1, 0), reached[0] + 1)
        return float(np.interp(level, rates[segment], self.readings[segment]))

    def to_json(self) -> dict[str, Any]:
        """Return the curve's entry in the study's JSON file."""
        return {
            "readings": self.readings,
            "times": self.times,
            "rates": self.rates,
            "standard_errors": self.errors,
            "common_rates": self.common_recovered.mean(axis=0),
            "crossings": {str(level): self.find_crossing(level) for level in LEVELS},
            "common_crossings": {str(level): self.find_crossing(level, True) for level in LEVELS},
            "seconds_per_decision": self.seconds_per_decision,
        }


def measure_curve(spec: CurveSpec, episodes: int, seed: int) -> RecoveryCurve:
    """Run a planner and record its recovery curve.

    All worlds stop together, since stopping each at its first success would bias the rates upward.

    Args:
        spec: The planner and settings.
        episodes: The number of worlds.
        seed: The benchmark seed.

    Returns:
        The curve, up to `STOPPING_RATE` or the end of the budget.
    """
    assignment = PolicyAssignment.resolve(
        spec.planner, "ActiveSearchTeam-v0", spec.parameters, spec.settings
    )
    with limit_blas_threads():
        Rollout(assignment, range(1), seed).warm_up()
        return _record_curve(Rollout(assignment, range(episodes), seed), spec.stride)


def _record_curve(rollout: Rollout, stride: int) -> RecoveryCurve:
    episodes = rollout.task.worlds.team.episodes  # type: ignore[attr-defined]
    none_recovered = np.zeros(rollout.task.num_worlds, np.bool_)
    points = [(0, 0.0, none_recovered, none_recovered)]
    for _ in rollout:
        finished = int(episodes["finished"][0])
        if finished > points[-1][0] and (finished % stride == 0 or rollout.task.done.all()):
            metrics = rollout.metrics()
            planner_recovered, common_recovered = metrics["recovered"], metrics["recovered_common"]
            points.append(
                (finished, metrics["elapsed"].mean(), planner_recovered, common_recovered)
            )
            if min(planner_recovered.mean(), common_recovered.mean()) >= STOPPING_RATE:
                break
    readings, times, planner_history, common_history = map(np.array, zip(*points, strict=True))
    return RecoveryCurve(
        readings, times, planner_history.T, common_history.T, rollout.seconds / rollout.decisions
    )
