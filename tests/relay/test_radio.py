"""Compare the relay's radio, logs and beliefs with a reference that tracks each reading's id."""

import math
from collections import Counter

import numpy as np
import pettingzoo
import pytest
import reference
from numpy.testing import assert_allclose, assert_equal

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.relay import view
from search_envs.relay.actions import SILENT, encode
from search_envs.world.actions import Action

RELAY = "UncertainSearchRelay-v0"
PERFECT = {"footprint": "square", "detection": (1, 1), "false_alarm": (0, 0)}
BLIND = {"footprint": "triangle", "detection": (0,), "false_alarm": (0,)}
NOISY = {"footprint": "square", "detection": (0.9, 0.7), "false_alarm": (0.02, 0.05)}
WEAK = {"footprint": "triangle", "detection": (0.4,), "false_alarm": (0.1,)}


class ReferenceAgent:
    """One agent's log and belief. A sighting is (cell, step, weight, id); the id counts uses."""

    def __init__(self, settings):
        q = reference.make_transition_matrix(settings.shape, settings.stay_weight)
        self.belief = reference.Belief(np.ones((2, *settings.shape)), q, settings.half_life)
        self.log, self.use_counts = {}, Counter()

    def apply_readings(self, index, step, pose, sensor, readings):
        self.belief.update([])
        footprint = reference.list_footprint(pose, sensor.footprint, len(sensor.detection))
        for tap, ((cell, distance), reading) in enumerate(zip(footprint, readings, strict=False)):
            if reading >= 0:
                weight = sensor.detection[distance - 1] - sensor.false_alarm[distance - 1]
                self.belief.counts[(1 - reading, *cell)] += weight
                self.log[cell] = (cell, step, weight * reading, (index, step, tap))
                self.use_counts[index, step, tap] += 1

    def make_packet(self, size):
        sightings = [entry for entry in self.log.values() if entry[2] > 0]
        return sorted(sightings, key=lambda entry: (-entry[1], -entry[2], entry[0]))[:size]

    def receive_sighting(self, sighting, current_step):
        cell, step, weight, name = sighting
        if cell in self.log and self.log[cell][1] >= step:
            return False
        self.log[cell] = sighting
        self.belief.counts[(0, *cell)] += weight * self.belief.retention ** (current_step - step)
        self.use_counts[name] += 1
        return True

    def record_visit(self, cell, step):
        self.log[cell] = (cell, step, 0, None)


def can_receive(receiver, sender, poses, symbols, settings):
    def is_audible(other):
        distance = math.dist(poses[other][:2], poses[receiver][:2])
        return symbols[other] != SILENT and distance <= settings.radio_range

    others = [other for other in range(len(poses)) if other != sender and is_audible(other)]
    return sender != receiver and is_audible(sender) and not (settings.collisions and others)


@pytest.mark.parametrize("collisions", [True, False])
def test_env_matches_reference_and_counts_each_reading_once(collisions):
    settings = {"shape": (7, 10), "n_agents": 5, "n_targets": 25, "stay_weight": 8, "half_life": 20}
    settings |= {"sensor": [NOISY] * 2 + [WEAK] * 3, "radio_range": 3, "message_loss": 0}
    task = make_task(
        RELAY, 1, settings | {"observation": "full", "collisions": collisions, "symbols": 3}
    )
    settings, agent_indices, rng = task.settings, range(5), np.random.default_rng(0)
    seed_worlds(task, 1)
    poses = [tuple(pose) for pose in task.reset(task.all_rows)["pose"][0]]
    agents, heard = (
        [ReferenceAgent(settings) for _ in agent_indices],
        [list(poses) for _ in agent_indices],
    )
    relayed = repeats = 0
    for step in range(1, settings.horizon + 1):
        moves = rng.integers(5, size=5)
        symbols = np.where(rng.random(5) < 0.35, rng.integers(3, size=5), SILENT)
        set_actions(task, encode(moves, symbols)[np.newaxis])
        observation = {name: array[0] for name, array in task.step().items()}
        flyable = set(reference.list_cells(settings.shape))
        poses = [reference.apply_move(*pair, flyable) for pair in zip(poses, moves, strict=True)]
        for index, agent in enumerate(agents):
            agent.apply_readings(
                index, step, poses[index], settings.sensors[index], observation["readings"][index]
            )
            if index >= 2:
                agent.record_visit(poses[index][:2], step)
        packets = [agent.make_packet(settings.packet_size) for agent in agents]
        for index, agent in enumerate(agents):
            senders = [
                other
                for other in agent_indices
                if can_receive(index, other, poses, symbols, settings)
            ]
            sightings, news = np.full((5, 4, 3), -1), np.zeros((5, 4))
            for sender in senders:
                for slot, sighting in enumerate(packets[sender]):
                    sightings[sender, slot] = (*sighting[0], step - sighting[1])
                    repeats += sighting[3] in agent.use_counts
                    news[sender, slot] = agent.receive_sighting(sighting, step)
                    relayed += news[sender, slot] and sighting[3][0] != sender
            for sender in (index, *senders):
                heard[index][sender] = poses[sender]
            for cell in {poses[other][:2] for other in (index, *senders) if other >= 2}:
                agent.record_visit(cell, step)
                agent.belief.counts[:, *cell] = 1, agent.belief.counts[1, *cell] + 1
            assert_equal(observation["sightings"][index], sightings)
            assert_equal(observation["news"][index], news)
            assert_equal(observation["team_poses"][index], heard[index])
            expected = [symbols[other] if other in senders else SILENT for other in agent_indices]
            assert_equal(observation["symbols"][index], expected)
            assert_allclose(observation["counts"][index], agent.belief.counts, rtol=1e-4)
        if task.done.all():
            break
    assert all(max(agent.use_counts.values()) == 1 for agent in agents)
    assert relayed > 10
    assert repeats > 10  # Duplicates did occur.


def make_static_team(agents, targets, n_scouts=1, **settings):
    sensors = [PERFECT] * n_scouts + [BLIND] * (len(agents) - n_scouts)
    fixed = {"shape": (5, 20), "stay_weight": math.inf, "message_loss": 0, "radio_range": 4}
    env = pettingzoo.make(
        "parallel",
        RELAY,
        **{"observation": "full", **fixed, **settings},
        n_agents=len(agents),
        n_scouts=n_scouts,
        sensor=sensors,
    )
    env.reset(seed=0, options={"agents": agents, "targets": targets})
    return env


def step_team(env, *symbols, moves=Action.HOVER):
    actions = dict(zip(env.agents, encode(moves, symbols), strict=True))
    observations, rewards, *_, infos = env.step(actions)
    return list(observations.values()), list(rewards.values()), list(infos.values())


def test_sighting_travels_one_hop_per_step_and_duplicates_are_ignored():
    env = make_static_team([(2, 2, 0), (2, 6, 0), (2, 10, 0)], [(2, 0)])

    def step_and_get_evidence(*symbols):
        return [entry["counts"][0, 2, 0] - 1 for entry in step_team(env, *symbols)[0]]

    assert step_and_get_evidence(0, SILENT, SILENT) == [1, 1, 0]
    assert step_and_get_evidence(SILENT, 0, SILENT) == [2, 1, 1]  # The scout has a new reading.
    assert step_and_get_evidence(SILENT, SILENT, 0) == [3, 1, 1]
    assert step_and_get_evidence(SILENT, 0, SILENT) == [4, 1, 1]


def test_only_rescuers_find_targets():
    env = make_static_team([(2, 2, 1), (2, 1, 1)], [(2, 3), (0, 19)])
    observation, rewards, _ = step_team(env, SILENT, SILENT, moves=Action.FORWARD)
    assert rewards == [0, 0]
    assert_equal(observation[0]["counts"][:, 2, 3], [1, 1])  # A scout's visit adds no evidence.
    assert step_team(env, SILENT, SILENT, moves=Action.FORWARD)[1] == [1, 1]


@pytest.mark.parametrize("observation_type", ["view", "full"])
@pytest.mark.parametrize("radio", ["silent", "lost", "out of range", "collided"])
def test_nothing_is_shared_without_a_packet(observation_type, radio):
    """An agent's observations and infos are the same whatever the others do, see and find."""
    settings = {"lost": {"message_loss": 1}, "out of range": {"radio_range": 0.5}}.get(radio, {})
    call = SILENT if radio == "silent" else 0
    histories = []
    for move in (Action.HOVER, Action.FORWARD):
        agents = [(2, 0, 0), (1, 1, 1), (3, 1, 1), (3, 1, 1)]
        env = make_static_team(
            agents, [(3, 3), (0, 6), (4, 19)], 2, observation=observation_type, **settings
        )
        calls = (0 if radio == "collided" else SILENT, call, call, call)
        results = [step_team(env, *calls, moves=[Action.HOVER, *[move] * 3]) for _ in range(4)]
        histories.append([(observation[0], infos[0]) for observation, _, infos in results])
        assert sum(rewards[0] for _, rewards, _ in results) == (move == Action.FORWARD)
    for (_, info), (_, other) in zip(*histories, strict=True):
        assert_equal(info, other)
    first, second = ([observation for observation, _ in history] for history in histories)
    # The target at (3, 3) lies beyond the agent's own sensor.
    assert_equal(first, second)


def test_packet_carries_sender_finds_and_pose():
    env = make_static_team([(2, 0, 0), (2, 3, 1)], [(2, 4), (0, 19)])
    scout, _ = step_team(env, SILENT, 0, moves=[Action.HOVER, Action.FORWARD])[0]
    assert_equal(scout["finds"], [0, 1])
    assert_equal(scout["team_poses"][1], (2, 4, 1))


@pytest.mark.parametrize("packet_size", [0, 4])
def test_symbol_is_delivered(packet_size):
    env = make_static_team([(2, 2, 0), (2, 5, 0)], [(0, 19)], symbols=6, packet_size=packet_size)
    for sender, symbol in np.ndindex(2, 6):
        observation, *_ = step_team(env, *np.where(np.arange(2) == sender, symbol, SILENT))
        assert observation[1 - sender]["symbols"][sender] == symbol
        assert np.flatnonzero(observation[1 - sender]["view"][view.SYMBOLS]) == [
            6 * sender + symbol
        ]
        assert not observation[sender]["view"][view.SYMBOLS].any()
        assert all(entry in env.observation_space("uav_0") for entry in observation)


def test_packets_are_lost_independently_at_message_loss_rate():
    task = make_task(RELAY, 4000, {"observation": "full", "shape": (3, 4), "message_loss": 0.3})
    seed_worlds(task, 0)
    task.reset(task.all_rows)
    set_actions(task, np.tile(encode(Action.HOVER, [0, SILENT, SILENT, SILENT]), (4000, 1)))
    arrived = task.step()["symbols"][:, 1:, 0] == 0
    assert_allclose(arrived.mean(axis=0), 0.7, atol=0.025)
    assert arrived.all(axis=1).mean() == pytest.approx(0.7**3, abs=0.025)


def test_view_encodes_role_turn_and_partner():
    env = make_static_team([(2, 2, 1), (0, 5, 0)], [(2, 0)], observation="view")
    scout, rescuer = step_team(env, 0, SILENT)[0]
    assert_allclose(
        scout[view.ROLE.start : view.SYMBOLS.start], [2, 0, 2, 2, 1, 0, 1 / 2, 6 / 7, -2 / 3]
    )
    assert_allclose(
        rescuer[view.ROLE.start : view.SYMBOLS.start], [0, 2, 2, 0, 0, 1 / 2, 1, -2 / 3, -6 / 7]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_scouts": 4}, "fewer than n_agents"),
        ({"n_agents": 1}, "n_agents must be"),
        ({"symbols": 0}, "symbols must be"),
        ({"report_chance": 0.5}, "no setting 'report_chance'"),
        ({"observation": "raw"}, "'view' or 'full'"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        make_task(RELAY, 1, settings)


def test_mirrored_world_gives_mirrored_view():
    agents, targets = [(2, 3, 0), (1, 6, 1), (4, 4, 2)], [(0, 2), (3, 5), (4, 19)]
    mirrored_agents = [(row, 19 - column, -heading % 4) for row, column, heading in agents]
    env = make_static_team(agents, targets, observation="view")
    other = make_static_team(
        mirrored_agents, [(row, 19 - column) for row, column in targets], observation="view"
    )
    order, signs, mirrored = env.unwrapped.task.get_mirror()
    for actions in np.random.default_rng(0).integers(15, size=(12, 3)):
        observation = env.step(dict(zip(env.agents, actions, strict=True)))[0]
        mirrored_observation = other.step(
            dict(zip(other.agents, np.take(mirrored, actions), strict=True))
        )[0]
        for agent in observation:
            assert_allclose(
                observation[agent][order] * signs, mirrored_observation[agent], atol=1e-5
            )
