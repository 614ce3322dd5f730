"""The planner `bayes`: the track filter, followed by the look-ahead.

It uses the believed sensor and motion models, and knows neither `truth` nor the episode's target
count. The filter is a Poisson multi-Bernoulli filter on the grid. Each report and each credible
detection starts a track: at most one target, with a probability for each cell of a 9×9 patch that
follows it. A background intensity holds the other targets. So a find lowers the probability of the
adjacent cells, and a near miss raises it. There are at most 24 tracks per vehicle, and 256 in all.

At launch, the filter recovers the separate reports from the initial counts. Counts that reports
cannot explain, such as those of an earlier sortie given to a `Navigator`, are interpreted as
readings and visits. A small intensity is spread over the prior map in case it is wrong, but none
where the map is 0: only repeated detections lead the vehicle there.

The beam search rewards a path for its expected finds and for the variance that its readings would
remove, and counts no cell twice. If a distant cell's value exceeds the best path's return, the
vehicle flies straight there. That value decays as exp(−0.04 × distance), and the rate falls in
proportion when more than 128 steps remain. In a team, vehicles plan in index order, and each agent
plans for its nearby predecessors to predict what they will cover.
"""

from typing import Any, ClassVar, override

from baselines.flight.base import PATIENCE, TEAMMATES
from baselines.flight.bayes.filter_planner import FilterPlanner
from baselines.flight.bayes.lookahead import Lookahead
from baselines.methods.observations import TeamState
from baselines.planner import Memory, Parameter, Problem
from search_envs.config.checks import chance, number, whole
from search_envs.utils.arrays import Array, Observation

_LOOKAHEAD_PARAMETERS = (
    *("depth", "width", "discount"),
    *("curiosity", "ambition", "courtesy", "patience"),
)
"""The parameter for each field of `Lookahead`, in order."""


class Bayes(FilterPlanner):
    """Filter the raw readings under the believed models, and beam-search over paths."""

    tunable: ClassVar = (
        {
            "depth": Parameter(10, whole(1, 64), "planning horizon, in steps"),
            "width": Parameter(10, whole(1, 256), "beam width: paths kept at each step"),
            "discount": Parameter(
                0.85,
                chance,
                "discount factor: a reward t steps ahead counts discount^t",
                (0.8, 0.85, 0.9),
            ),
            "curiosity": Parameter(
                0.6,
                number(0, 100),
                "exploration weight: reward = expected finds + curiosity × variance reduction",
                (0.45, 0.6, 0.8),
            ),
            "ambition": Parameter(
                0.6,
                number(0, 1e6, above=True),
                "weight of a distant goal: it replaces the best path if ambition × expected "
                "targets there × exp(−0.04 × distance) exceeds that path's return",
                (0.3, 0.6, 1.0),
            ),
            "courtesy": Parameter(
                0.7,
                chance,
                "rewards in cells nearer to a teammate are multiplied by 1 − courtesy",
                (0.4, 0.7, 0.9),
                TEAMMATES,
            ),
        }
        | FilterPlanner.tunable
        | PATIENCE
    )

    def __init__(self, problem: Problem, seed: int = 0, **parameters: Any) -> None:
        super().__init__(problem, seed, **parameters)
        self.lookahead = Lookahead(*(self.parameters[name] for name in _LOOKAHEAD_PARAMETERS))

    @override
    def plan_actions(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        expected = self.update_belief(observation, team, memory)
        expected += self.intensity_floor
        return self.lookahead.plan_actions(self.graph, self.sensors, team, expected)
