"""The messages about runs, and the plot of the learning curve beside the planners' returns."""

from collections.abc import Mapping
from pathlib import Path

from baselines.agents.run_directory import LearningCurve, RunMetadata
from baselines.benchmark.estimates import Estimate
from baselines.benchmark.parallel import limit_blas_threads
from baselines.cli.common import print_message
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.families.family import get_family
from baselines.policies import catalog
from baselines.rollout import Rollout
from search_envs.config.settings import omit_observation
from search_envs.core.factory import make_task
from train.evaluations import BEST_DIRECTORY, EvaluationLog

PLOT_FILE = "curve.png"

_REFERENCE_SEED = 1  # seed 0 is for reported results
_MAX_EPISODES = 200
_MAX_BYTE_STEPS = 2 * 10**8
"""The limit on bytes per world times steps, which takes a planner about a second."""


def describe_run(root: Path, run: RunMetadata) -> str:
    """Return the line that announces the training of `run` in the directory `root`."""
    origin = f" from {run.origin.agent} ({run.origin.steps:,} steps)" if run.origin else ""
    return (
        f"Training {run.algorithm}{origin} on {run.env_id} for {run.planned_steps:,} steps, "
        f"in {root}"
    )


def report_runs(runs: Mapping[Path, RunMetadata], print_outcome: bool) -> None:
    """Plot the learning curve of each of `runs`, by directory; if `print_outcome`, print it too."""
    first_directory, first_run = next(iter(runs.items()))
    returns = evaluate_reference_planners(first_run)
    for directory, run in runs.items():
        plot_learning_curve(directory, run, {name: item.mean for name, item in returns.items()})
    if not print_outcome:
        return
    for directory, run in runs.items():
        last_return = ", no episode ended: add --steps, or lower the hyperparameter num_envs"
        if points := LearningCurve.from_directory(directory).points:
            last_return = f", return {points[-1].mean_return * run.team_return_factor:.2f}"
        note = "" if run.finished else ", stopped by a callback"
        print_message(
            f"{directory}: {run.steps:,} steps in {run.seconds:,.0f} s{last_return}{note}"
        )
        if best := EvaluationLog.from_directory(directory).best:
            has_penalty = PENALIZED_RETURN in best.metrics
            penalized = f"penalized {best.penalized_return:.2f}, " if has_penalty else ""
            print_message(
                f"{directory / BEST_DIRECTORY}: evaluation return {best.mean_return:.2f}, "
                f"{penalized}at {best.steps:,} steps"
            )
    if returns:
        print_message("Planners: " + ", ".join(f"{name} {item}" for name, item in returns.items()))
    print_message(f"Learning curve: {first_directory / PLOT_FILE}")


def evaluate_reference_planners(run: RunMetadata) -> dict[str, Estimate]:
    """Return the mean return of each fast planner under the settings of `run`, by name.

    The result is empty for a run with wrappers or variants.
    """
    if run.wrappers or run.curriculum:  # the curve's returns are then not comparable
        return {}
    settings = omit_observation(run.settings)
    task = make_task(run.env_id, 1, settings)
    episode_budget = _MAX_BYTE_STEPS // (task.bytes_per_world(task.settings) * task.max_steps)
    episodes = range(max(1, min(episode_budget, _MAX_EPISODES)))
    planners = catalog.list_planners(run.env_id, task.settings)
    estimates = {}
    with limit_blas_threads():
        for name in filter(planners.__contains__, get_family(run.env_id).reference_planners):
            rollout = Rollout.of(name, run.env_id, episodes, _REFERENCE_SEED, **settings)
            while not rollout.task.done.all():
                rollout.step()
            estimates[name] = Estimate.from_samples(rollout.returns())
    return estimates


def plot_learning_curve(
    directory: Path, run: RunMetadata, reference_returns: dict[str, float]
) -> None:
    """Write `curve.png` for a run.

    Args:
        directory: The run directory.
        run: Its metadata.
        reference_returns: Mean returns to draw as horizontal lines, by planner name.
    """
    from matplotlib.ticker import EngFormatter

    from baselines.benchmark import plots

    figure, (axes,) = plots.create_figure(size=(7.5, 4.2))
    points = LearningCurve.from_directory(directory).points
    steps = [point.steps for point in points]
    returns = [point.mean_return * run.team_return_factor for point in points]
    axes.plot(steps, returns, color=plots.choose_color("ppo"), label=f"{run.algorithm}, exploring")
    if evaluations := EvaluationLog.from_directory(directory).evaluations:
        axes.plot(
            [item.steps for item in evaluations],
            [item.mean_return for item in evaluations],
            color=plots.choose_color("ppo"),
            linestyle=":",
            marker="o",
            markersize=4,
            clip_on=False,
            label="evaluation",
        )
    for name in sorted(reference_returns, key=reference_returns.__getitem__, reverse=True):
        axes.axhline(
            reference_returns[name], color=plots.choose_color(name), linestyle="--", label=name
        )
    axes.set(xlabel="training steps", ylabel="mean return", xlim=(0, max(run.steps, 1)))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.set_title(f"{run.env_id}: seed {run.seed}, {run.seconds:,.0f} s of training")
    figure.legend(loc="outside right center", frameon=False)
    plots.save_figure(figure, directory / PLOT_FILE)
