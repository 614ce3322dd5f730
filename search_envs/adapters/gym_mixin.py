"""What the single and the vector Gymnasium envs share: `np_random` and `spec`."""

import dataclasses
import enum
import json
import os
from typing import Any, override

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding

from search_envs.adapters.base import Adapter
from search_envs.core.seeds import generate_seed

_UNKNOWN_SEED = -1
"""Gymnasium's `np_random_seed` after a generator was assigned to `np_random`."""


class GymMixin(Adapter):
    """Makes seeding follow Gymnasium's conventions, although worlds never draw from `np_random`."""

    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None
    _spec: EnvSpec | None = None

    @property
    def np_random(self) -> np.random.Generator:
        """The env's generator. Assigning one seeds the worlds from it at the next reset."""
        if self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(generate_seed())
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, _UNKNOWN_SEED
        self._is_seeded = False

    @property
    def np_random_seed(self) -> int:
        """The seed that replays this env's episodes, or -1 if a generator was assigned."""
        _ = self.np_random
        return int(self._np_random_seed or 0)

    @override
    def _generate_initial_seed(self) -> int:
        if self.np_random_seed == _UNKNOWN_SEED:
            return int(self.np_random.integers(2**63))
        return self.np_random_seed

    @property
    def spec(self) -> EnvSpec | None:
        """The env's spec. Its `to_json` works even if a setting is an array or a path."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None and not _is_json_serializable(spec.kwargs):
            names = [field.name for field in dataclasses.fields(spec) if field.init]
            spec = _SpecWithArrays(**{name: getattr(spec, name) for name in names})
        self._spec = spec


class _SpecWithArrays(EnvSpec):
    """Keeps maps as arrays, which are fast to copy, and converts them only in `to_json`."""

    @override
    def to_json(self) -> str:
        kwargs = json.loads(json.dumps(self.kwargs, default=_convert_for_json))
        return EnvSpec.to_json(dataclasses.replace(self, kwargs=kwargs))


def _is_json_serializable(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _convert_for_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__array__"):
        return np.asanyarray(value).tolist()
    raise TypeError(f"a setting of type {type(value).__name__} is not JSON serializable")
