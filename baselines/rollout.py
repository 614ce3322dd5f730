"""Running a batch of the benchmark's fixed episodes, one step at a time.

rollout = Rollout.of("nominal", "UncertainSearch-v0", range(200), seed=1, horizon=32)
for step in rollout:  # 0 after the reset, then 1, 2, …
    rollout.task.scene(0)
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from baselines.agents.custom_network import Networks
from baselines.families.family import get_family
from baselines.policies.actors import ActorBatch, make_actor
from baselines.policies.assignment import AssignedPolicy, PolicyAssignment
from search_envs.adapters.wrapper_statistics import freeze_wrapper_statistics
from search_envs.adapters.wrappers import WrappedDriver, Wrapper
from search_envs.config.checks import raise_invalid_value, whole
from search_envs.core.task import Task
from search_envs.utils.arrays import Array, Indices, Observation, index_batch, merge_leading_axes

MAX_EPISODES = 1_000_000
validate_benchmark_seed = whole(0, 2**32 - 1)
_FIRST_ENV_SEED = 10**18
"""Far above the seeds that training uses, so that no agent is trained on these episodes."""
_WARM_UP_STEPS = 32


def episode_seed(seed: int, episode: int) -> int:
    """Return the env seed with which `env.reset(seed=...)` replays an evaluation's episode.

    On a finite level set, such as `levels="test"`, episode i plays level i modulo the set's size.
    To replay it, also pass `options={"level": result.metrics["level"][i]}`.

    Args:
        seed: The evaluation's seed, below 2**32.
        episode: The episode's index, below `MAX_EPISODES`.

    Raises:
        ValueError: If either is out of range.
    """
    episode = whole(0, MAX_EPISODES - 1)("episode", episode)
    return int(_FIRST_ENV_SEED + validate_benchmark_seed("seed", seed) * MAX_EPISODES + episode)


class Rollout:
    """One episode in each world of a batch. A world whose episode has ended stays unchanged.

    The policies act through any wrappers, whose statistics are frozen. Returns and metrics are
    the task's own. On a finite level set, episode i plays level i modulo the set's size.

    Args:
        assignment: The env's settings and wrappers, and the policy of each agent.
        episodes: World k runs the episode with index `episodes[k]`.
        seed: The evaluation's seed.
        task: The task of an earlier rollout of `assignment`, which saves building one.

    Attributes:
        driver: Steps the worlds through the wrappers.
        task: The worlds, beneath the wrappers.
        reset_options: The options of the reset: None, or "level", int64 (worlds,).
        observation: The current observations through the wrappers, (worlds, [agents], ...).
        actors: One per policy. A planner's actor has its `policy` and its `memory`.
        lengths: The number of steps that each episode has taken, int64 (worlds,).
        decisions: The number of actions that the policies have chosen.
        seconds: The CPU time of those decisions.

    Raises:
        ValueError: If `episodes` or `seed` is out of range.
    """

    def __init__(
        self, assignment: PolicyAssignment, episodes: range, seed: int, task: Task | None = None
    ) -> None:
        seeds = np.array([episode_seed(seed, episode) for episode in episodes], np.uint64)
        self.assignment, self._family = assignment, get_family(assignment.env_id)
        self.driver = driver = assignment.make_driver(len(episodes), task)
        freeze_wrapper_statistics(driver.wrappers)
        self.task: Task = driver.task
        level_count = self._family.count_levels(assignment.settings)
        self.reset_options = {"level": np.array(episodes) % level_count} if level_count else None
        self.observation: Observation = self._reset_worlds(seeds)
        self.actors = [
            make_actor(assigned.policy, driver, assignment.n_agents)
            for assigned in assignment.policies
        ]
        self.lengths = np.zeros(self.task.num_worlds, np.int64)
        self.decisions, self.seconds = 0, 0.0
        self._reward_sums: Array = np.zeros_like(self.task.rewards)

    @classmethod
    def of(
        cls,
        policy: Any,
        env_id: str,
        episodes: range,
        seed: int,
        *,
        parameters: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper | str] = (),
        network: Networks = None,
        **settings: Any,
    ) -> Rollout:
        """Start the episodes that `baselines.evaluate` would run.

        Args:
            policy: Any policy that `evaluate` accepts.
            env_id: A registered id.
            episodes: The indices of the episodes.
            seed: The evaluation's seed.
            parameters: A planner's parameters, by name.
            wrappers: Gymnasium vector wrappers or their "module:Class" names, innermost first.
            network: As for `evaluate`.
            settings: Values of the env's settings, by name.

        Returns:
            The rollout, after the reset.

        Raises:
            ValueError: If an argument is invalid.
        """
        assignment = PolicyAssignment.resolve(
            policy, env_id, parameters, settings, wrappers, network
        )
        return cls(assignment, episodes, seed)

    def __iter__(self) -> Iterator[int]:
        """Yield the number of steps taken, first at once and then after each step, to the end."""
        yield int(self.lengths.max())
        while not self.task.done.all():
            self.step()
            yield int(self.lengths.max())

    def warm_up(self) -> None:
        """Take enough steps that a planner has loaded the kernels of all its phases."""
        for step in self:
            if step == _WARM_UP_STEPS:
                break

    def step(self) -> None:
        """Take one step; raise `ValueError` if a policy returns an invalid action."""
        task = self.task
        observation = merge_leading_axes(self.observation) if task.team_size else self.observation
        batch = self._make_batch(observation)
        action_shape = self.driver.action_space.shape or ()
        actions = np.zeros((task.rewards.size, *action_shape), np.int64)
        for assigned, actor in zip(self.assignment.policies, self.actors, strict=True):
            is_active = actor.needs_finished_rows | ~task.done[batch.world_indices]
            indices = np.flatnonzero(is_active & assigned.agent_mask[batch.agent_indices])
            if len(indices):
                actor_batch = self._select_entries(assigned, batch, indices)
                start_time = time.process_time()
                output = actor.act(actor_batch)
                self.seconds += time.process_time() - start_time
                self.decisions += len(indices)
                actions[indices] = _validate_actions(
                    assigned, output, (len(indices), *action_shape)
                )
        is_running = ~task.done
        self.observation = self.driver.step(actions, actions.shape)[0]
        self.lengths += is_running
        self._reward_sums += self.driver.task_rewards

    def returns(self) -> Array:
        """Return the sum of the task's own rewards in each episode so far, float64 (worlds,).

        A simultaneous team gets its agents' mean if they share the reward, and else their sum.
        """
        if not self.task.team_size:
            return self._reward_sums.copy()
        combine = np.sum if self._family.has_individual_rewards(self.task.settings) else np.mean
        return np.asarray(combine(self._reward_sums, axis=1))

    def metrics(self) -> dict[str, Array]:
        """Return the task's current metrics, each of shape (worlds,).

        If the family scores estimates, those of a policy with `estimate` replace the task's own.
        """
        task, score_estimates = self.task, self._family.score_estimates
        metrics = task.metrics(task.all_rows)
        # A team is scored on its pooled readings, which cannot be passed through wrappers.
        if score_estimates is None or (self.driver.wrappers and task.turn is not None):
            return metrics
        for assigned, actor in zip(self.assignment.policies, self.actors, strict=True):
            if not hasattr(assigned.policy, "estimate"):
                continue
            batch = self._make_batch(self._get_final_observation())
            if len(indices := np.flatnonzero(assigned.agent_mask[batch.agent_indices])):
                estimates = actor.estimate(self._select_entries(assigned, batch, indices))
                for name, values in score_estimates(task, indices, estimates).items():
                    metrics[name] = metrics[name].copy()
                    metrics[name][indices] = values
        return metrics

    def _reset_worlds(self, seeds: Array) -> Observation:
        """Reset all worlds with `seeds`, uint64 (worlds,), and return their observations."""
        driver, options, rows = self.driver, self.reset_options, self.task.all_rows
        observation = driver.reset(rows, seeds, options)
        if not (options and isinstance(driver, WrappedDriver)):
            return observation
        if not np.array_equal(self.task.metrics(rows)["level"], options["level"]):
            # A wrapper dropped or replaced the option, so reset the worlds beneath it.
            driver.seed(seeds, rows)
            self.task.reset(rows, options)
            driver.restart_wrappers(rows)
        return driver.observe()

    def _get_final_observation(self) -> Observation:
        """Return the observations on which estimates are scored, in the env's observation type."""
        if self.driver.wrappers or self._family.get_final_observation is None:
            return self.observation
        observation = self._family.get_final_observation(self.task)
        return observation if self.task.settings.observation == "full" else observation["view"]

    def _make_batch(self, observation: Observation) -> ActorBatch:
        """Label `observation`, which has one entry per acting agent, with worlds and agents."""
        task = self.task
        if task.turn is not None:
            return ActorBatch(observation, task.all_rows, task.turn.astype(np.intp))
        return ActorBatch(
            observation, *np.divmod(np.arange(task.rewards.size), task.team_size or 1)
        )

    def _select_entries(
        self, assigned: AssignedPolicy, batch: ActorBatch, indices: Indices
    ) -> ActorBatch:
        """Return the entries `indices` of `batch`, with the observation type of `assigned`."""
        observation = batch.observation
        if assigned.observation != self.assignment.settings.observation:
            observation = observation["view"]
        if len(indices) < len(batch.world_indices):
            observation = index_batch(observation, indices)
        return ActorBatch(observation, batch.world_indices[indices], batch.agent_indices[indices])


def _validate_actions(assigned: AssignedPolicy, output: Any, shape: tuple[int, ...]) -> Array:
    """Reject an output that assignment into the team's actions would round or broadcast."""
    actions = np.asarray(output)
    if actions.shape != shape or actions.dtype.kind not in "iu":
        name = f"the actions of {assigned.name} for {shape[0]} observations"
        raise_invalid_value(name, f"integers of shape {shape}", output)
    return actions
