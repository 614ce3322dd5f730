"""The files of a run directory: metadata, weights and the learning curve. Nothing is pickled.

`agent.json` has two versions. Version 2 adds `has_wrapper_statistics`, with the arrays of those
statistics in `weights.npz`, and `blocks` and `extractor` in the network.
"""

import io
import operator
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, override

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, StrictBool, field_validator

from baselines.agents.custom_network import CustomNetworkSpec, Networks
from baselines.agents.network import EXTRACTOR_PREFIX, Architecture
from baselines.storage.json_files import Document, Record, write_json
from search_envs.config.checks import whole
from search_envs.core.registration import ENVS
from search_envs.core.resolver import parse_stored_settings
from search_envs.utils.arrays import Array
from search_envs.utils.files import write_atomically

METADATA_FILE = "agent.json"
WEIGHTS_FILE = "weights.npz"
CURVE_FILE = "curve.json"

_STATISTICS_PREFIX = "wrappers/"
"""Begins the name of each array of wrapper statistics in an archive."""
_MAX_INDENTED_LENGTH = 6000
"""Longer metadata contains maps. It is not indented, which would give each cell a line."""

type Count = Annotated[int, Field(ge=0, strict=True)]


class Stage(Record):
    """One stage of a curriculum.

    Attributes:
        start: The training step from which the stage applies.
        variants: Dicts of settings. World i uses variant `i % len(variants)`.
    """

    start: Count = 0
    variants: tuple[dict[str, Any], ...] = Field(min_length=1)


def _validate_stage_order(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    starts = [stage.start for stage in stages]
    if starts and starts != sorted({0, *starts}):
        raise ValueError(f"the stages must start at 0 and in increasing order, not at {starts}")
    return stages


type Curriculum = Annotated[tuple[Stage, ...], AfterValidator(_validate_stage_order)]


class Origin(Record):
    """The `agent` that a run started from, as the user named it, with its `env_id` and `steps`."""

    agent: str
    env_id: str
    steps: Count


class RunMetadata(Document):
    """The content of `agent.json`. Reading it imports no module and opens no path that it names.

    Attributes:
        env_id: The env of training.
        algorithm: A name in `train.hyperparameters.ALGORITHMS`.
        seed: The training seed.
        command: The command line that started the run.
        network: The structure of the policy network.
        sample: Whether the agent samples from the softmax of its scores, or takes the argmax.
        hyperparameters: Every hyperparameter of the algorithm, by name.
        versions: The versions of Python and of the main packages.
        steps: The steps trained so far.
        seconds: The wall-clock training time so far.
        hardware: The torch device, thread count and precision.
        settings: The env's settings with maps inline; with a curriculum, its first variant's.
        env_module: The module that registers a custom env.
        wrappers: Each wrapper as "module:Class", innermost first.
        curriculum: The stages, in which each variant has all its settings. May be empty.
        has_wrapper_statistics: Whether `weights.npz` also holds the wrappers' running statistics.
        origin: The agent whose weights training started from, if any.
        eval_interval: The steps between evaluations during training; 0 for none.
        eval_episodes: The number of episodes in each of those evaluations.
        is_snapshot: Whether this is a copy of a run's agent at `steps`, which never resumes.
    """

    FORMAT = "trained agent"
    VERSION = 2
    model_config = ConfigDict(frozen=True)

    env_id: str
    algorithm: str
    seed: Count
    command: str
    network: Architecture
    sample: StrictBool
    hyperparameters: dict[str, Any]
    versions: dict[str, str]
    steps: Count = 0
    seconds: float = Field(default=0.0, ge=0)
    hardware: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    env_module: str | None = None
    wrappers: tuple[str, ...] = ()
    curriculum: Curriculum = ()
    has_wrapper_statistics: StrictBool = Field(default=False, exclude_if=lambda flag: not flag)
    origin: Origin | None = Field(default=None, exclude_if=operator.not_)
    eval_interval: Count = Field(default=0, exclude_if=operator.not_)
    eval_episodes: Count = Field(default=0, exclude_if=operator.not_)
    is_snapshot: StrictBool = Field(default=False, exclude_if=operator.not_)

    @field_validator("hyperparameters")
    @classmethod
    def _validate_planned_steps(cls, hyperparameters: dict[str, Any]) -> dict[str, Any]:
        whole(1, 10**12)("steps", hyperparameters.get("steps"))
        return hyperparameters

    @property
    def planned_steps(self) -> int:
        """The number of steps at which training ends."""
        return int(self.hyperparameters["steps"])

    @property
    def finished(self) -> bool:
        """Whether training has reached `planned_steps`, or this is a snapshot."""
        return self.is_snapshot or self.steps >= self.planned_steps

    @property
    def observation(self) -> str:
        """The observation type of training, such as "view"."""
        return str(self.settings.get("observation", "view"))

    @property
    def all_variants(self) -> list[dict[str, Any]]:
        """The variants of all stages, or `[settings]` without a curriculum."""
        return [values for stage in self.curriculum for values in stage.variants] or [self.settings]

    @property
    def team_return_factor(self) -> int:
        """The ratio of a team's finds to one agent's mean return in training."""
        return int(self.settings["n_agents"]) if self.settings.get("reward") == "finder" else 1

    def require_wrappers(self, wrapper_names: Sequence[str]) -> None:
        """Raise `ValueError` unless the user's `wrapper_names` equal the run's `wrappers`."""
        if tuple(wrapper_names) != self.wrappers:
            raise ValueError(
                f"this run was trained under the wrappers {', '.join(map(repr, self.wrappers))}. "
                "A run directory imports nothing: if you trust them, name them in that order with "
                "--wrapper or wrappers="
                if self.wrappers
                else f"this run was trained under no wrapper, not {', '.join(wrapper_names)}"
            )

    def require_network(self, network: Networks) -> None:
        """Raise `ValueError` unless the user's `network` is the run's class; None if built in."""
        if isinstance(spec := self.network.extractor, CustomNetworkSpec):
            spec.select_class(network)
        elif network is not None:
            raise ValueError("this run has a built-in network: leave out --network")

    @classmethod
    @override
    def read(cls, run_directory: Path) -> Self:
        """Read and validate the metadata of a run.

        Args:
            run_directory: The directory that contains `agent.json`.

        Returns:
            The metadata. Its settings and variants are plain values, safe to pass to an env.

        Raises:
            ValueError: If the file is missing or damaged, its env is not registered, or its
                settings contain a path, a scenario or an unknown name.
        """
        path = run_directory / METADATA_FILE
        if not path.is_file():
            nested = sorted(run_directory.glob(f"*/{METADATA_FILE}"))
            hint = f" Did you mean {nested[0].parent}?" if nested else ""
            raise ValueError(
                f"{run_directory} is not a run directory: it has no {METADATA_FILE}.{hint}"
            )
        run = super().read(path)
        if run.env_id not in ENVS:
            raise ValueError(
                f"{run_directory} was trained on a custom env. A run directory imports nothing: "
                f"if you trust it, name the env as {f'{run.env_module}:{run.env_id}'!r}"
                if run.env_module
                else f"{run_directory} was trained on an unknown env, {run.env_id!r}"
            )
        try:
            for values in [run.settings, *(run.all_variants if run.curriculum else ())]:
                parse_stored_settings(run.env_id, values)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        return run

    def save(self, run_directory: Path) -> None:
        """Write `agent.json` in `run_directory` atomically."""
        indent = 2 if len(self.model_dump_json()) <= _MAX_INDENTED_LENGTH else None
        write_json(
            run_directory / METADATA_FILE, self.FORMAT, self.model_dump(), indent, self.VERSION
        )


class CurvePoint(Record):
    """One point of a learning curve.

    Attributes:
        steps: The training steps so far.
        seconds: The wall-clock training time so far.
        mean_return: The mean return of the episodes that ended since the previous point.
    """

    steps: int
    seconds: float
    mean_return: float


class LearningCurve(Document):
    """The content of `curve.json`: `points`, in order of steps."""

    FORMAT = "learning curve"

    points: list[CurvePoint]

    @classmethod
    def from_directory(cls, run_directory: Path) -> Self:
        """Return the curve in `run_directory`, which is empty until the first episodes end."""
        path = run_directory / CURVE_FILE
        return cls.read(path) if path.exists() else cls(points=[])


def write_arrays(
    path: Path, arrays: Mapping[str, Array], wrapper_statistics: Mapping[str, Array] | None = None
) -> None:
    """Replace `path` atomically with an npz archive of `arrays` and `wrapper_statistics`."""
    extra = {_STATISTICS_PREFIX + name: array for name, array in (wrapper_statistics or {}).items()}
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays, **extra)
    write_atomically(path, archive.getvalue())


def read_arrays(path: Path) -> dict[str, Array]:
    """Read an npz archive.

    Args:
        path: The archive.

    Returns:
        All its arrays, by name.

    Raises:
        ValueError: If the file is missing or damaged, or an array would need unpickling.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except FileNotFoundError:
        raise ValueError(f"{path} is missing") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def pop_wrapper_statistics(arrays: dict[str, Array]) -> dict[str, Array]:
    """Remove from an archive's `arrays` the statistics that `write_arrays` added; return them."""
    names = [name for name in arrays if name.startswith(_STATISTICS_PREFIX)]
    return {name.removeprefix(_STATISTICS_PREFIX): arrays.pop(name) for name in names}


def read_weights(
    run_directory: Path, run: RunMetadata
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Read and validate `weights.npz`.

    Args:
        run_directory: The directory that contains it.
        run: The metadata in that directory.

    Returns:
        The arrays of `run.network.get_weight_shapes()` and of any user's extractor, and the
        wrappers' statistics.

    Raises:
        ValueError: If the archive is missing or damaged, or does not match `run`.
    """
    path = run_directory / WEIGHTS_FILE
    weights = read_arrays(path)
    for name, array in weights.items():
        allowed_types = "biuf" if name.startswith((_STATISTICS_PREFIX, EXTRACTOR_PREFIX)) else "f"
        if array.dtype.kind not in allowed_types or not np.isfinite(array).all():
            raise ValueError(f"{path} is damaged: {name} does not hold finite numbers")
    wrapper_statistics = pop_wrapper_statistics(weights)
    shapes = {
        name: array.shape
        for name, array in weights.items()
        if not (run.network.is_custom and name.startswith(EXTRACTOR_PREFIX))
    }
    if shapes != run.network.get_weight_shapes():
        raise ValueError(f"{path} does not hold the network that {METADATA_FILE} describes")
    if run.has_wrapper_statistics and not wrapper_statistics:
        raise ValueError(f"{path} lacks the wrapper statistics that {METADATA_FILE} declares")
    return weights, wrapper_statistics
