"""The checkpoint: all state that resuming needs, in one archive that is replaced atomically.

Its arrays are the fields of `Header`, "policy/NAME" for each parameter, and
"optimiser/INDEX/NAME" for Adam's state. Version 2 adds the wrappers' statistics; a checkpoint
without any is written as version 1.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, ValidationError
from stable_baselines3.common.policies import BasePolicy

from baselines.agents.run_directory import pop_wrapper_statistics, read_arrays, write_arrays
from baselines.storage.json_files import Record, format_validation_error
from search_envs.utils.arrays import Array

CHECKPOINT_FILE = "checkpoint.npz"


class Header(Record):
    """A checkpoint's format `version`, and the `steps` and `seconds` of training that it holds."""

    version: Literal[1, 2] = 1
    steps: NonNegativeInt
    seconds: NonNegativeFloat


def save_checkpoint(
    run_directory: Path,
    policy: BasePolicy,
    steps: int,
    seconds: float,
    wrapper_statistics: Mapping[str, Array],
) -> None:
    """Write the checkpoint of a run.

    Args:
        run_directory: The destination directory.
        policy: Provides the parameters and the optimizer's state.
        steps: The steps trained so far.
        seconds: The training time so far.
        wrapper_statistics: The running statistics of the env's wrappers, by name.

    Raises:
        ValueError: If a value is not finite. The previous checkpoint then stays.
    """
    tensors = {_to_stored_name(name): value for name, value in policy.state_dict().items()}
    for index, moments in policy.optimizer.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    if not all(np.isfinite(array).all() for array in {**arrays, **wrapper_statistics}.values()):
        raise ValueError(f"training diverged by step {steps:,}: try a lower learning_rate")
    header = Header(version=2 if wrapper_statistics else 1, steps=steps, seconds=seconds)
    header_arrays = {name: np.array(value) for name, value in header}
    write_arrays(run_directory / CHECKPOINT_FILE, header_arrays | arrays, wrapper_statistics)


def restore_checkpoint(run_directory: Path, policy: BasePolicy) -> dict[str, Array]:
    """Load a checkpoint's parameters and optimizer state.

    Args:
        run_directory: The directory that contains the checkpoint.
        policy: Updated in place.

    Returns:
        The wrappers' statistics. A checkpoint of version 1 has none.

    Raises:
        ValueError: If the file is missing or damaged, or its arrays do not match `policy`.
    """
    path = run_directory / CHECKPOINT_FILE
    arrays = read_arrays(path)
    optimizer_state = policy.optimizer.state_dict()
    for name, array in arrays.items():
        match name.split("/"):
            case ["optimiser", index, key]:
                optimizer_state["state"].setdefault(int(index), {})[key] = torch.from_numpy(array)
    try:
        policy.load_state_dict(
            {name: torch.from_numpy(arrays[_to_stored_name(name)]) for name in policy.state_dict()}
        )
    except KeyError, RuntimeError:
        raise ValueError(f"{path} belongs to another network than this run's") from None
    policy.optimizer.load_state_dict(optimizer_state)
    return pop_wrapper_statistics(arrays)


def read_header(run_directory: Path) -> Header:
    """Return the checkpoint's header in `run_directory`; raise `ValueError` if it is invalid."""
    path = run_directory / CHECKPOINT_FILE
    values = {name: array.tolist() for name, array in read_arrays(path).items() if "/" not in name}
    try:
        return Header.model_validate(values)
    except ValidationError as error:
        raise ValueError(f"{path} is damaged: {format_validation_error(error)}") from None


def _to_stored_name(name: str) -> str:
    """Return a parameter's name in the archive, where `lstm_encoder` is called `recall`."""
    return "policy/" + name.replace("lstm_encoder.", "recall.")
