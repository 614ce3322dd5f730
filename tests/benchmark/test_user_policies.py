"""`evaluate` and `make` with users' own tasks, wrappers, variants, models and run directories."""

import functools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector

import baselines
import search_envs
from baselines import agents
from baselines.agents.run_directory import RunMetadata
from baselines.policies.catalog import list_policy_names
from baselines.rollout import Rollout
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

SOLO, TEAM, ALLOCATION = "UncertainSearch-v0", "UncertainSearchTeam-v0", "SearchAllocation-v0"
SMALL = {"shape": (5, 7), "horizon": 12, "n_targets": (1, 4)}


def copy_shipped_run(path, env_id=SOLO, index=0, **changes):
    """Copy a shipped agent to `path` as a user's run, with `changes` to its metadata."""
    shutil.copytree(agents.list_shipped_runs(env_id)[index], path)
    RunMetadata.read(path).model_copy(update=changes).save(path)
    return path


def get_returns(policy, env_id=SOLO, episodes=20, **arguments):
    return baselines.evaluate(policy, env_id, episodes, 1, **arguments).returns.tolist()


class Hover(gym.vector.VectorActionWrapper):
    def actions(self, actions):
        return np.full_like(actions, 4)


class Noise(gym.vector.VectorObservationWrapper):
    def observations(self, observations):
        return observations + self.np_random.normal(0, 0.3, observations.shape).astype(np.float32)


class InjectNan(gym.vector.VectorObservationWrapper):
    def observations(self, observations):
        return observations | {"readings": observations["readings"] * np.nan}


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_wrappers_are_applied_and_recorded(env_id):
    result = baselines.evaluate("nominal", env_id, 20, 1, wrappers=[Hover], **SMALL)
    assert result.returns.tolist() == get_returns(lambda view: 4, env_id, **SMALL)
    assert result.wrappers == (f"{__name__}:Hover",) and "Hover" in result.label
    rollout = Rollout.of("random", env_id, range(20), 1, wrappers=result.wrappers, **SMALL)
    assert [rollout.returns().tolist() for _ in rollout][-1] == result.returns.tolist()


def test_return_ignores_reward_wrappers():
    double = functools.partial(vector.TransformReward, func=lambda rewards: 2 * rewards)
    result = baselines.evaluate("nominal", SOLO, 20, 1, wrappers=[double], **SMALL)
    assert result.metrics["found"].tolist() == get_returns("nominal", **SMALL)
    assert result.returns.tolist() == result.metrics["found"].tolist()


@pytest.mark.parametrize("env_id", ENVS)
def test_identity_wrapper_changes_no_result(env_id):
    for name in {"ppo", "rsi", "nominal"} & set(
        list_policy_names(env_id, resolve_settings(env_id, {}))
    ):
        wrapped = get_returns(name, env_id, 2, wrappers=[vector.RecordEpisodeStatistics])
        assert wrapped == get_returns(name, env_id, 2)


@pytest.mark.parametrize(
    ("policy", "env_id", "wrapper", "message"),
    [
        ("nominal", SOLO, vector.FlattenObservation, "wrappers that change the env's spaces"),
        ("rsi", "ActiveSearch-v0", InjectNan, "readings holds nan"),
        ("random", SOLO, "nowhere:Wrapper", "cannot load the wrapper"),
    ],
)
def test_incompatible_wrappers_are_refused(policy, env_id, wrapper, message):
    with pytest.raises(ValueError, match=message):
        baselines.evaluate(policy, env_id, 2, wrappers=[wrapper])


def test_thread_workers_give_equal_results():
    def run_evaluation(policy, workers):
        wrappers = [Noise, vector.NormalizeObservation] if policy == "ppo" else []
        return get_returns(policy, episodes=150, workers=workers, wrappers=wrappers, **SMALL)

    def run_in_threads(policy):
        with joblib.parallel_config("threading"):  # as inside a worker of the user's
            return run_evaluation(policy, 2)

    names = ["nominal", "bayes", "ppo", "bayes"]
    expected = [run_evaluation(name, 1) for name in names]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_in_threads, names)) == expected


def test_main_module_tasks_and_wrappers_run_in_workers(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import gymnasium as gym, numpy as np, baselines, search_envs
from search_envs.flight.task import SoloFlight

class Mine(SoloFlight):
    pass

class Coin(search_envs.Task):
    max_steps = 3
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.observation_space = gym.spaces.Dict(step=gym.spaces.Box(0, 3, (1,), np.int64))
        self.declare_actions(gym.spaces.Discrete(2))
        self.steps = np.zeros((self.num_worlds, 1), np.int64)
    def reset(self, rows, options=None):
        self.steps[rows], self.done[rows] = 0, False
        return self.observe(rows)
    def step(self):
        self.steps += 1
        self.rewards[:], self.done[:] = self.actions, self.steps[:, 0] == 3
        return self.observe(self.all_rows)
    def observe(self, rows):
        return dict(step=self.steps[rows])

class Flip(gym.vector.VectorActionWrapper):
    def actions(self, actions):
        return 1 - actions

search_envs.register("Mine-v0", task=Mine)
search_envs.register("Coin-v0", task=Coin)
def run_evaluation(policy, env_id, workers, **keywords):
    return baselines.evaluate(policy, env_id, 50, 1, workers=workers, **keywords).returns
for name in ("robust", "ppo"):
    expected = run_evaluation(name, {SOLO!r}, 1, **{SMALL})
    assert (run_evaluation(name, "Mine-v0", 2, **{SMALL}) == expected).all()
baseline_returns = run_evaluation("random", "Coin-v0", 1)
assert baseline_returns.std()
assert (run_evaluation("random", "Coin-v0", 2, wrappers=[Flip]) == 3 - baseline_returns).all()
assert (run_evaluation(lambda view: int(view["step"][0] > 0), "Coin-v0", 2) == 2).all()
""")
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (process.returncode, process.stderr.decode()) == (0, "")


def test_env_id_may_name_its_module():
    assert baselines.evaluate("random", f"search_envs:{SOLO}", 2).env_id == SOLO


def test_unresolvable_annotations_are_not_evaluated():
    def select_first_free(view: Missing, action_masks: Missing):  # noqa: F821
        return action_masks.argmax()

    class Model:
        def predict(self, views: Missing, action_masks: Missing):  # noqa: F821
            return action_masks.argmax(axis=1), None

    assert get_returns(select_first_free, ALLOCATION, 2) == get_returns(Model(), ALLOCATION, 2)


def test_dir_lists_lazy_attributes():
    assert set(baselines.__all__) <= set(dir(baselines))


def test_run_requires_its_wrappers_to_be_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("raise SystemExit")
    with pytest.raises(ValueError, match="trained under the wrappers 'trap:W'"):
        get_returns(copy_shipped_run(tmp_path / "a", wrappers=("trap:W",)), wrappers=[Hover])
    run = copy_shipped_run(tmp_path / "b", wrappers=("gymnasium.wrappers.vector:NormalizeReward",))
    envs = gym.make_vec(SOLO, 2)
    for call in (lambda: get_returns(run), lambda: baselines.make(run, envs)):
        with pytest.raises(ValueError, match="trained under the wrappers"):
            call()
    result = baselines.evaluate(run, SOLO, 4, 1, wrappers=[vector.NormalizeReward])
    assert result.metrics["found"].tolist() == get_returns("ppo", episodes=4)
    views = envs.reset(seed=0)[0]
    made = (baselines.make(run, vector.NormalizeReward(envs)), baselines.make("ppo", envs))
    np.testing.assert_array_equal(*(policy.predict(views)[0] for policy in made))


def test_agent_with_wrapped_view_receives_true_masks(tmp_path):
    run = copy_shipped_run(tmp_path / "run", ALLOCATION, wrappers=(f"{__name__}:Noise",))
    rollout = Rollout.of(run, ALLOCATION, range(20), 1, wrappers=[Noise], rounds=1)
    named = np.array([rollout.task.actions.copy() for _ in rollout])[1:]
    assert all(len(set(cells)) == 10 for cells in named.T)


@pytest.mark.parametrize("name", ["ppo", "nominal"])
def test_builtin_name_that_matches_a_run_directory_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    default_returns = get_returns(name)  # a directory without runs is no conflict
    copy_shipped_run(tmp_path / name / "seed-0", index=1)
    for call in (lambda: get_returns(name), lambda: baselines.make(name, gym.make(SOLO))):
        with pytest.raises(ValueError, match=f"write './{name}' for the directory"):
            call()
    assert (
        get_returns(f"./{name}")
        == get_returns(agents.list_shipped_runs(SOLO)[1])
        != default_returns
    )


def test_unfinished_run_is_labelled_and_seeds_are_pooled(tmp_path):
    copy_shipped_run(tmp_path / "seed-0")
    unfinished_run = copy_shipped_run(
        tmp_path / "seed-1", index=1, steps=4096, hyperparameters={"steps": 10**5}
    )
    assert "unfinished: 4,096 of 100,000 steps" in baselines.evaluate(unfinished_run, SOLO, 2).label
    assert baselines.evaluate(baselines.make(unfinished_run, gym.make(SOLO)), SOLO, 2).unfinished
    pooled = baselines.evaluate(tmp_path, SOLO, 5, 1)
    run_returns = [
        get_returns("ppo", episodes=5, parameters={"index": index}) for index in range(2)
    ]
    assert pooled.unfinished == "1 of 2 runs"
    np.testing.assert_allclose(pooled.returns, np.mean(run_returns, axis=0))


@pytest.mark.parametrize("copy_name", ["seed-0 copy", "seed-0.bak", "seed-7"])
def test_copy_of_a_run_is_not_another_training_seed(copy_name, tmp_path):
    copy_shipped_run(tmp_path / "seed-0")
    copy_shipped_run(tmp_path / copy_name)
    result = baselines.evaluate(tmp_path, SOLO, 5, 1)
    assert not result.runs and result.returns.tolist() == get_returns("ppo", episodes=5)
    copy_shipped_run(tmp_path / "seed-1", index=1)
    runs = baselines.evaluate(tmp_path, SOLO, 5, 1).runs
    assert [run.policy for run in runs] == [str(tmp_path / "seed-0"), str(tmp_path / "seed-1")]


@pytest.mark.parametrize("env_id", [ALLOCATION, "ActiveSearchCamera-v0", "ActiveSearchTeam-v0"])
def test_agent_refuses_cost_above_training(env_id):
    keywords = {"sensor": "camera"} if env_id == "ActiveSearchTeam-v0" else {}
    with pytest.raises(ValueError, match=r"would not account for 0\.2"):
        baselines.evaluate("ppo", env_id, 2, travel_cost=0.2, **keywords)
    assert len(get_returns("ppo", env_id, 1, travel_cost=0, **keywords)) == 1


def test_agent_accepts_its_training_cost(tmp_path):
    run = copy_shipped_run(tmp_path / "run", ALLOCATION, settings={"travel_cost": 0.2})
    assert get_returns(run, ALLOCATION, 2, travel_cost=0.2) != get_returns(run, ALLOCATION, 2)


@pytest.mark.parametrize("observation_type", ["view", "full", "map", "raw"])
def test_model_receives_declared_observation_type(observation_type):
    class Model:
        observation_space = gym.make(SOLO, observation=observation_type, **SMALL).observation_space

        def predict(self, batch):
            assert self.observation_space.contains(search_envs.utils.arrays.index_batch(batch, 0))
            return np.zeros(search_envs.utils.arrays.get_batch_size(batch), int), None

    assert get_returns(Model(), **SMALL) == get_returns(lambda view: 0, **SMALL)


def test_agent_refuses_other_observation_type(tmp_path):
    run = copy_shipped_run(tmp_path / "run", settings={"observation": "raw"})
    with pytest.raises(ValueError, match='trained on observation="raw"'):
        baselines.make(run, gym.make(SOLO))
    with pytest.raises(ValueError, match="does not fit"):
        get_returns(run)

    class Model:
        observation_space = spaces.Box(-1, 1, gym.make(SOLO).observation_space.shape)
        predict = None

    with pytest.raises(ValueError, match="was made for observations of shape"):
        get_returns(Model())


def test_make_refuses_incompatible_variants():
    differing, hidden = [{}, {"stay_weight": 2}], [{"n_targets": 1}, {"n_targets": 2}]
    envs = gym.make_vec(SOLO, 2, observation="full", variants=differing)
    singles = [
        functools.partial(gym.make, SOLO, observation="full", **variant) for variant in differing
    ]
    for vector_env in (envs, gym.vector.SyncVectorEnv(singles)):
        with pytest.raises(ValueError, match="differ in stay_weight"):
            baselines.make("bayes", vector_env)
    assert baselines.make("ppo", envs).predict(envs.reset(seed=0)[0])[0].shape == (2,)
    envs = gym.make_vec(SOLO, 2, observation="full", variants=hidden)
    planner = baselines.make("bayes", envs)
    planner.predict(envs.reset(seed=0)[0])
    envs.unwrapped.set_variants(differing)
    with pytest.raises(ValueError, match="differ in stay_weight"):
        planner.predict(envs.reset()[0])


def run_sb3_episode(model, envs, episode):
    """Return the model's actions in one episode, through the wrappers that it was trained under."""
    envs.seed(baselines.episode_seed(1, episode))
    observation, dones, actions = envs.reset(), [False], []
    while not dones[0]:
        action, _ = model.predict(observation, deterministic=True)
        observation, _, dones, _ = envs.step(action)
        actions.append(action.item())
    return actions


@pytest.mark.parametrize("observation_type", ["view", "full"])
def test_sb3_model_receives_its_vec_env_transforms(observation_type, tmp_path):
    import cloudpickle
    from stable_baselines3 import A2C
    from stable_baselines3.common import vec_env

    envs = vec_env.VecCheckNan(search_envs.make_sb3(SOLO, 1, observation=observation_type))
    if observation_type == "full":
        envs = vec_env.VecExtractDictObs(envs, "view")
    envs = normalised = vec_env.VecNormalize(vec_env.VecFrameStack(envs, 3))
    model = A2C("MlpPolicy", envs, seed=0, n_steps=50, device="cpu").learn(100)
    normalised.training = False
    expected = run_sb3_episode(model, envs, 0)
    assignment = Rollout.of(model, SOLO, range(1), 1).assignment
    for candidate in (assignment, cloudpickle.loads(cloudpickle.dumps(assignment))):
        rollout = Rollout(candidate, range(1), 1)
        assert [rollout.task.actions.item() for _ in rollout][1:] == expected
    assert len(set(expected)) > 1

    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        get_returns(A2C.load(tmp_path / "model"))
    assert get_returns(A2C.load(tmp_path / "model", envs), episodes=3) == get_returns(
        model, episodes=3
    )


def test_cnn_policy_receives_stacked_maps():
    from stable_baselines3 import A2C
    from stable_baselines3.common.vec_env import VecFrameStack

    envs = VecFrameStack(search_envs.make_sb3(SOLO, 1, observation="map", **SMALL), 2)
    model, observations = A2C("CnnPolicy", envs, seed=0, device="cpu"), []
    predict = model.predict
    model.predict = lambda images, **keywords: (
        observations.append(images.copy()) or predict(images, **keywords)
    )
    steps = len(run_sb3_episode(model, envs, 0))
    list(Rollout.of(model, SOLO, range(1), 1, **SMALL))
    np.testing.assert_array_equal(observations[:steps], observations[steps:])
