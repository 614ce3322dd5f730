"""Plays one episode under several policies side by side, for frames, figures and routes."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from baselines.benchmark.result_record import format_label
from baselines.families.family import get_family
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import MAX_EPISODES, Rollout
from baselines.routes import StepDetails
from search_envs.config.checks import raise_invalid_value, whole
from search_envs.render.frame import draw
from search_envs.render.scene import Scene, Vehicle
from search_envs.render.tiles import tile_frames
from search_envs.utils.arrays import Array

MAX_POLICIES = 9
MAX_GIF_FRAMES = 257

_ABSENT_VEHICLE = Vehicle(None)


class PolicyReplay:
    """One policy's episode, with a log of its steps.

    Args:
        title: The policy's name.
        rollout: A rollout of one world, just after its reset.
        agent: The index of the agent whose belief is drawn.

    Attributes:
        label: `title`, with a note if the policy's training did not end.
        rollout: The rollout.
        scene: The scene of the latest step.
    """

    def __init__(self, title: str, rollout: Rollout, agent: int) -> None:
        self.label = format_label(title, unfinished=rollout.assignment.unfinished)
        self.rollout, self._agent = rollout, agent
        self._family = get_family(rollout.assignment.env_id)
        self._poses: list[list[tuple[int, int, int]]] = []
        self._details: list[list[StepDetails]] = []
        self.scene: Scene = rollout.task.scene(0, agent)
        self._log_step({})

    @property
    def is_running(self) -> bool:
        """Whether the episode has steps left."""
        return not self.rollout.task.done[0]

    def step(self) -> None:
        """Take and log one step; raise `ValueError` if the policy returns an invalid action."""
        task = self.rollout.task
        turns = self._family.get_turns(task)
        turn = None if turns is None else int(turns[0])
        self.rollout.step()
        self.scene = task.scene(0, self._agent)
        # A simultaneous team has an agent axis. A central controller's action has a part for each.
        is_central = self._family.view_per_vehicle and task.actions.size == len(self.scene.vehicles)
        vehicle_count = task.team_size or (task.actions.size if is_central else 1)
        actions = task.actions[0].reshape(vehicle_count, -1).tolist()
        rewards = np.broadcast_to(self.rollout.driver.task_rewards[0], vehicle_count).tolist()
        self._log_step(
            {
                index: StepDetails(tuple(action), reward)
                for index, (action, reward) in enumerate(
                    zip(actions, rewards, strict=True), start=turn or 0
                )
            }
        )

    def get_route(self) -> tuple[Array, list[list[StepDetails]]]:
        """Return the steps so far, as the `poses` and the `details` of `routes.write_routes`."""
        vehicle_count = max(map(len, self._poses))
        poses = np.full((len(self._poses), vehicle_count, 3), -1, np.int64)
        for step, vehicles in enumerate(self._poses):
            poses[step, : len(vehicles)] = np.reshape(vehicles, (-1, 3))
        return poses, [
            step + [StepDetails()] * (vehicle_count - len(step)) for step in self._details
        ]

    def _log_step(self, decisions: Mapping[int, StepDetails]) -> None:
        """Log the vehicles of `scene`, with the action and reward of those in `decisions`."""
        missing_count = max(decisions, default=-1) + 1 - len(self.scene.vehicles)
        poses, details = [], []
        for index, vehicle in enumerate([*self.scene.vehicles, *[_ABSENT_VEHICLE] * missing_count]):
            heading = -1 if vehicle.heading is None else vehicle.heading
            poses.append((*(vehicle.cell or (-1, -1)), heading))
            details.append(
                decisions.get(index, StepDetails())._replace(
                    altitude=vehicle.altitude,
                    charge=vehicle.charge,
                    lost=None if vehicle.charge is None else vehicle.lost,
                )
            )
        self._poses.append(poses)
        self._details.append(details)


class Replay:
    """One benchmark episode under several policies. It can be played once.

    Args:
        assignments: From 1 to `MAX_POLICIES` policies, by title.
        episode: The episode's index.
        seed: The benchmark seed.
        agent: The index of the agent whose belief is drawn.

    Attributes:
        policies: Each policy's episode, by title.

    Raises:
        ValueError: If the number of `assignments`, `episode`, `seed` or `agent` is out of range.
    """

    def __init__(
        self, assignments: Mapping[str, PolicyAssignment], episode: int, seed: int, agent: int
    ) -> None:
        validate_policy_count(len(assignments))
        agent = whole(0, next(iter(assignments.values())).n_agents - 1)("agent", agent)
        episode = whole(0, MAX_EPISODES - 1)("episode", episode)
        self.policies = {
            title: PolicyReplay(
                title, Rollout(assignment, range(episode, episode + 1), seed), agent
            )
            for title, assignment in assignments.items()
        }
        self._max_steps = max(policy.rollout.task.max_steps for policy in self.policies.values())

    def render_frames(self, max_frames: int | None = None) -> Iterator[Array]:
        """Play the episode to its end. A policy that ends early keeps its last image.

        Args:
            max_frames: If the episode could have more frames, steps are skipped at even intervals.

        Yields:
            RGB images, uint8 of shape (height, width, 3), with a tile per policy.
        """
        stride = 1 if max_frames is None else math.ceil(self._max_steps / (max_frames - 1))
        final_images: dict[PolicyReplay, Array] = {}
        for step in self._iterate_steps():
            if step % stride and self._list_running():
                continue
            images = {
                policy: final_images[policy]
                if policy in final_images
                else draw(policy.scene, policy.label)
                for policy in self.policies.values()
            }
            final_images = {policy: images[policy] for policy in images if not policy.is_running}
            yield tile_frames(list(images.values()))

    def advance_to_step(self, step: int | None) -> None:
        """Play the episode until `step`, or else its end. A policy may end before the others.

        Raises:
            ValueError: If `step` is negative, or every policy's episode ends before it.
        """
        if step is not None:
            step = whole(0, self._max_steps)("step", step)
        for current_step in self._iterate_steps():
            if current_step == step:
                return
        if step is not None:
            raise_invalid_value("step", f"at most {current_step}, where this episode ends", step)

    def _iterate_steps(self) -> Iterator[int]:
        """Yield the number of steps taken, first at once and then after each step, to the end."""
        yield 0
        for step in range(1, self._max_steps + 1):
            if not (running := self._list_running()):
                return
            for policy in running:
                policy.step()
            yield step

    def _list_running(self) -> list[PolicyReplay]:
        return [policy for policy in self.policies.values() if policy.is_running]


def validate_policy_count(count: int) -> None:
    """Raise `ValueError` unless `count` policies fit side by side."""
    if not 1 <= count <= MAX_POLICIES:
        raise ValueError(
            f"a replay shows at least 1 and at most {MAX_POLICIES} policies, not {count}"
        )
