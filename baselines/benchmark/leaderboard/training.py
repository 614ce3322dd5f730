"""What the leaderboard records about the training of a run."""

import hashlib
from pathlib import Path

import numpy as np

from baselines.agents.run_directory import WEIGHTS_FILE, LearningCurve, RunMetadata, read_arrays
from search_envs.core.resolver import parse_stored_settings, resolve_settings

_CURVE_POINT_COUNT = 20
_FEATURE_DESCRIPTIONS = {
    "odometry_map": "an odometry map",
    "spatial_memory": "a spatial memory",
    "team_critic": "a team critic",
}
"""The boolean hyperparameters that a description mentions, by name."""


def describe_training(run: RunMetadata, env_id: str) -> str:
    """Return the method, budget and settings of `run`, for a row on `env_id`."""
    stages = []
    if origin := run.origin:
        env_clause = "" if origin.env_id == run.env_id else f" on {origin.env_id}"
        stages.append(f"starts from {origin.agent} ({_format_steps(origin.steps)}{env_clause})")
    if teacher := run.hyperparameters.get("teacher"):
        stages.append(f"imitates {teacher}")
    method = ", then ".join([*stages, run.algorithm if stages else f"{run.algorithm} from scratch"])
    budget = _format_steps(run.planned_steps)
    if run.is_snapshot and run.steps < run.planned_steps:
        budget = f"a checkpoint at {run.steps / 1e6:.3g}M of {budget}"
    env_clause = "" if run.env_id == env_id else f" on {run.env_id}"
    changes = [
        text for name, text in _FEATURE_DESCRIPTIONS.items() if run.hyperparameters.get(name)
    ]
    changes += [] if run.observation == "view" else [f"observation={run.observation}"]
    changes += ["variants"] if run.curriculum else _list_changed_settings(run)
    settings_clause = f" with {', '.join(changes)}" if changes else ""
    return f"{method}, {budget}{env_clause}{settings_clause}"


def summarize_curve(run: RunMetadata, directory: Path) -> tuple[tuple[int, float], ...]:
    """Downsample a learning curve.

    Args:
        run: The metadata.
        directory: The run directory.

    Returns:
        Pairs of steps and the team's mean return. Empty unless `run` was trained from scratch.
    """
    curve = LearningCurve.from_directory(directory)
    points = np.array([(point.steps, point.mean_return) for point in curve.points])
    if not len(points) or run.origin or run.hyperparameters.get("teacher"):
        return ()
    chunks = np.array_split(points, min(len(points), _CURVE_POINT_COUNT))
    means = (chunk.mean(axis=0) for chunk in chunks)
    return tuple((round(steps), round(run.team_return_factor * mean, 3)) for steps, mean in means)


def compute_weights_digest(directory: Path) -> str:
    """Return 16 hex digits that identify the arrays in the run `directory`'s `weights.npz`."""
    digest = hashlib.sha256()
    for name, array in sorted(read_arrays(directory / WEIGHTS_FILE).items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:16]


def _format_steps(step_count: int) -> str:
    return f"{step_count / 1e6:.3g}M steps"


def _list_changed_settings(run: RunMetadata) -> list[str]:
    """Describe each setting that differs from the env's default, with its value if scalar."""
    settings = parse_stored_settings(run.env_id, run.settings)
    values = settings.to_json()
    return [
        f"{name}={values[name]}" if np.isscalar(values.get(name)) else f"another {name}"
        for name in settings.list_differences(resolve_settings(run.env_id, {}))
    ]
