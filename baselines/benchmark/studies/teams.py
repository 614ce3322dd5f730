"""Targets found against team size and message loss, and what a team loses without a controller."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from baselines.benchmark import plots
from baselines.benchmark.evaluation import evaluate
from baselines.benchmark.results import Estimate, Result, compare
from baselines.benchmark.studies import write_study
from baselines.benchmark.tables import print_table
from search_envs.flight.settings import HardTeamSettings

TEAM, HARD = "UncertainSearchTeam-v0", "UncertainSearchTeamHard-v0"
CENTRAL = "UncertainSearchCentral-v0"
SIZES = (1, 2, 4, 8, 16)
LOSSES = (0.0, 0.2, 0.5, 0.8, 0.9, 1.0)
POLICIES = ("bayes", "nominal", "spats", "lawnmower")
CENTRAL_POLICIES = ("bayes", "nominal")
CURVE_EPISODES, GAP_EPISODES = 100, 2000

Curves = dict[str, list[Estimate]]


def run_study(
    output_directory: Path, *, episodes: int | None, seed: int, workers: int | None
) -> None:
    """Run the study, print its tables, and write its plot and results.

    Args:
        output_directory: An existing directory for teams.png and teams.json.
        episodes: The number of episodes per evaluation; None for the study's default.
        seed: The benchmark seed.
        workers: The number of processes; None to choose automatically.
    """

    def evaluate_policy(
        policy: str, env_id: str, count: int = CURVE_EPISODES, **settings: Any
    ) -> Result:
        return evaluate(policy, env_id, episodes or count, seed, workers=workers, **settings)

    def sweep_setting(
        policy: str, env_id: str, name: str, values: tuple[Any, ...]
    ) -> list[Estimate]:
        return [
            evaluate_policy(policy, env_id, **{name: value}).estimate("found") for value in values
        ]

    by_size = {policy: sweep_setting(policy, TEAM, "n_agents", SIZES) for policy in POLICIES}
    for policy in CENTRAL_POLICIES:
        by_size[f"{policy}, one controller"] = sweep_setting(policy, CENTRAL, "n_agents", SIZES)
    by_loss = {policy: sweep_setting(policy, TEAM, "message_loss", LOSSES) for policy in POLICIES}
    gaps = {
        env_id: _compute_gaps(
            evaluate_policy("nominal", env_id, GAP_EPISODES),
            evaluate_policy("nominal", CENTRAL, GAP_EPISODES, sensor=sensor),
            evaluate_policy("nominal", env_id, GAP_EPISODES, message_loss=1.0),
        )
        for env_id, sensor in ((TEAM, None), (HARD, HardTeamSettings().sensors))
    }

    _print_curves("Targets found by team size", [str(size) for size in SIZES], by_size)
    _print_curves("Targets found by message loss", [f"{loss:.0%}" for loss in LOSSES], by_loss)
    rows = [[name, *(f"{env_gaps[name]:.2f}" for env_gaps in gaps.values())] for name in gaps[TEAM]]
    print_table("Four nominal UAVs", ["", *gaps], rows)
    content = {
        "seed": seed,
        "episodes": {"curves": episodes or CURVE_EPISODES, "gaps": episodes or GAP_EPISODES},
        "team_size": {"values": SIZES, "found": by_size},
        "message_loss": {"values": LOSSES, "found": by_loss},
        "gaps": gaps,
    }
    write_study(
        output_directory,
        "teams",
        content,
        _plot_curves(by_size, by_loss, episodes or CURVE_EPISODES),
    )


def _compute_gaps(
    team: Result, controller: Result, no_radio: Result
) -> dict[str, Estimate | float]:
    return {
        "team": team.estimate("found"),
        "one controller": controller.estimate("found"),
        "no radio": no_radio.estimate("found"),
        "team ÷ controller": team.estimate("found").mean
        / max(controller.estimate("found").mean, 1e-9),
        "controller − team, paired": compare(controller, team, "found"),
        "team − no radio, paired": compare(team, no_radio, "found"),
    }


def _print_curves(title: str, columns: list[str], curves: Curves) -> None:
    rows = [[name, *(f"{point:.1f}" for point in curve)] for name, curve in curves.items()]
    print_table(title, ["policy", *columns], rows)


def _plot_curves(by_size: Curves, by_loss: Curves, episodes: int) -> Figure:
    figure, (left, right) = plots.create_figure(columns=2)
    _draw_curves(left, SIZES, by_size)
    left.set_xscale("log", base=2)
    left.set_xticks(SIZES, map(str, SIZES))
    left.set(xlabel="UAVs", ylabel="targets found", title="Team size")
    _draw_curves(right, tuple(100 * loss for loss in LOSSES), by_loss)
    right.set(xlabel="messages lost (%)", ylabel="targets found", title="Message loss, four UAVs")
    figure.legend(
        *left.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.suptitle(f"{TEAM}: mean of {episodes:,} episodes, 95% intervals")
    return figure


def _draw_curves(axes: Axes, x: tuple[float, ...], curves: Curves) -> None:
    for name, curve in curves.items():
        policy, _, controller = name.partition(",")
        means, margins = [point.mean for point in curve], [point.margin for point in curve]
        style = {"color": plots.choose_color(policy), "linestyle": "--" if controller else "-"}
        plots.plot_band(axes, x, means, margins, name, marker="o", markersize=3, **style)
    axes.set_ylim(bottom=0)
