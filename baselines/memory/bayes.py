"""`bayes` on raw readings, with an optional sliding window that measures the value of memory.

With `window=n`, each step filters the last n steps again, starting from the initial belief.
"""

import dataclasses
from typing import ClassVar, override

import numpy as np

from baselines.flight.base import require_state_shape
from baselines.flight.bayes import planner
from baselines.flight.bayes.tracks import Belief
from baselines.methods.observations import TeamState, decode_team
from baselines.planner import Memory, Parameter
from search_envs.config.checks import allow_none, whole
from search_envs.utils.arrays import Array, Observation, get_batch_size

_HISTORY_KEYS = ("pose", "readings", "finds", "time_left")


def _replace_default(name: str, default: float, candidates: tuple[float, ...]) -> Parameter:
    return dataclasses.replace(planner.Bayes.tunable[name], default=default, candidates=candidates)


class Bayes(planner.Bayes):
    """Filter the raw readings under the believed models, and beam-search over paths."""

    supports_imagine = False
    # Episodes are longer and targets slower than on the flying envs, so it plans further ahead.
    tunable: ClassVar = planner.Bayes.tunable | {
        "depth": _replace_default("depth", 14, ()),
        "discount": _replace_default("discount", 0.92, (0.88, 0.92, 0.96)),
        "targets": _replace_default("targets", 12.0, (8.0, 12.0, 16.0)),
        "window": Parameter(
            None,
            allow_none(whole(1, 256)),
            "number of latest observations that the filter uses; None for all",
        ),
    }

    @override
    def remember(self, observation: Observation) -> Memory:
        map_counts = self.prior.map_counts
        counts = np.broadcast_to(map_counts, (get_batch_size(observation), *map_counts.shape))
        memory = super().remember(observation | {"counts": counts})
        if window := self.parameters["window"]:
            for name in _HISTORY_KEYS:
                memory[f"past_{name}"] = observation[name][:, np.newaxis].repeat(window, axis=1)
            memory["past_time_left"][:] = 1  # the filter ignores the readings at launch
        return memory

    @override
    def update_belief(self, observation: Observation, team: TeamState, memory: Memory) -> Array:
        """With a `window`, keep the initial belief, and replay the history on a copy of it."""
        window = self.parameters["window"]
        if window is None:
            return super().update_belief(observation, team, memory)
        for name in _HISTORY_KEYS:
            require_state_shape(memory, f"past_{name}", (window, *observation[name].shape[1:]))
            history = memory[f"past_{name}"]
            history[:, :-1], history[:, -1] = history[:, 1:], observation[name]
        copy = memory | {name: memory[name].copy() for name in Belief._fields}
        for step in range(window):
            past = {name: memory[f"past_{name}"][:, step].copy() for name in _HISTORY_KEYS}
            expected = super().update_belief(past, decode_team(past, self.settings), copy)
        return expected
