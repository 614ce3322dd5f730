"""`search-bench play`, driven by key events that are posted under SDL's dummy driver."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal
from typer.testing import CliRunner

import baselines
from baselines.cli import app, play
from baselines.cli.common import EnvOptions
from baselines.cli.play import screen
from baselines.cli.play.episode import KeyboardEpisode
from baselines.rollout import Rollout
from search_envs.render import style
from search_envs.render.window import KeyboardWindow, pygame
from tests.env_cases import PETTINGZOO

SOLO, MISSION = "UncertainSearch-v0", "SearchMission-v0"
COMPASS_KEYS = [pygame.K_UP, pygame.K_RIGHT, pygame.K_DOWN, pygame.K_LEFT]
ESCAPE, SPACE = pygame.K_ESCAPE, pygame.K_SPACE


@pytest.fixture
def run_play(monkeypatch):
    """Return a function that runs the command, and returns its result and the displayed frames.

    An event is posted whenever the command waits for the user. The last must close the window.
    """
    monkeypatch.setattr(play, "_FRAMES_PER_SECOND", 1e6)
    show, read_key = KeyboardWindow.show, KeyboardWindow.read_key

    def run_command(events, *arguments):
        frames, pending = [], iter(events)

        def record_frame(window, frame):
            show(window, frame)
            frames.append(frame)

        def read_posted_key(window, timeout_ms):
            if timeout_ms > 1:  # A shorter timeout is a poll during the animation.
                event = next(pending)
                is_key = isinstance(event, int)
                pygame.event.post(pygame.Event(pygame.KEYDOWN, key=event) if is_key else event)
            return read_key(window, timeout_ms)

        monkeypatch.setattr(KeyboardWindow, "show", record_frame)
        monkeypatch.setattr(KeyboardWindow, "read_key", read_posted_key)
        return CliRunner().invoke(app, ["play", *arguments]), frames

    return run_command


def has_target_marker(frame):
    return (frame == style.TARGET).all(axis=2).any()


def make_flight(env_id=SOLO, **settings):
    return KeyboardEpisode(EnvOptions(env_id, settings), 0, 0)


def send_keys(flight, *keys):
    for key in keys:
        flight.handle_key(key)


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [(SOLO, {}), (MISSION, {"levels": "test"}), ("UncertainSearchMemory-v0", {})],
)
def test_keyboard_copy_of_bayes_gets_its_benchmark_result(run_play, env_id, settings):
    settings = settings | {"horizon": 14, "n_targets": 60}
    rollout, keys = Rollout.of("bayes", env_id, range(2, 3), 5, **settings), []
    while not rollout.task.done.item():
        rollout.step()
        action, heading = rollout.task.actions.item(), rollout.task.world.poses[0, 0, 2]
        keys.append(COMPASS_KEYS[heading] if action < 4 else b" eq"[action - 4])
    metrics = baselines.evaluate("bayes", env_id, episodes=3, seed=5, **settings).metrics
    assert metrics["found"][2] > 0

    options = [f"--set={name}={value}" for name, value in settings.items()]
    result, frames = run_play([*keys, ESCAPE], "--env", env_id, "--seed=5", "--episode=2", *options)
    assert result.exit_code == 0, result.output
    level = f", level {metrics['level'][2]:.0f}" if env_id == MISSION else ""
    outcome = f"found {metrics['found'][2]:.0f} of 60 targets in 14 steps."
    assert result.stdout.splitlines() == [
        f"Episode 2{level} ({env_id}, seed 5)",
        f"You {outcome}",
        f"bayes {outcome}",
        "You and bayes tied.",
    ]
    assert list(map(has_target_marker, frames)) == [False] * 14 + [True] * (len(frames) - 14)
    # The two maps, between their titles and the panel, show the same flight and the same targets.
    assert_equal(*np.hsplit(frames[-1][36:500], 2))


def test_next_episode_adds_to_the_totals(run_play):
    events = [SPACE] * 8 + [pygame.K_n] + [SPACE] * 8 + [pygame.K_n, ESCAPE]
    result, _ = run_play(events, "--set=horizon=8", "--set=stay_weight=inf", "--policy=nominal")
    found = baselines.evaluate("nominal", episodes=2, horizon=8, stay_weight=np.inf).metrics[
        "found"
    ]
    assert "Episode 1" in result.stdout
    assert "Episode 2" not in result.stdout
    assert result.stdout.endswith(f"Total of 2 episodes: you 0, nominal {found.sum():.0f}.\n")


@pytest.mark.parametrize(
    "event", [ESCAPE, pygame.Event(pygame.WINDOWCLOSE), pygame.Event(pygame.QUIT)]
)
def test_quitting_early_prints_both_results(run_play, event):
    result, frames = run_play([SPACE, pygame.K_x, SPACE, event], "--set=horizon=8")
    assert result.exit_code == 0, result.output
    _, user_line, bayes_line = result.stdout.splitlines()
    assert user_line.startswith("You quit, having found")
    assert user_line.endswith("in 2 steps.")
    assert bayes_line.startswith("bayes found")
    assert not any(map(has_target_marker, frames))


def select_climb(observation):
    return 5  # CLIMB, whatever the mask.


def test_policy_that_loses_its_uav_is_penalized(run_play, monkeypatch):
    monkeypatch.setitem(sys.modules, "unsafe_policies", sys.modules[__name__])
    settings = ["--set=battery=4", "--set=horizon=4", "--set=n_targets=9"]
    policy = "--policy=unsafe_policies:select_climb"
    result, _ = run_play([*[SPACE] * 4, ESCAPE], "--env", MISSION, *settings, policy)
    assert result.stdout.splitlines()[2:] == [
        "unsafe_policies:select_climb found 0 of 9 targets in 2 steps, and lost the UAV, "
        "which costs 9.",
        "You beat unsafe_policies:select_climb by 9!",
    ]


def test_scenario_is_playable(run_play):
    result, _ = run_play([SPACE, ESCAPE], "--scenario=walker", "--set=horizon=2", "--policy=random")
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith(f"Episode 0 ({SOLO}")


@pytest.mark.parametrize("heading", range(4))
@pytest.mark.parametrize("keys", [COMPASS_KEYS, b"wdsa"])
def test_keys_move_by_the_compass_under_any_heading(heading, keys):
    flight, cells = make_flight(starts=[(5, 5, heading)]), []
    for direction in (0, 0, 1, 3, 2, 1):
        flight.handle_key(keys[direction])
        cells.append(flight.make_scene().vehicles[0].cell)
    assert cells == [(4, 5), (3, 5), (3, 6), (3, 5), (4, 5), (4, 6)]


def test_move_into_closed_cell_gives_hint():
    flight = make_flight(starts=[(0, 0)], no_fly=[(0, 1)])
    for key, direction in [(pygame.K_UP, "north"), (pygame.K_RIGHT, "east")]:
        flight.handle_key(key)
        assert f"{direction} is closed" in flight.hint
    flight.handle_key(pygame.K_DOWN)
    assert (flight.hint, flight.make_scene().vehicles[0].cell) == ("", (1, 0))


def test_masked_action_is_refused_with_hint():
    flight = make_flight(MISSION, prior_map=np.ones((12, 12)), starts=[(5, 5, 0)], battery=6)
    send_keys(flight, *[pygame.K_RIGHT] * 3)
    before = screen.draw_flight_screen(flight, "")
    send_keys(flight, pygame.K_RIGHT, SPACE, pygame.K_e)
    assert flight.rollout.lengths.item() == 3
    assert flight.get_battery() == (3, 6, 3)
    assert flight.hint == (
        "Cannot climb: the charge would not last back to the base (H). Allowed: west."
    )
    assert not np.array_equal(screen.draw_flight_screen(flight, ""), before)
    send_keys(flight, *[pygame.K_LEFT] * 3, pygame.K_q)
    assert flight.get_battery() == (6, 6, 0)
    assert (flight.hint, flight.rollout.lengths.item()) == (
        "Cannot descend: the altitude is already low.",
        6,
    )


def test_central_controller_steps_after_the_last_vehicle():
    flight = make_flight("UncertainSearchCentral-v0", starts=[(5, 5)])
    send_keys(flight, pygame.K_UP, pygame.K_UP, pygame.K_BACKSPACE, pygame.K_LEFT, SPACE)
    vehicles = flight.make_scene().vehicles
    assert [vehicle.cell for vehicle in vehicles] == [(4, 5), (5, 4), (5, 5), (5, 5)]
    assert [vehicle.is_selected for vehicle in vehicles] == [False, False, False, True]
    assert flight.rollout.lengths.item() == 0
    flight.handle_key(pygame.K_DOWN)
    assert flight.task.world.poses[0, :, :2].tolist() == [[4, 5], [5, 4], [5, 5], [6, 5]]


@pytest.mark.parametrize("env_id", [SOLO, MISSION])
def test_screen_does_not_depend_on_targets(env_id):
    screens = []
    for target_count, row in [(1, 31), (7, 30)]:
        truth = {"prior_map": np.outer(np.arange(32) == row, np.ones(32))}
        settings = {"prior_map": np.ones((32, 32)), "starts": [(2, 2)], "truth": truth}
        flight = make_flight(env_id, n_targets=target_count, **settings)
        send_keys(flight, *COMPASS_KEYS)
        screens.append(screen.draw_flight_screen(flight, "title"))
    assert_equal(*screens)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        *[(f"--env={env_id}", "is a team of agents; expected") for env_id in PETTINGZOO],
        ("--env=SearchAllocation-v0", "has nothing to fly"),
        ("--env=ActiveSearch-v0", "has nothing to fly"),
        ("--episode=-1", "episode"),
        ("--set=horizon=0", "horizon"),
    ],
)
def test_invalid_option_is_reported_before_any_frame(run_play, argument, message):
    result, frames = run_play([], argument)
    assert (result.exit_code, frames) == (1, [])
    assert message in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_missing_display_is_reported(tmp_path):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SDL_") and name not in ("DISPLAY", "WAYLAND_DISPLAY")
    }
    environment["XDG_RUNTIME_DIR"] = str(tmp_path)  # It holds no Wayland socket.
    command = [sys.executable, "-c", "from baselines.cli import app; app(['play'])"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 1
    assert "Error: keyboard play needs a display" in process.stderr
