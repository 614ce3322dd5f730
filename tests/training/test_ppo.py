"""`BatchedPPO` against SB3's MaskablePPO, and `MuonWithAdam` against torch's optimizers."""

import warnings

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecEnvWrapper

import search_envs
from search_envs.mission.actions import MissionAction
from train.buffers import TorchBuffer
from train.hyperparameters import parse_stored_hyperparameters
from train.imitation import DaggerCollector
from train.muon import MuonWithAdam, orthogonalize_matrix
from train.ppo import BatchedPPO

BUFFER_COLUMNS = ("rewards", "episode_starts", "values", "log_probs", "advantages", "returns")


@pytest.mark.filterwarnings("ignore:Observation.*unconventional shape")
@pytest.mark.parametrize(
    ("env_id", "policy", "settings"),
    [
        ("UncertainSearch-v0", "MlpPolicy", {"horizon": 5}),
        ("UncertainSearch-v0", "MultiInputPolicy", {"max_episode_steps": 5, "observation": "full"}),
        ("SearchAllocation-v0", "MlpPolicy", {"max_episode_steps": 5}),
    ],
    ids=["termination", "truncated-dict", "truncated-masks"],
)
def test_rollouts_equal_maskable_ppos(env_id, policy, settings):
    def collect_rollouts(algorithm, **options):
        env = search_envs.make_sb3(env_id, 3, **settings)
        model = algorithm(policy, env, n_steps=12, batch_size=36, seed=4, **options)
        model.train = lambda: None
        return model.learn(72, use_masking=env.task.has_masks)

    expected = collect_rollouts(MaskablePPO)
    actual = collect_rollouts(
        BatchedPPO,
        entropy_schedule=lambda _: 0.0,
        rollout_buffer_class=TorchBuffer,
        rollout_buffer_kwargs={"precision": torch.float32},
    )
    buffer, reference = actual.rollout_buffer, expected.rollout_buffer
    assert reference.episode_starts.any()
    np.testing.assert_equal(buffer.observations, reference.observations)
    np.testing.assert_equal(buffer.actions, reference.actions)
    for name in BUFFER_COLUMNS:
        np.testing.assert_allclose(getattr(buffer, name), getattr(reference, name), atol=1e-5)
    if actual.env.task.has_masks:
        np.testing.assert_equal(buffer.action_masks, reference.action_masks > 0)
    episodes, expected_episodes = (
        [(episode["r"], episode["l"]) for episode in model.ep_info_buffer]
        for model in (actual, expected)
    )
    assert episodes == expected_episodes and actual.num_timesteps == expected.num_timesteps


class FirstVehicleClimbs(VecEnvWrapper):
    """Loses the first vehicle of each team of three, and sets its later observations to `noise`."""

    def __init__(self, noise):
        super().__init__(search_envs.make_sb3("SearchMissionTeam-v0", 2, battery=6, horizon=7))
        self.noise = noise

    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(np.where(np.arange(6) % 3, MissionAction.HOVER, MissionAction.CLIMB))

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        is_lost = self.venv.task.mission.aircraft["lost"].ravel() > 0
        observations[is_lost] = self.noise
        rewards += np.float32(self.noise) * (is_lost & [not info["cost"] for info in infos])
        return observations, rewards, dones, infos


@pytest.mark.parametrize("batch_size", [7, 47, 60])
def test_update_is_independent_of_lost_vehicles_steps(batch_size):
    def train_model(noise):
        model = BatchedPPO(
            "MlpPolicy",
            FirstVehicleClimbs(noise),
            n_steps=10,
            batch_size=batch_size,
            n_epochs=2,
            seed=0,
            entropy_schedule=lambda _: 0.1,
            rollout_buffer_class=TorchBuffer,
            rollout_buffer_kwargs={"precision": torch.float32},
        )
        return model.learn(60)

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A short last minibatch.
        models = [train_model(noise) for noise in (0.0, 3.0)]
    torch.testing.assert_close(*(model.policy.state_dict() for model in models), atol=0, rtol=0)
    # A vehicle is lost in the second step, so it skips 5 steps of one episode and 1 of the next.
    assert len(next(models[0].rollout_buffer.get()).actions) == 60 - 2 * (5 + 1)


def test_imitation_skips_vehicles_without_charge(make_untrained):
    settings = {"battery": 2, "recharge": False, "horizon": 5}
    run, _, model = make_untrained(
        "SearchMissionTeam-v0", settings=settings, teacher="nominal", imitation_steps=120
    )
    collector = DaggerCollector(run, parse_stored_hyperparameters(run), model)
    reset = collector.env.reset

    def reset_with_spare_charge():
        observations = reset()
        collector.env.task.mission.aircraft["charge"][:, 0] = 20
        return observations

    collector.env.reset = reset_with_spare_charge
    collector.teacher.predict = lambda *_: (np.full(3, MissionAction.HOVER), None)
    running = collector.collect_episodes(teacher_probability=1).running
    assert running.sum(dim=1).tolist() == [5, 2, 2]


def test_entropy_weight_decays_linearly(make_untrained):
    model = make_untrained(n_steps=4, steps=128, ent_coef=0.04, final_entropy_fraction=0.5)[2]
    update, weights = model.train, []

    def record_call():
        update()
        weights.append(model.ent_coef)

    model.train = record_call
    model.learn(128)
    assert weights == pytest.approx([0.04, 0.035, 0.03, 0.025])


@pytest.mark.parametrize("shape", [(8, 20), (20, 8), (8, 5, 2, 2)])
def test_optimizer_equals_torchs_muon_and_adam(shape):
    torch.manual_seed(0)
    matrix, bias = torch.zeros(shape, requires_grad=True), torch.zeros(8, requires_grad=True)
    expected_matrix = torch.zeros(shape).flatten(1).requires_grad_()
    expected_bias = torch.zeros(8, requires_grad=True)
    optimizers = [
        MuonWithAdam([matrix, bias], 0.01, [matrix], rate_ratio=5),
        torch.optim.Muon([expected_matrix], 0.05, weight_decay=0),
        torch.optim.Adam([expected_bias], 0.01),
    ]
    for _ in range(6):
        matrix.grad, bias.grad = torch.randn(shape), torch.randn(8)
        expected_matrix.grad, expected_bias.grad = matrix.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.8
    torch.testing.assert_close(bias, expected_bias)
    # torch iterates in bfloat16.
    assert (matrix.flatten(1) - expected_matrix).norm() < 0.03 * expected_matrix.norm()


def test_orthogonalization_keeps_singular_vectors():
    torch.manual_seed(0)
    matrix = torch.randn(12, 30)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = left.T @ orthogonalize_matrix(matrix) @ right.T
    torch.testing.assert_close(singular_values, singular_values.diag().diag(), atol=1e-4, rtol=0)
    assert (singular_values.diag() - 1).abs().max() < 0.35
    assert not orthogonalize_matrix(torch.zeros(3, 4)).any()
