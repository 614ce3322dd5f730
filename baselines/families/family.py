"""The record of everything that the benchmark and the trainer know about a family of envs.

The family `name` exports its record as `baselines.<name>.FAMILY`.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from baselines.episodes.initial_states import encode_initial_state
from baselines.episodes.progress import ProgressReader, read_dict_progress
from baselines.episodes.step_metrics import PENALIZED_RETURN, StepMetric, update_first_find
from baselines.planner import Planner, Problem, Random
from search_envs.config.settings import Settings
from search_envs.core.registry import get_registration
from search_envs.core.task import Task
from search_envs.utils.arrays import Array, Indices, Observation

if TYPE_CHECKING:
    from baselines.families.navigator import BaseNavigator


@dataclass(frozen=True, kw_only=True)
class Family:
    """The facts about one family of envs, so that no shared module needs to name a family.

    Attributes:
        planners: The planner classes by name.
        default_planners: The fast planners that a benchmark runs when it is given none.
        slow_planners: Those that play fewer episodes on the leaderboard. They are listed, not
            timed, so that all machines agree.
        reference_planners: The fast planners that are drawn beside a learning curve.
        read_progress: Reads the time left from observations, to detect the start of an episode.
        navigator: The class that `baselines.Navigator` extends on the family's Gymnasium ids;
            None if the family supports no navigator.
        shipped_agents: By id, the directory under `baselines/agents/shipped` that holds its `ppo`.
        get_reference_id: Given an id and its settings, returns the id whose tuned parameters and
            shipped agent apply.
        reward_settings: The costs that the env subtracts from the reward. An agent refuses a value
            above the one that it was trained with.
        view_per_vehicle: Whether each component of a `MultiDiscrete` action controls a vehicle
            that has its own view.
        read_action_masks: Given views of shape (batch, size), returns boolean masks of shape
            (batch, actions); None if an agent need not obey masks.
        get_turns: Given the task, returns the vehicle that the next action of each world controls,
            shape (worlds,); None if an action controls all of them, or each has its own.
        raw_observation: The observation type that begins with `world.raw`'s layout, if the
            sensors' footprints are fixed. A spatial memory reads it.
        has_flying_view: Whether the view begins with the layout of `world.view`. An odometry map
            reads it.
        symmetric: Whether training may mirror the view and the actions.
        has_individual_rewards: Given the settings, returns whether a team's return is the sum of
            its agents' rewards. Otherwise the reward is shared, and the return is their mean.
        get_final_observation: Given the task, returns the "full" observation of every world on
            which a policy's `estimate` is scored; None if estimates are not scored.
        score_estimates: Given the task, world indices of shape (n,) and a policy's estimates of
            shape (n, cells), returns the metrics that they replace, each of shape (n,).
        ablation_settings: The settings of sensing, belief, radio and reward. They move no target
            and no launch, so `compare` pairs results that differ in them.
        implicit_settings: The values that `compare` assumes for an id that lacks these settings.
        encode_initial_state: Given a task that was just reset, returns integers of shape
            (worlds, n) that identify each episode's targets and launch; None if they are unknown.
        count_levels: Given the settings, returns the size of their finite level set, or 0. An
            evaluation passes the reset option `level`, to play each once before any repeats.
        get_loss_penalty: Given the settings, returns the amount that each lost or stranded
            vehicle subtracts from `penalized_return`.
        benchmark_settings: The leaderboard's overrides of the defaults, such as held-out levels.
        step_metrics: The metrics that are updated at every step, by name. They apply to a task
            whose metrics include `found`.
        ranking_metric: The metric that orders the leaderboard.
        unsaturated_ids: The ids on which the best known policy leaves room for improvement.
        timed_shapes: The grid shapes, beside the default, on which the envs are timed.
        planner_shape: The larger grid shape on which the planners are timed.
        timed_target_count: The large `n_targets` with which the envs are timed.
    """

    planners: Mapping[str, type[Planner]]
    default_planners: tuple[str, ...] = ("random",)
    slow_planners: tuple[str, ...] = ()
    reference_planners: tuple[str, ...] = ("random",)
    read_progress: ProgressReader = read_dict_progress
    navigator: type[BaseNavigator] | None = None

    shipped_agents: Mapping[str, str] = field(default_factory=dict)
    get_reference_id: Callable[[str, Any], str] = lambda env_id, _settings: env_id
    reward_settings: tuple[str, ...] = ()
    view_per_vehicle: bool = False
    read_action_masks: Callable[[Array], Array] | None = None
    get_turns: Callable[[Any], Array | None] = lambda task: task.turn
    raw_observation: str | None = None
    has_flying_view: bool = False
    symmetric: bool = False

    has_individual_rewards: Callable[[Any], bool] = lambda settings: (
        getattr(settings, "reward", None) == "finder"
    )
    get_final_observation: Callable[[Any], Observation] | None = None
    score_estimates: Callable[[Any, Indices, Array], dict[str, Array]] | None = None
    ablation_settings: tuple[str, ...] = ()
    implicit_settings: Mapping[str, Any] = field(default_factory=dict)
    encode_initial_state: Callable[[Any], Array] | None = encode_initial_state
    count_levels: Callable[[Any], int] = lambda _settings: 0
    get_loss_penalty: Callable[[Any], float] = lambda _settings: 0.0
    benchmark_settings: Mapping[str, Any] = field(default_factory=dict)
    step_metrics: Mapping[str, StepMetric] = field(
        default_factory=lambda: {"first_find": update_first_find}
    )
    ranking_metric: str = PENALIZED_RETURN
    unsaturated_ids: tuple[str, ...] = ()
    timed_shapes: tuple[tuple[int, int], ...] = ((7, 13), (100, 37), (256, 256))
    planner_shape: tuple[int, int] = (100, 37)
    timed_target_count: int = 200


NO_FAMILY = Family(planners={"random": Random}, encode_initial_state=None)
"""The record for a user's task that extends no built-in id."""


def get_family(env_id: str) -> Family:
    """Return the record of the family of `env_id`; raise `ValueError` if the id is unknown."""
    name = get_registration(env_id).family
    family: Family = importlib.import_module(f"baselines.{name}").FAMILY if name else NO_FAMILY
    return family


def resolve_reference_id(env_id: str, settings: Any) -> str:
    """Return the id whose tuned parameters and shipped agent serve `env_id` under `settings`."""
    return get_family(env_id).get_reference_id(get_registration(env_id).parent or env_id, settings)


def make_problem[S: Settings](
    task: Task[S], wrappers: tuple[str, ...] = (), driver: Any = None
) -> Problem[S]:
    """Return what a planner may know about a task.

    Args:
        task: The task, whose secret settings are withheld.
        wrappers: The names of the wrappers between the task and the planner, innermost first.
        driver: The task inside those wrappers, from `make_driver`, if they may change its spaces.

    Returns:
        The problem, with the spaces of `driver`, or else of `task`.
    """
    interface = driver or task
    return Problem(
        task.env_id,
        task.settings.without_secrets(),
        interface.observation_space,
        interface.action_space,
        interface.has_masks,
        wrappers,
        get_family(task.env_id).read_progress,
    )
