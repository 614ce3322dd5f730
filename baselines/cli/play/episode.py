"""One benchmark episode under keyboard control: from key presses to actions and hints."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from baselines.cli.common import EnvOptions
from baselines.policies.assignment import PolicyAssignment
from baselines.rollout import Rollout
from search_envs.config.sensor import STEP_OFFSETS
from search_envs.flight.keyboard import get_action_keys
from search_envs.flight.task import Flight
from search_envs.mission.actions import MissionAction, compute_next_altitude
from search_envs.mission.task import MissionFlight
from search_envs.render.scene import Scene, Vehicle, format_altitude
from search_envs.render.window import pygame
from search_envs.world.actions import Action
from search_envs.world.grid import HEADING

_DIRECTIONS = ("north", "east", "south", "west")


class Control(NamedTuple):
    """One choice of the user.

    Attributes:
        label: Its name on the screen.
        keys: The pygame key codes that select it.
        action: The env's action under the current heading.
        direction: 0 to 3 for a move north, east, south or west; else None.
        is_allowed: Whether the action mask allows it.
    """

    label: str
    keys: tuple[int, ...]
    action: int
    direction: int | None
    is_allowed: bool


class Battery(NamedTuple):
    """A battery's `charge` and `capacity`, and the `return_cost` of landing at a base."""

    charge: int
    capacity: int
    return_cost: int


class KeyboardEpisode:
    """An episode in which each key press chooses one vehicle's action.

    The keys move by the compass, as the map is drawn, whereas the env's actions are relative to the
    heading. Under a central controller the vehicles are given their actions in turn, and the world
    steps after the last.

    Args:
        options: A single-agent flying or mission env.
        episode: The index of the benchmark's episode.
        seed: The benchmark's seed.

    Attributes:
        rollout: The episode, in a batch of one world.
        task: The rollout's task.
        hint: Why the latest key press was refused or did not move the vehicle; else "".
        latest_finds: The number of targets that the latest key press found.
        find_count: The number found in all steps.

    Raises:
        ValueError: If a setting, `episode` or `seed` is invalid.
    """

    def __init__(self, options: EnvOptions, episode: int, seed: int) -> None:
        self._pending_actions: list[int] = []
        assignment = PolicyAssignment.resolve(
            self._get_joint_action, options.env_id, None, options.overrides
        )
        self.rollout = Rollout(assignment, range(episode, episode + 1), seed)
        self.task = cast("Flight[Any]", self.rollout.task)
        self.hint, self.latest_finds, self.find_count = "", 0, 0

    @property
    def vehicle_index(self) -> int:
        """The vehicle that the next key press controls."""
        return len(self._pending_actions)

    def list_controls(self) -> list[Control]:
        """Return a control for each action of the current vehicle, in the compass's order."""
        task = self.task
        heading = task.world.poses[0, self.vehicle_index, HEADING].item()
        is_allowed = np.ones(len(task.action_enum), np.bool_)
        if task.has_masks:
            masks = task.action_masks(task.all_rows).reshape(-1, len(is_allowed))
            is_allowed[:] = masks[self.vehicle_index]
        controls = []
        for value, keys in get_action_keys(task.action_enum).items():
            if value < Action.HOVER:
                label, action, direction = _DIRECTIONS[value], (value - heading) % 4, value
            else:
                label, action, direction = task.action_enum(value).name.lower(), value, None
            controls.append(Control(label, keys, action, direction, bool(is_allowed[action])))
        return controls

    def get_battery(self) -> Battery | None:
        """Return the state of the battery, or None unless the env is a mission."""
        if not isinstance(task := self.task, MissionFlight):
            return None
        aircraft, (row, column, _) = task.mission.aircraft[0, 0], task.world.poses[0, 0]
        distance = task.world.grid.to_maps(task.mission.homeward[0])[row, column]
        return_cost = int(distance + aircraft["altitude"])
        return Battery(int(aircraft["charge"]), task.settings.battery, return_cost)

    def make_scene(self) -> Scene:
        """Return what the agent knows, with the moves that await the other vehicles' applied."""
        scene = self.task.make_agent_scene(0)
        vehicles = list(scene.vehicles)
        for index, action in enumerate(self._pending_actions):
            vehicles[index] = _predict_move(scene, vehicles[index], action)
        if len(vehicles) > 1:
            vehicles[self.vehicle_index] = replace(vehicles[self.vehicle_index], is_selected=True)
        return replace(scene, vehicles=vehicles)

    def handle_key(self, key: int) -> None:
        """Apply the control of the pygame code `key`, or set `hint` if it is refused."""
        if key == pygame.K_BACKSPACE and self._pending_actions:
            self._pending_actions.pop()
            self.hint = ""
            return
        control = next((entry for entry in self.list_controls() if key in entry.keys), None)
        if control is None:
            return
        scene = self.task.make_agent_scene(0)
        vehicle = scene.vehicles[self.vehicle_index]
        self.hint, self.latest_finds = self._format_refusal(control, vehicle), 0
        if self.hint:
            return
        is_move = control.direction is not None
        if is_move and _predict_move(scene, vehicle, control.action).cell == vehicle.cell:
            self.hint = f"The cell to the {control.label} is closed, so the UAV stayed in its cell."
        self._pending_actions.append(control.action)
        if len(self._pending_actions) == self.task.settings.n_agents:
            self.rollout.step()
            self._pending_actions.clear()
            self.latest_finds = int(self.task.world.finds.sum())
            self.find_count += self.latest_finds

    def _get_joint_action(self, observation: Any) -> Any:
        """The rollout's policy, which ignores `observation`."""
        return np.reshape(self._pending_actions, self.task.action_space.shape or ())

    def _format_refusal(self, control: Control, vehicle: Vehicle) -> str:
        """Return why `control` is refused for `vehicle`, or "" if it is not."""
        altitude, action = vehicle.altitude, control.action
        if (
            altitude is not None
            and action in (MissionAction.CLIMB, MissionAction.DESCEND)
            and compute_next_altitude(altitude, action) == altitude
        ):
            return f"Cannot {control.label}: the altitude is already {format_altitude(vehicle)}."
        if control.is_allowed:
            return ""
        allowed = ", ".join(entry.label for entry in self.list_controls() if entry.is_allowed)
        verb = control.label if control.direction is None else f"fly {control.label}"
        cause = "the charge would not last back to the base (H)"
        if self.get_battery() is None:
            cause = "the action mask forbids it"
        return f"Cannot {verb}: {cause}. Allowed: {allowed}."


def _predict_move(scene: Scene, vehicle: Vehicle, action: int) -> Vehicle:
    """Return `vehicle` after `action` on the map of `scene`, without a new footprint."""
    if action >= Action.HOVER or vehicle.cell is None or vehicle.heading is None:
        return vehicle
    heading = (vehicle.heading + action) % 4
    row, column = (vehicle.cell + STEP_OFFSETS[heading]).tolist()
    row_count, column_count = scene.mean.shape
    is_open = (0 <= row < row_count and 0 <= column < column_count) and not any(
        region is not None and region[row, column] for region in (scene.no_fly, scene.blocked)
    )
    cell = (row, column) if is_open else vehicle.cell
    return replace(vehicle, cell=cell, heading=heading, trail=np.vstack([vehicle.trail, cell]))
