"""However a caller handles `state` and autoreset, a policy plays the same."""

import copy

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.vector import AutoresetMode

import baselines
import search_envs
from baselines.agents import list_shipped_runs
from baselines.agents.run_directory import RunMetadata
from baselines.families.family import make_problem
from baselines.planner import Planner
from baselines.policies.catalog import list_policy_names
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings

SOLO, TEAM, AEC_TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0", "ActiveSearchTeam-v0"
# So small that episodes end early, some at their first step.
SHORT = {
    "flight": {"shape": (3, 4), "horizon": 6, "n_targets": (1, 3)},
    "mission": {"shape": (8, 9), "horizon": 12, "battery": 8, "n_targets": (1, 3)},
    "allocation": {"shape": (4, 5), "rounds": 3, "n_agents": 2, "n_targets": (1, 5)},
    "recovery": {"shape": (3, 4), "budget": 7, "n_targets": 2},
}
SHORT["memory"] = SHORT["relay"] = SHORT["flight"]
STOCHASTIC_PLANNERS = {"random", "spats", "thompson", "pomcp"}
EPISODES = 4


def list_cases(*apis):
    return [
        (env_id, name)
        for env_id, registration in ENVS.items()
        if registration.api in apis
        for name in list_policy_names(env_id, resolve_settings(env_id, {}))
    ]


def get_short_settings(env_id):
    return SHORT.get(ENVS[env_id].family, {})


def get_observation_type(name):
    return "view" if name == "ppo" else "full"


def is_stochastic(env_id, name):
    """Whether the policy samples. `evaluate` seeds it by the episode, and `predict` cannot."""
    if name == "ppo":
        return RunMetadata.read(list_shipped_runs(env_id)[0]).sample
    return name in STOCHASTIC_PLANNERS or (ENVS[env_id].family, name) == ("recovery", "bayes")


def run_vector_episodes(env_id, name, mode, keep_state, pass_episode_start):
    """Return each world's first episodes as lists of actions, and the finds of the first."""
    make = gym.make_vec if ENVS[env_id].api == "gymnasium" else search_envs.make_team_vec
    envs = make(
        env_id,
        3,
        autoreset_mode=mode,
        observation=get_observation_type(name),
        **get_short_settings(env_id),
    )
    policy, state, ended = baselines.make(name, envs), None, np.zeros(3, bool)
    observation, _ = envs.reset(
        seed=[baselines.episode_seed(1, world_index) for world_index in range(3)]
    )
    episodes, found = [[[]] for _ in range(3)], {}
    while min(map(len, episodes)) <= EPISODES:
        actions, next_state = policy.predict(
            observation, state, ended if pass_episode_start else None
        )
        state = next_state if keep_state else None
        for world_index in np.flatnonzero(~ended | (mode is not AutoresetMode.NEXT_STEP)):
            episodes[world_index][-1].append(actions[world_index].tolist())
        observation, _, ended, _, info = envs.step(actions)
        for world_index in np.flatnonzero(ended):
            found.setdefault(world_index, info.get("final_info", info)["found"][world_index])
            episodes[world_index].append([])
        if mode is AutoresetMode.DISABLED and ended.any():
            observation, _ = envs.reset(options={"reset_mask": ended})
    return [actions[:EPISODES] for actions in episodes], [
        found[world_index] for world_index in range(3)
    ]


@pytest.mark.parametrize(("env_id", "name"), list_cases("gymnasium", "parallel"))
def test_actions_are_independent_of_autoreset_mode_and_state_handling(env_id, name):
    expected = run_vector_episodes(
        env_id, name, AutoresetMode.SAME_STEP, keep_state=True, pass_episode_start=True
    )
    for mode, keep_state, pass_episode_start in [
        (AutoresetMode.NEXT_STEP, True, True),
        (AutoresetMode.NEXT_STEP, False, False),
        (AutoresetMode.SAME_STEP, False, False),
        (AutoresetMode.DISABLED, True, False),
    ]:
        assert run_vector_episodes(env_id, name, mode, keep_state, pass_episode_start) == expected
    if not is_stochastic(env_id, name):
        result = baselines.evaluate(
            name, env_id, 3, seed=1, workers=1, **get_short_settings(env_id)
        )
        assert result.metrics["found"].tolist() == expected[1]


def run_team_episodes(env_id, name, handling):
    """One policy object serves each agent in turn."""
    env = pettingzoo.make(
        "aec", env_id, observation=get_observation_type(name), **get_short_settings(env_id)
    )
    policy, states, actions, found = baselines.make(name, env), {}, [], []
    for episode in range(2 * EPISODES):
        env.reset(seed=baselines.episode_seed(1, episode))
        if handling == "renewed":
            states = {}
        for agent in env.agent_iter():
            observation, _, ended, _, info = env.last()
            if ended:
                env.step(None)
                continue
            owner = "all" if handling == "shared" else agent
            action, state = policy.predict(observation, states.get(owner))
            states[owner] = None if handling == "dropped" else state
            actions.append(action.tolist())
            env.step(action)
        found.append(info["found"])
    return actions, found


@pytest.mark.parametrize(("env_id", "name"), list_cases("parallel", "aec"))
def test_one_policy_object_serves_each_agent_in_turn(env_id, name):
    expected = run_team_episodes(env_id, name, "renewed")
    for handling in ("kept", "dropped", "shared"):
        if (env_id, name) != (AEC_TEAM, "ppo"):  # its view does not say whose draws these are
            assert run_team_episodes(env_id, name, handling) == expected, handling
    if not is_stochastic(env_id, name):
        result = baselines.evaluate(
            name, env_id, 2 * EPISODES, seed=1, workers=1, **get_short_settings(env_id)
        )
        assert result.metrics["found"].tolist() == expected[1]


class DecisionCounter(Planner):
    """Counts its decisions in an episode."""

    observation = None

    def remember(self, observation):
        views = observation["view"] if isinstance(observation, dict) else observation
        return {"count": np.zeros(len(views), np.int64), "first": views.copy()}

    def act(self, observation, memory):
        memory["count"] += 1
        return np.zeros((len(memory["count"]), *self.problem.action_space.shape), np.int64)


@pytest.mark.parametrize("observation", ["view", "full", "raw", "map"])
@pytest.mark.parametrize(("objects", "lengths"), [(1, (1, 1, 3)), (1, (3, 1, 2)), (2, (2, 1, 3))])
def test_memory_belongs_to_the_agents_episode(observation, objects, lengths):
    env = search_envs.parallel_env(TEAM, n_agents=3, launch="scattered", observation=observation)
    policies = [baselines.make(DecisionCounter, env) for _ in range(objects)]
    for seed, length in enumerate(lengths):
        observations = first_observations = env.reset(seed=seed)[0]
        for step in range(length):
            for agent, agent_observation in observations.items():
                _, state = policies[int(agent[-1]) % objects].predict(agent_observation)
                first = (
                    first_observations[agent]["view"]
                    if observation == "full"
                    else first_observations[agent]
                )
                assert state["count"] == step + 1 and (state["first"] == first).all()
            observations = env.step(dict.fromkeys(observations, 1))[0]


@pytest.mark.parametrize("keep_state", [True, False])
def test_batched_aec_teams_keep_memory_per_agent(keep_state):
    envs = search_envs.make_sb3(AEC_TEAM, 3, observation="full", n_agents=3, budget=9)
    policy, state, observation = baselines.make(DecisionCounter, envs), None, envs.reset()
    for _ in range(25):
        actions, state = policy.predict(observation, state if keep_state else None)
        assert state["count"].tolist() == (observation["serial"][:, 0] // 3 + 1).tolist()
        observation = envs.step(actions)[0]


def test_stateful_policy_requires_state_if_view_omits_agent():
    env = search_envs.env(AEC_TEAM, n_agents=2)
    policy = baselines.make(DecisionCounter, env)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="whose turn it is"):
        for _ in range(3):
            env.step(policy.predict(env.last()[0])[0])


def test_envs_sharing_a_policy_keep_separate_states():
    envs = [gym.make(SOLO) for _ in range(2)]
    policy, states = baselines.make(DecisionCounter, envs[0]), [None, None]
    first_observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    views = list(first_observations)
    for step in range(4):
        for index, env in enumerate(envs):
            _, states[index] = policy.predict(views[index], states[index])
            before = copy.deepcopy(states[index])
            policy.predict(views[index])  # a call without state must not change it
            np.testing.assert_equal(states[index], before)
            assert (
                before["count"] == step + 1 and (before["first"] == first_observations[index]).all()
            )
            views[index] = env.step(1)[0]


def test_cached_state_is_discarded_for_another_env():
    envs = [gym.make(SOLO) for _ in range(2)]
    policy = DecisionCounter(make_problem(envs[0].unwrapped.task))
    views = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    for _ in range(4):
        counts = [policy.predict(view)[1]["count"].item() for view in views]
        views = [env.step(1)[0] for env in envs]
    assert counts == [1, 1]


@pytest.mark.parametrize(("env_id", "name"), list_cases("gymnasium", "parallel", "aec"))
def test_nan_observation_is_refused(env_id, name):
    envs = search_envs.make_sb3(env_id, observation="full", **get_short_settings(env_id))
    policy, observation = baselines.make(name, envs), envs.reset()
    for part, array in observation.items():
        corrupted = array.astype(np.float32)
        corrupted.flat[-1] = np.nan
        with pytest.raises(ValueError, match=f"{part} holds nan"):
            policy.predict(observation | {part: corrupted})


@pytest.mark.parametrize("name", ["bayes", "ppo"])
def test_sb3_contrib_evaluation_matches_explicit_loop(name):
    from sb3_contrib.common.maskable.evaluation import evaluate_policy

    env_id, settings = "SearchAllocation-v0", {"n_agents": 3}
    env = gym.make(env_id, observation="full", **settings)
    env.reset(seed=baselines.episode_seed(1, 0))
    reference_env, policy = copy.deepcopy(env), baselines.make(name, env)
    returns, _ = evaluate_policy(policy, env, 3, return_episode_rewards=True, warn=False)
    for expected in returns:
        (observation, _), policy = reference_env.reset(), baselines.make(name, reference_env)
        state, ended, total = None, False, 0
        while not ended:
            action, state = policy.predict(observation, state)
            observation, reward, ended, _, _ = reference_env.step(action)
            total += reward
        assert total == expected


def test_noisy_time_left_falls_back_to_episode_start():
    noise = np.random.default_rng(0).normal
    env = gym.make(SOLO)
    env = gym.wrappers.TransformObservation(
        env, lambda view: view + noise(0, 0.1, view.shape), None
    )
    policy = baselines.make(DecisionCounter, env)
    for seed in range(2):
        view, _ = env.reset(seed=seed)
        for step in range(20):
            assert policy.predict(view, episode_start=step == 0)[1]["count"] == step + 1
            view = env.step(4)[0]
