"""Creating, finding and extending the run directories of one command, under a lock.

A second command on a directory that is training is refused. Each file is written atomically, and
nothing is pickled. A run directory holds:

- `agent.json`: the `RunMetadata`, in format version 2. Version 1 is read too. Stored settings are
  values: a run whose settings name a path or a scenario is refused, and that file is not opened.
- `weights.npz`: the policy's float32 arrays under torch's names, such as `layers.0.weight`, and any
  wrappers' statistics under `wrappers/`. An agent needs only these first two files.
- `curve.json` and `curve.png`: the mean return of the training episodes, after any wrappers. These
  episodes include exploration, so a greedy agent usually scores higher. The plot adds the
  evaluations and, without wrappers or variants, the fast planners' returns on up to 200 episodes of
  benchmark seed 1. There is no `curve.json` until an episode has ended.
- `tensorboard/`: SB3's logs.
- `checkpoint.npz`: the networks, the optimizer and the wrappers' statistics, for resuming.
- `evaluations.json` and `best/`: with `eval_interval`, each evaluation and the best agent.
- `steps-N/`: the agent as it finished at N steps, before the run was extended.

An unfinished run acts with its latest weights, and results label it as unfinished.

Resuming uses the stored options and new episodes, so the result differs from that of an
uninterrupted run. It also trains the seeds that had not begun. DQN first refills its replay buffer,
and unfinished imitation starts again. With a larger total of `steps`, the learning rate and the
entropy weight continue as if that total had been planned. They therefore rise, and the return may
dip, which is why the finished agent is first copied to `steps-N/`.

A finished run of release 0.2.0 or earlier has no checkpoint, so its critic is warmed up as in
fine-tuning. Such runs stored no wrapper statistics either, so those restart.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from baselines.agents.run_directory import METADATA_FILE, WEIGHTS_FILE, RunMetadata
from baselines.storage.json_files import Document
from baselines.storage.output_paths import lock_path, reserve_output_path
from baselines.storage.wrapper_names import contains_wrappers
from search_envs.core.registry import resolve_env_id
from search_envs.utils.files import read_bytes, write_atomically
from train.evaluations import EvaluationLog
from train.user_code import UserCode, import_object

PENDING_FILE = "seeds.json"


class PendingRuns(Document):
    """The runs to create. The file exists until all of them do, so a kill loses no seed.

    Attributes:
        run: The metadata, the same for all runs except for its seed.
        seeds: The training seeds.
    """

    FORMAT = "pending runs"

    run: RunMetadata
    seeds: list[int]

    def get_directories(self, root: Path) -> dict[int, Path]:
        """Return the run directory of each seed: `root` itself if there is only one."""
        return {seed: root / f"seed-{seed}" if len(self.seeds) > 1 else root for seed in self.seeds}


@contextlib.contextmanager
def create_run_directories(
    run: RunMetadata,
    output_directory: Path | None,
    seeds: range,
    source_directory: Path | None = None,
) -> Iterator[tuple[Path, list[Path]]]:
    """Create the directories of new runs, and hold a lock on them during the block.

    Args:
        run: The metadata of each run, except for its seed.
        output_directory: A new or empty directory; by default an unused name under `runs/`.
        seeds: One seed trains in `output_directory` itself, and several in `seed-N` under it.
        source_directory: The run of `run.origin`, whose weights each new run gets a copy of.

    Yields:
        The output directory, and the run directories in order of seed.

    Raises:
        ValueError: If `output_directory` is not empty, not writable, or locked.
    """
    default = Path("runs") / f"{run.env_id.replace('/', '-')}-{run.algorithm.lower()}"
    with reserve_output_path(
        output_directory, default, lambda root: [root / PENDING_FILE, *root.glob("[!.]*")]
    ) as root:
        pending = PendingRuns(run=run, seeds=list(seeds))
        if source_directory:
            for directory in pending.get_directories(root).values():
                _copy_weights(source_directory, directory)
        pending.write(root / PENDING_FILE)
        yield root, _list_run_directories(root)


@contextlib.contextmanager
def open_run_directories(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield `root` and its run directories under its lock; raise `ValueError` if that is held."""
    with lock_path(root / PENDING_FILE):
        yield root, _list_run_directories(root)


def prepare_resume(run_directories: Sequence[Path], user_code: UserCode, steps: int | None) -> None:
    """Check that runs can resume, and raise their planned steps.

    The agent of a finished run is kept in the subdirectory `steps-N`, since further training
    overwrites it with weights that are worse until the learning rate has decayed again.

    Args:
        run_directories: The runs.
        user_code: Must be the code that they were started with.
        steps: The new total, if any.

    Raises:
        ValueError: If `user_code` differs, `steps` is below a run's planned steps, or a run is a
            snapshot or is locked. Nothing is then changed.
    """
    with contextlib.ExitStack() as stack:
        runs = {}
        for directory in run_directories:
            stack.enter_context(lock_path(directory / METADATA_FILE))
            run = runs[directory] = RunMetadata.read(directory)
            if run.is_snapshot:
                raise ValueError(f"{directory} is a snapshot, and cannot resume: use --init-from")
            if steps is not None and steps < run.planned_steps:
                raise ValueError(
                    f"steps must be at least the {run.planned_steps:,} that {directory} was "
                    f"started with, not {steps:,}: it is the new total"
                )
            if is_pending(directory, run) or (steps or 0) > run.steps:
                _require_user_code(run, user_code)
        for directory, run in runs.items():
            if steps is not None and steps > run.planned_steps:
                if run.finished and steps > run.steps:
                    save_snapshot(directory, run, f"steps-{run.planned_steps}")
                hyperparameters = run.hyperparameters | {"steps": steps}
                run.model_copy(update={"hyperparameters": hyperparameters}).save(directory)


def is_pending(run_directory: Path, run: RunMetadata) -> bool:
    """Return whether `run`, in `run_directory`, has steps or its last evaluation left."""
    return not run.finished or EvaluationLog.from_directory(run_directory).is_due(run)


def save_snapshot(run_directory: Path, run: RunMetadata, name: str) -> None:
    """Copy the agent in `run_directory`, whose metadata is `run`, to its subdirectory `name`."""
    _copy_weights(run_directory, run_directory / name)
    run.model_copy(update={"is_snapshot": True}).save(run_directory / name)


def _copy_weights(source_directory: Path, target_directory: Path) -> None:
    write_atomically(target_directory / WEIGHTS_FILE, read_bytes(source_directory / WEIGHTS_FILE))


def _require_user_code(run: RunMetadata, user_code: UserCode) -> None:
    names = user_code.wrapper_names
    if len(names) != len(run.wrappers) or not contains_wrappers(names, run.wrappers):
        run.require_wrappers(names)
    run.require_network(import_object(user_code.network))
    if user_code.env and resolve_env_id(user_code.env) != run.env_id:
        raise ValueError(f"this run was started on {run.env_id}, not on {user_code.env}")


def _list_run_directories(root: Path) -> list[Path]:
    """Create any pending runs in `root`, and return all its run directories."""
    if (root / PENDING_FILE).exists():
        pending = PendingRuns.read(root / PENDING_FILE)
        for seed, directory in pending.get_directories(root).items():
            if not (directory / METADATA_FILE).exists():
                pending.run.model_copy(update={"seed": seed}).save(directory)
        (root / PENDING_FILE).unlink()
    directories = [path.parent for path in root.glob(f"seed-*/{METADATA_FILE}")]
    return sorted(directories, key=lambda directory: (len(directory.name), directory.name)) or [
        root
    ]
