"""The missions' planners."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector

import baselines
from baselines.mission import FAMILY
from baselines.rollout import Rollout

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
MAP = {"observation": "map"}


def evaluate_solo(policy, episodes=60, parameters=None, **settings):
    return baselines.evaluate(
        policy, SOLO, episodes, 7, parameters=parameters, workers=1, **settings
    )


@pytest.mark.parametrize("name", [*FAMILY.planners, "ppo"])
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (SOLO, {"shape": (14, 19), "battery": 21}),
        (SOLO, {"shape": (8, 8), "battery": 5, "recharge": False}),
        (TEAM, {"scenario": "town", "battery": 30, "climb_cost": 5, "launch": "scattered"}),
    ],
)
def test_no_policy_loses_a_vehicle(name, env_id, settings):
    result = baselines.evaluate(name, env_id, 8, 1, workers=1, horizon=60, **settings)
    assert not result.metrics["lost"].any()


def test_bayes_beats_ablations_and_robust():
    bayes = evaluate_solo("bayes")
    for other in (
        evaluate_solo("bayes", parameters={"ceiling": 0}),
        evaluate_solo("bayes", recharge=False),
        evaluate_solo("robust"),
    ):
        assert baselines.compare(bayes, other).low > 0


@pytest.mark.parametrize("name", ["bayes", "nominal", "robust", "spats"])
def test_distant_peak_is_reached_with_default_parameters(name):
    rows, columns = np.mgrid[:60, :60]
    near, far = (np.exp(-((rows - at) ** 2 + (columns - at) ** 2) / 32) for at in (8, 43))
    area = {"prior_map": 0.2 * near + 0.8 * far, "truth": {"prior_map": far}, "starts": [(8, 8)]}
    result = evaluate_solo(name, 3, battery=300, horizon=300, stay_weight="inf", **area)
    assert result.returns.sum() > 0.25 * result.metrics["targets"].sum()


@pytest.mark.parametrize("name", ["nominal", "lawnmower"])
def test_planner_skips_cell_with_zero_visibility(name):
    rows, columns = np.mgrid[:20, :20]
    prior = np.exp(-((rows - 10) ** 2 + (columns - 10) ** 2) / 20)
    prior[10, 10] = 2
    result = evaluate_solo(name, 10, prior_map=prior, visibility=prior < 2, stay_weight="inf")
    assert result.returns.sum() > 0.6 * result.metrics["targets"].sum()


@pytest.mark.parametrize("name", ["bayes", "nominal", "oracle"])
def test_planner_does_not_idle_at_base_without_recharge(name):
    area = {"visibility": np.ones((15, 15)), "starts": [(7, 7)], "n_targets": 60, "battery": 20}
    rollout = Rollout.of(name, SOLO, range(20), 0, recharge=False, **area)
    aircraft, poses = rollout.task.mission.aircraft[:, 0], rollout.task.world.poses[:, 0]
    landed = [
        (poses[:, :2] == 7).all(axis=1) & (aircraft["altitude"] == 0) & (aircraft["charge"] > 0)
        for _ in rollout
    ]
    assert np.sum(landed) / 20 < 2.5  # the launch, and a step that is too few to leave and return


def test_teammates_with_perfect_radio_separate():
    rollout = Rollout.of("nominal", TEAM, range(12), 0, message_loss=0)
    poses = rollout.task.world.poses
    assert np.mean([(poses[:, 1] == poses[:, 2]).all(axis=1) for _ in rollout]) < 0.15


@pytest.mark.parametrize(
    "options",
    [{"wrappers": [functools.partial(vector.TransformObservation, func=np.negative)]}, MAP],
)
def test_random_obeys_masks_for_any_observation(options):
    np.testing.assert_equal(
        evaluate_solo("random", 8, **options).metrics, evaluate_solo("random", 8).metrics
    )


def test_vehicle_loss_does_not_lower_first_find():
    result = evaluate_solo(lambda view: 5, 4, battery=3, horizon=20, visibility=np.zeros((5, 6)))
    assert result.metrics["lost"].all() and result.estimate("first_find").mean == 21


def test_filter_is_calibrated():
    settings = {"n_targets": 16, "wrong_priors": 0, "horizon": 60}
    rollout = Rollout.of(
        "bayes", SOLO, range(150), 2, parameters={"targets": 16, "trust": 1}, **settings
    )
    probabilities, present, before = [], [], None
    for step in rollout:
        if step and step % 10 == 0:
            probabilities.append(rollout.actors[0].memory["occupancy"].ravel().copy())
            present.append(before)
        before = rollout.task.state(rollout.task.all_rows)[:, : 32 * 32].ravel() > 0
    probabilities, present = np.concatenate(probabilities), np.concatenate(present)
    for low, high in [(0, 0.01), (0.01, 0.05), (0.05, 0.3), (0.3, 1)]:
        in_bin = (low <= probabilities) & (probabilities < high)
        assert present[in_bin].mean() == pytest.approx(probabilities[in_bin].mean(), rel=0.2)


def test_oracle_takes_shortest_path_to_single_target():
    prior = np.zeros((9, 12))
    prior[1, 10] = 1
    perfect = {"sensor": {"detection": (1, 1, 1)}, "stay_weight": "inf", "n_targets": 1}
    result = evaluate_solo("oracle", 3, prior_map=prior, starts=[(7, 2)], **perfect)
    assert result.metrics["first_find"].tolist() == [6 + 8] * 3


@pytest.mark.parametrize("name", ["bayes", "nominal"])
def test_navigator_observation_matches_env(name):
    rng = np.random.default_rng(0)
    visibility = rng.random((10, 13))
    visibility[4, 2] = 0  # so the env's reading of the launch cell has no effect
    area = {"visibility": visibility, "prior_map": rng.random((10, 13)), "starts": [(4, 2, 1)]}
    area |= {"battery": 20, "horizon": 70}
    env = gym.make(SOLO, observation="full", n_targets=25, **area)
    navigator, done = baselines.Navigator(name, SOLO, **area), False
    env.reset(seed=1)
    while not done:
        move = navigator.next_move()
        observation, _, done, _, info = env.step(move.action)
        assert move.pose == (*observation["pose"], *observation["altitudes"])
        navigator.update(move.pose, observation["readings"], observation["finds"])
        np.testing.assert_equal(navigator.observation, observation)
    assert info["found"] > 2


def test_navigator_ignores_unread_cells():
    area = {"visibility": np.ones((9, 9)), "starts": [(4, 4, 1)], "stay_weight": "inf"}
    navigator = baselines.Navigator("nominal", SOLO, **area)
    navigator.update((4, 4, 1, 1), {(3, 3): False})
    assert np.argwhere(navigator.counts != 1).tolist() == [[1, 3, 3]]


def test_navigator_accepts_step_that_empties_battery():
    navigator = baselines.Navigator("nominal", SOLO, visibility=np.ones((9, 9)), starts=[(0, 0, 1)])
    navigator.update((0, 1, 1, 0), charge=0)
    assert navigator.route[:, 0].tolist() == [[0, 0, 1], [0, 1, 1]]
    with pytest.raises(ValueError, match="battery is empty"):
        navigator.next_move()


def test_navigator_uses_measured_charge_at_base():
    navigator = baselines.Navigator("nominal", SOLO, visibility=np.ones((9, 9)), starts=[(0, 0, 1)])
    navigator.update((0, 0, 1, 0), charge=20)
    assert navigator.charge == 20
    navigator.update((0, 0, 1, 0))
    assert navigator.charge == navigator.settings.battery


@pytest.mark.parametrize("name", ["bayes", "robust"])
def test_evidence_in_counts_overrides_prior_map(name):
    prior = np.zeros((20, 20))
    prior[:8, :8] = 1
    area = {"prior_map": prior, "starts": [(3, 3, 0)], "stay_weight": "inf"}
    counts = baselines.Navigator(name, SOLO, **area).counts
    counts[0, 12, 12] += 50
    navigator = baselines.Navigator(name, SOLO, counts=counts, **area)
    for _ in range(100):
        pose = navigator.next_move().pose
        navigator.update(pose, dict.fromkeys(navigator.footprint(pose), False))
    assert [12, 12] in navigator.route[:, 0, :2].tolist()


def test_navigator_uses_measured_charge_and_rejects_generated_area():
    navigator = baselines.Navigator("nominal", SOLO, visibility=np.ones((9, 9)), starts=[(0, 0, 1)])
    navigator.update((0, 3, 1, 0), charge=3)
    assert navigator.next_move().pose == (0, 2, 3, 0)
    with pytest.raises(ValueError, match="finds needs the lowest altitude"):
        navigator.update((0, 2, 3, 1), finds=1)
    with pytest.raises(ValueError, match="real area"):
        baselines.Navigator("nominal", SOLO, starts=[(0, 0, 1)])
