"""A policy of the flying envs as a planner: the route that it takes while it detects nothing.

Cells are one sweep width wide. A policy plays the solo or the central id twice: with a sensor that
gives no information beyond its cell, and with the default sensor. The better route is used. A run
directory plays the solo, team or mission id that it was trained on, and `bayes@SearchMission-v0`
names an id. Of a mission, only the ground track is kept. Solo policies fly one drone after another.
"""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from baselines.field.flight_model import FlightModel
from baselines.field.planners.patterns import apply_drift
from baselines.field.planners.surrogate import Surrogate
from baselines.field.scoring import Scorer
from baselines.policies import catalog
from baselines.policies.assignment import PolicyAssignment
from baselines.policies.navigator import Navigator
from baselines.rollout import Rollout
from search_envs.config.checks import make_choice_validator
from search_envs.config.sensor import Sensor
from search_envs.core.registration import ENVS
from search_envs.flight.task import Flight
from search_envs.geo.frame import Window, compute_bounding_box
from search_envs.geo.shapes import rasterize_area
from search_envs.mission.camera import Camera
from search_envs.utils.arrays import Array
from search_envs.utils.files import is_path

_SOLO, _CENTRAL = "UncertainSearch-v0", "UncertainSearchCentral-v0"
_MISSION, _MISSION_TEAM = "SearchMission-v0", "SearchMissionTeam-v0"

# The first of each pair senses only the drone's cell, as a real swath does. The second is the
# default, since some policies navigate by the readings of the cells ahead.
_SENSORS = Sensor(detection=(0.5,) * 3, false_alarm=(0.5,) * 3), Sensor()
_CAMERAS = Camera(detection=(1, 0, 0), false_alarm=(0, 0, 0)), Camera()
_MARGIN = 2  # cells around the map


def run_policy(
    planner: Any, scorer: Scorer, surrogate: Surrogate, model: FlightModel, seed: int
) -> list[list[Array]]:
    """Run a policy on a grid whose cells are one sweep wide.

    Args:
        planner: Any policy that `evaluate` accepts. A string or a path may end in "@env_id".
        scorer: The source of the probability of detection.
        surrogate: The source of the prior map and the drift.
        model: The constraints.
        seed: The policy's seed.

    Returns:
        One candidate per sensor model, each with a route of shape (points, 2) per drone.

    Raises:
        ValueError: If the policy is invalid, needs the true state, or is for another env.
    """
    policy, env_id = _resolve_env(planner, model.drone_count)
    box = compute_bounding_box(
        np.concatenate([surrogate.window.box, [[0, 0]]]), _MARGIN * model.sweep_width
    )
    window = Window.from_box(box, model.sweep_width)
    # Row 0 is south in a window and north in an env, hence each [::-1].
    gains = window.sum_weights(surrogate.window.centres(), surrogate.gains)[::-1]
    miss, centers = 1 - scorer.compute_pod_grid(window)[::-1], window.centres()[::-1]
    no_fly = rasterize_area(model.airspace.buffered_zones, window)[::-1].copy()
    row, column = np.clip(window.find_cells(-surrogate.drift[0]), 0, np.array(window.shape) - 1)
    start = window.rows - 1 - int(row), int(column)
    no_fly[start] = False
    horizon = max(math.floor(model.max_length / model.sweep_width), 2)
    settings = {
        "no_fly": no_fly,
        "starts": [(*start, 0)],
        "horizon": horizon,
        "stay_weight": math.inf,
    }
    is_solo = env_id in (_SOLO, _MISSION)
    if not is_solo:
        settings["n_agents"] = model.drone_count

    def make_routes(run_episode: Callable[..., Array], **overrides: Any) -> list[Array]:
        """A solo policy runs once per drone, on the gains that the previous drones leave."""
        remaining = gains.copy()
        routes: list[Array] = []
        for _ in range(model.drone_count if is_solo else 1):
            for cells in run_episode(
                policy, env_id, seed, settings | overrides | {"prior_map": remaining}
            ):
                line = apply_drift(centers[*cells.T], surrogate.drift, model)
                routes.append(model.fit_route(line, model.max_costs[len(routes)])[0])
                remaining[*cells.T] *= miss[*cells.T] + 1e-9
        return routes

    if env_id in (_SOLO, _CENTRAL):
        return [make_routes(_run_navigator, sensor=sensor) for sensor in _SENSORS]
    battery = horizon if model.return_to_base else 2 * horizon
    return [make_routes(_run_mission, sensor=camera, battery=battery) for camera in _CAMERAS]


def _resolve_env(planner: Any, drone_count: int) -> tuple[Any, str]:
    """Return the policy and its env id: the one after "@", its run's, or one for `drone_count`."""
    name, _, env_id = (os.fspath(planner) if is_path(planner) else "").rpartition("@")
    if env_id in ENVS:
        planner = name if isinstance(planner, str) else Path(name)  # only a str can name code
    else:
        run = (
            catalog.read_run_metadata(Path(planner))
            if is_path(planner) and Path(planner).is_dir()
            else None
        )
        env_id = run.env_id if run else _SOLO if drone_count == 1 else _CENTRAL
    if env_id.startswith("UncertainSearchTeam"):  # the central id is a team with a shared belief
        env_id = _CENTRAL
    validate_env_id = make_choice_validator(_SOLO, _CENTRAL, _MISSION, _MISSION_TEAM)
    return planner, validate_env_id("the policy's env", env_id)


def _run_navigator(policy: Any, env_id: str, seed: int, settings: dict[str, Any]) -> Array:
    """Return the visited (row, column), shape (drones, steps, 2), if all readings are negative."""
    navigator = Navigator(policy, env_id, seed=seed, **settings)

    def make_readings(pose: Any) -> dict[tuple[int, int], bool]:
        return dict.fromkeys(navigator.footprint(pose), False)

    while navigator.steps_left:
        if env_id == _SOLO:
            pose = navigator.next_move().pose
            navigator.update(pose, make_readings(pose))
        else:
            poses = [move.pose for move in navigator.next_move()]
            navigator.update(poses, list(map(make_readings, poses)))
    return navigator.route.swapaxes(0, 1)[..., :2]


def _run_mission(policy: Any, env_id: str, seed: int, settings: dict[str, Any]) -> Array:
    """Return the same as `_run_navigator`, from an episode whose true cameras never fire."""
    truth = {"sensor": {"detection": (0, 0, 0), "false_alarm": (0, 0, 0)}}
    assignment = PolicyAssignment.resolve(
        policy, env_id, None, settings | {"truth": truth, "recharge": False}
    )
    if any(planner.sees_truth for planner in assignment.planners):
        raise ValueError(
            f"{assignment.name} needs the true state, which a real search does not have"
        )
    episode = Rollout(assignment, range(1), seed)
    poses = cast(Flight, episode.task).world.poses[0, :, :2]
    route = [poses.copy()]
    while not episode.task.done[0]:
        episode.step()
        route.append(poses.copy())
    return np.stack(route, axis=1)
