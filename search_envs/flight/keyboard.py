"""The keyboard controls of the flying tasks. Import it late, since it loads pygame."""

from enum import IntEnum
from typing import Any

import numpy as np

from search_envs.core.variants import Simulation
from search_envs.flight.task import Flight
from search_envs.render.window import pygame
from search_envs.world.actions import Action

_KEYS_BY_ACTION_NAME = {
    "FORWARD": (pygame.K_UP, pygame.K_w),
    "RIGHT": (pygame.K_RIGHT, pygame.K_d),
    "BACK": (pygame.K_DOWN, pygame.K_s),
    "LEFT": (pygame.K_LEFT, pygame.K_a),
    "HOVER": (pygame.K_SPACE,),
    "CLIMB": (pygame.K_e, pygame.K_PAGEUP),
    "DESCEND": (pygame.K_q, pygame.K_PAGEDOWN),
}
_EXTRA_ACTION_KEYS = range(pygame.K_F1, pygame.K_F12 + 1)
_VEHICLE_KEYS = range(pygame.K_1, pygame.K_9 + 1)
_NO_KEY = ""
"""The empty combination. Without it, `play` takes action 0, FORWARD, while no key is held."""


def get_action_keys(action_enum: type[IntEnum]) -> dict[int, tuple[int, ...]]:
    """Return the alternative pygame key codes of each value of `action_enum`.

    The first five values are the moves of `Action`, under any names. The first 12 actions that
    have no standard key get F1 to F12.
    """
    names = {action.value: action.name for action in (*action_enum, *Action)}
    keys = {value: _KEYS_BY_ACTION_NAME.get(name, ()) for value, name in sorted(names.items())}
    extra_actions = [value for value, codes in keys.items() if not codes]
    extra_keys = zip(extra_actions, _EXTRA_ACTION_KEYS, strict=False)
    return keys | {value: (code,) for value, code in extra_keys}


def make_keys_to_action(task: Simulation) -> dict[tuple[int, ...] | str, Any]:
    """Implement `SearchEnv.get_keys_to_action` for `task`."""
    if not isinstance(task, Flight) or task.team_size:
        raise ValueError(
            f"{task.env_id} has no keyboard controls; expected a single-agent flying or mission "
            "id. Pass keys_to_action to gymnasium.utils.play.play"
        )
    actions: dict[tuple[int, ...] | str, int] = {
        (key,): action for action, keys in get_action_keys(task.action_enum).items() for key in keys
    }
    actions[_NO_KEY] = Action.HOVER.value
    if not task.action_space.shape:
        return dict(actions)
    vehicles = np.arange(task.settings.n_agents)
    joint_actions = {keys: np.full_like(vehicles, action) for keys, action in actions.items()}
    for vehicle, vehicle_key in zip(vehicles, _VEHICLE_KEYS, strict=False):
        joint_actions |= {
            (vehicle_key, *map(int, keys)): np.where(vehicles == vehicle, action, Action.HOVER)
            for keys, action in actions.items()
        }
    return joint_actions
