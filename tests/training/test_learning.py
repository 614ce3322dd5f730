"""The distributions, buffers, symmetry, schedules, imitation and checkpoints of training."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

import baselines
import search_envs
from baselines.rollout import episode_seed
from search_envs.core.registration import ENVS
from search_envs.world.view import compute_mirror
from train import checkpoint, envs, hyperparameters, models
from train.imitation import DaggerCollector, imitate_teacher
from train.policies import MultiCategorical


def test_the_distribution_equals_torchs():
    torch.manual_seed(0)
    scores, masks = torch.randn(50, 10), torch.rand(50, 10) < 0.6
    masks[:, [1, 5]] = True
    actual = MultiCategorical(scores, (3, 7), is_multi_discrete=True)
    actual.apply_masking(masks.numpy())
    parts = scores.masked_fill(~masks, -torch.inf).split([3, 7], dim=1)
    rows, columns = (torch.distributions.Categorical(logits=part) for part in parts)
    actions = actual.get_actions()
    expected = rows.log_prob(actions[:, 0]) + columns.log_prob(actions[:, 1])
    torch.testing.assert_close(actual.log_prob(actions), expected)
    torch.testing.assert_close(actual.entropy(), rows.entropy() + columns.entropy())
    assert actual.get_actions(deterministic=True)[:, 1].tolist() == columns.mode.tolist()


def test_samples_follow_probabilities():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.1, 0.0, 0.6, 0.3, 0.0])
    samples = MultiCategorical(
        probabilities.log().expand(20_000, 5), (5,), is_multi_discrete=False
    ).get_actions()
    frequencies = samples.bincount(minlength=5) / 20_000
    torch.testing.assert_close(frequencies, probabilities, atol=0.015, rtol=0)
    assert frequencies[1] == frequencies[4] == 0


def test_minibatches_hold_what_sb3s_would(make_untrained):
    _, _, model = make_untrained(n_steps=4, n_epochs=1)
    buffer = model.learn(1).rollout_buffer

    def sort_samples(batches):
        rows = torch.cat([torch.column_stack(batch[:6]) for batch in batches])
        return sorted(rows.tolist())

    actual = sort_samples(buffer.get(5))
    buffer.generator_ready = False
    assert actual == sort_samples(RolloutBuffer.get(buffer, 5))


def test_training_preserves_policy_symmetry(make_untrained):
    _, env, model = make_untrained(
        "UncertainSearchTeam-v0", symmetric=True, n_steps=16, batch_size=128
    )
    networks = model.policy.mlp_extractor
    views = torch.rand(20, *env.observation_space.shape)
    before = networks(views)[0]
    model.learn(2000)
    order, signs = map(torch.tensor, compute_mirror(views.shape[1]))
    (scores, values), (mirrored, mirrored_values) = (
        networks(views),
        networks(views[:, order] * signs),
    )
    torch.testing.assert_close(mirrored[:, [0, 3, 2, 1, 4]], scores)
    torch.testing.assert_close(mirrored_values, values)
    assert networks.forward_actor.blocks and model.policy.optimizer.matrices
    assert (scores - before).abs().max() > 0.01
    assert (scores[:, 1] - scores[:, 3]).abs().max() > 0.001


def test_training_preserves_lstm_symmetry(make_untrained):
    _, env, model = make_untrained(
        algorithm="RecurrentPPO", symmetric=True, lstm=6, learning_rate=0.01
    )
    model.learn(600)
    views = torch.rand(9, 4, *env.observation_space.shape)
    order, signs = map(torch.tensor, compute_mirror(views.shape[-1]))
    (scores, values), (mirrored, mirrored_values) = (
        model.policy.mlp_extractor(model.policy.lstm_encoder(item)[0].flatten(0, 1))
        for item in (views, views[..., order] * signs)
    )
    torch.testing.assert_close(mirrored[:, [0, 3, 2, 1, 4]], scores)
    torch.testing.assert_close(mirrored_values, values)
    assert (scores[:, 1] - scores[:, 3]).abs().max() > 0.001


def test_minibatches_reproduce_rollout_log_probs(make_untrained):
    _, _, model = make_untrained(algorithm="RecurrentPPO", settings={"horizon": 5}, n_steps=12)
    model.train = lambda: None
    for batch in model.learn(150).rollout_buffer.get(32):
        inputs = (batch.observations, batch.actions[:, 0], batch.lstm_states, batch.episode_starts)
        log_probs, is_valid = model.policy.evaluate_actions(*inputs)[1], batch.mask > 0
        torch.testing.assert_close(log_probs[is_valid], batch.old_log_prob[is_valid])


@pytest.mark.parametrize("algorithm", hyperparameters.ALGORITHMS)
@pytest.mark.parametrize("steps", [20, 32, 70])
def test_every_rollout_learns(make_untrained, algorithm, steps):
    short = {"learning_starts": 1, "train_freq": 4} if algorithm == "DQN" else {"n_steps": 4}
    model = make_untrained(algorithm=algorithm, steps=steps, learning_rate=0.01, **short)[2]
    update, rates, moved = model.train, [], []

    def record_call(**options):
        before = torch.nn.utils.parameters_to_vector(model.policy.parameters())
        update(**options)
        rates.append(model.policy.optimizer.param_groups[0]["lr"])
        moved.append(
            (torch.nn.utils.parameters_to_vector(model.policy.parameters()) - before).any()
        )

    model.train = record_call
    model.learn(steps)
    assert rates == pytest.approx([0.01 * (1 - start / steps) for start in range(0, steps, 32)])
    assert all(moved)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("env_id", "algorithm"),
    [("SearchAllocation-v0", "PPO"), ("UncertainSearch-v0", "RecurrentPPO")],
)
def test_single_sample_remainder_keeps_weights_finite(make_untrained, env_id, algorithm):
    model = make_untrained(env_id, algorithm, num_envs=5, n_steps=5, batch_size=2)[2].learn(25)
    assert all(weights.isfinite().all() for weights in model.policy.parameters())


def test_seeds_resumptions_and_benchmark_use_disjoint_episodes(make_untrained):
    run, env, _ = make_untrained(num_envs=64)
    used, benchmark = [], range(episode_seed(0, 0), episode_seed(2**32 - 1, 999_999) + 1)
    for seed, steps in [(0, 0), (1, 0), (2, 0), (0, 1), (2**32, 0)]:
        seeded_run = run.model_copy(update={"seed": seed, "steps": steps})
        models.build_model(seeded_run, env, torch.device("cpu"))
        for _ in range(2):  # the training episodes, and then those of imitation
            env.reset()
            used += [row.tobytes() for row in env.task.state(env.task.all_rows)]
            assert not any(item in benchmark for item in env.task.streams["seed"].tolist())
            env.seed(envs.Seeds.from_run(seeded_run).demonstrations)
    assert len(set(used)) == len(used) == 640


def test_ppo_learns_to_search(run_command):
    assert (
        run_command("--steps 131072 --hyper num_envs=32 --hyper batch_size=512 --out a").exit_code
        == 0
    )
    found = [
        baselines.evaluate(item, episodes=200, seed=1).returns.mean() for item in ("a", "random")
    ]
    assert found[0] > 3 * found[1]


@pytest.mark.parametrize("algorithm", ["PPO", "RecurrentPPO"])
def test_imitation_teaches_the_actions_and_the_returns(make_untrained, algorithm):
    teaching = {"teacher": "nominal", "imitation_steps": 20_000, "imitation_epochs": 6}
    run, _, model = make_untrained(
        algorithm=algorithm,
        num_envs=40,
        hidden=[64],
        symmetric=True,
        imitation_rate=0.01,
        **teaching,
    )
    model.set_logger(Logger(None, []))
    imitate_teacher(run, hyperparameters.parse_stored_hyperparameters(run), model)
    full = search_envs.make_sb3(run.env_id, 400, observation="full")
    full.seed(9)
    teacher, observation = baselines.make("nominal", full), full.reset()
    initial_state = [(torch.zeros(1, 400, 64),) * 2, torch.ones(400)] if run.network.lstm else []
    values = model.policy.predict_values(
        torch.from_numpy(observation["view"]), *initial_state
    ).detach()
    agreement, returns, running, state = [], 0.0, True, None
    for step in range(64):
        actions, state = model.predict(observation["view"], state)
        agreement.append(actions == teacher.predict(observation)[0])
        observation, rewards, done, _ = full.step(actions)
        returns, running = returns + model.gamma**step * rewards * running, running & ~done
    assert np.mean(agreement) > 0.45  # random actions give 0.2
    assert values.mean() == pytest.approx(returns.mean(), rel=0.4)


def test_student_obeys_action_masks(make_untrained):
    run, _, model = make_untrained("SearchAllocation-v0", teacher="nominal")
    collector = DaggerCollector(run, hyperparameters.parse_stored_hyperparameters(run), model)
    env, step, allowed = collector.env, collector.env.step, []

    def record_call(actions):
        allowed.extend(env.action_masks()[np.arange(env.num_envs), actions])
        return step(actions)

    env.step = record_call
    collector.collect_episodes(teacher_probability=0)
    assert len(allowed) > 100 and all(allowed)


@pytest.mark.parametrize("algorithm", hyperparameters.ALGORITHMS)
def test_a_checkpoint_restores_weights_and_optimiser(make_untrained, tmp_path, algorithm):
    quick = {"learning_starts": 16} if algorithm == "DQN" else {"n_steps": 4}
    trained, fresh = (make_untrained(algorithm=algorithm, **quick)[2] for _ in range(2))
    checkpoint.save_checkpoint(tmp_path, trained.learn(64).policy, 64, 1.5, {})
    checkpoint.restore_checkpoint(tmp_path, fresh.policy)
    assert checkpoint.read_header(tmp_path) == checkpoint.Header(steps=64, seconds=1.5)
    torch.testing.assert_close(fresh.policy.state_dict(), trained.policy.state_dict())
    actual, expected = (item.policy.optimizer.state_dict()["state"] for item in (fresh, trained))
    assert actual[1]["exp_avg"].any()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_a_diverged_network_is_not_saved(make_untrained, tmp_path):
    policy = make_untrained()[2].policy
    next(policy.parameters()).data[0] = torch.nan
    with pytest.raises(ValueError, match="diverged"):
        checkpoint.save_checkpoint(tmp_path, policy, 64, 1.0, {})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("env_id", ENVS)
def test_every_preset_is_valid_for_every_algorithm(env_id):
    for algorithm in hyperparameters.ALGORITHMS:
        resolved = hyperparameters.resolve_hyperparameters(env_id, algorithm, None, {})
        assert ("clip_range" in dict(resolved)) == algorithm.endswith("PPO")
