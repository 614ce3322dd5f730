"""`get_keys_to_action`, through `gymnasium.utils.play`."""

import enum
import importlib

import gymnasium as gym
import matplotlib as mpl
import numpy as np
import pytest

from search_envs.flight.keyboard import get_action_keys
from search_envs.render.window import pygame
from search_envs.world.actions import Action
from tests.env_cases import GYMNASIUM, REGISTRATIONS

NOT_FLYING = [
    name for name in GYMNASIUM if REGISTRATIONS[name].family in ("allocation", "recovery")
]


@pytest.fixture
def play_keys(monkeypatch):
    """Return a function that holds each combination of keys for one step of Gymnasium's `play`."""
    monkeypatch.setattr(mpl, "use", lambda backend: None)  # The import would select Tk.
    play = importlib.import_module("gymnasium.utils.play").play

    def run_play(env_id, combinations):
        actions, schedule = [], iter([(), *combinations, (pygame.K_ESCAPE,)])
        held_keys = next(schedule)

        def send_next_keys(observation, next_observation, action, *results):
            nonlocal held_keys
            actions.append(np.asarray(action).tolist())
            for key in held_keys:
                pygame.event.post(pygame.Event(pygame.KEYUP, key=key))
            for key in (held_keys := next(schedule)):
                pygame.event.post(pygame.Event(pygame.KEYDOWN, key=key))

        env = gym.make(env_id, render_mode="rgb_array", render_targets=False)
        play(env, fps=1000, seed=0, callback=send_next_keys)
        return actions

    return run_play


@pytest.mark.parametrize(
    "env_id", ["UncertainSearch-v0", "UncertainSearchMemory-v0", "SearchMission-v0"]
)
def test_keys_select_moves_and_no_key_hovers(play_keys, env_id):
    keys = [pygame.K_UP, pygame.K_RIGHT, pygame.K_DOWN, pygame.K_LEFT, *b"wdsa "]
    actions = play_keys(env_id, [*zip(keys, strict=True), ()])
    assert actions == [4, 0, 1, 2, 3, 0, 1, 2, 3, 4, 4]


def test_keys_change_altitude_on_mission(play_keys):
    keys = [pygame.K_e, pygame.K_PAGEUP, pygame.K_q, pygame.K_PAGEDOWN]
    assert play_keys("SearchMission-v0", list(zip(keys, strict=True))) == [4, 5, 5, 6, 6]


def test_digit_selects_one_vehicle_of_central_controller(play_keys):
    combinations = [(pygame.K_LEFT,), (pygame.K_2,), (pygame.K_2, pygame.K_UP)]
    actions = play_keys("UncertainSearchCentral-v0", combinations)
    assert actions == [[4, 4, 4, 4], [3, 3, 3, 3], [4, 4, 4, 4], [4, 0, 4, 4]]


def test_added_actions_get_function_keys():
    actions = enum.IntEnum("Signal", [*Action.__members__, "FLARE", "CLIMB", "DROP"], start=0)
    keys = get_action_keys(actions)
    assert [keys[value][0] for value in (5, 6, 7)] == [pygame.K_F1, pygame.K_e, pygame.K_F2]


@pytest.mark.parametrize("env_id", NOT_FLYING)
def test_env_without_flight_has_no_keys(env_id):
    with pytest.raises(ValueError, match=f"{env_id} has no keyboard controls"):
        gym.make(env_id).unwrapped.get_keys_to_action()
