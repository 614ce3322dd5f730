"""The test sets: their defining properties, fairness, disjointness and frozen content."""

import functools
import hashlib

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds
from search_envs.mission.actions import UNREACHABLE
from search_envs.mission.landscape import Cover
from search_envs.mission.settings import TEST_SETS, MissionSettings

SOLO, TEAM = "SearchMission-v0", "SearchMissionTeam-v0"
SHIFTED_SETS = TEST_SETS[1:]
DIGESTS = {
    (SOLO, "test"): "158564394da35030",
    (SOLO, "test-forest"): "a9be3e37c76d6128",
    (SOLO, "test-obstacles"): "e1ebe8172ff86c2b",
    (SOLO, "test-misleading"): "8ab30391e238e753",
    (TEAM, "test"): "d28622cf2a27f907",
    (TEAM, "test-forest"): "5ff87d1c40988e93",
    (TEAM, "test-obstacles"): "6f9d6a521f02c836",
    (TEAM, "test-misleading"): "e5431e3425c6fe61",
}
"""Never change these: published results depend on the levels."""


def reset_task(levels, env_id=SOLO, level_count=1000, **settings):
    """Return a task on the first `level_count` levels of the set `levels`."""
    task = make_task(env_id, level_count, {"levels": levels, **settings})
    seed_worlds(task, 0)
    task.reset(task.all_rows, {"level": task.all_rows})
    return task


def read_maps(task):
    """Return the levels' maps, each (levels, rows, columns)."""
    world, mission = task.world, task.mission
    planes = {
        "cover": mission.maps.cover,
        "prior": mission.maps.prior,
        "terrain": world.areas.terrain,
        "homeward": mission.homeward,
        "occupancy": world.occupancy,
    }
    return {name: world.grid.to_maps(plane).copy() for name, plane in planes.items()}


@functools.cache
def generate_maps(levels, env_id=SOLO):
    return read_maps(reset_task(levels, env_id))


def compute_shortest_paths(is_flyable, base):
    """Return SciPy's distances from the cell `base`, with infinity where there is no path."""
    indices = np.arange(is_flyable.size).reshape(is_flyable.shape)
    pairs = np.hstack([[a[:-1].ravel(), a[1:].ravel()] for a in (indices, indices.T)])
    sources, destinations = pairs[:, is_flyable.ravel()[pairs].all(axis=0)]
    graph = sparse.csr_array((np.ones(len(sources)), (sources, destinations)), (indices.size,) * 2)
    distances = csgraph.dijkstra(graph, directed=False, indices=indices[base])
    return distances.reshape(is_flyable.shape)


def compute_detours(levels, level_count):
    """Return each level's mean excess of the flight from the base over the Manhattan distance."""
    maps, detours = generate_maps(levels), []
    for terrain, homeward in zip(maps["terrain"][:level_count], maps["homeward"], strict=False):
        base = np.unravel_index(homeward.argmin(), homeward.shape)
        distances = compute_shortest_paths(terrain == 1, base)
        is_reachable = np.isfinite(distances)
        np.testing.assert_equal(np.where(is_reachable, distances, UNREACHABLE), homeward)
        manhattan = np.abs(np.argwhere(is_reachable) - base).sum(axis=1)
        detours.append((distances[is_reachable] - manhattan).mean())
    return np.array(detours)


@pytest.mark.parametrize(("env_id", "levels"), DIGESTS)
def test_set_matches_its_pinned_digest(env_id, levels):
    digest = hashlib.sha256()
    for array in generate_maps(levels, env_id).values():
        digest.update(array.astype("<f8").tobytes())
    assert digest.hexdigest()[:16] == DIGESTS[env_id, levels]


def test_sets_share_no_level_with_each_other_or_with_training():
    # No set changes the water, so equal keys would give equal water and bases.
    all_maps = [generate_maps(levels) for levels in ("train", *TEST_SETS)]
    fingerprints = {
        (np.isin(cover, (Cover.WATER, Cover.PATH)).tobytes(), homeward.argmin())
        for maps in all_maps
        for cover, homeward in zip(maps["cover"], maps["homeward"], strict=True)
    }
    assert len(fingerprints) == 5000
    training = reset_task("train", level_count=1).level_generator
    for levels in TEST_SETS:
        first_level = reset_task(levels, level_count=1).level_generator.first_level
        assert first_level >= training.first_level + training.level_count


@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_every_forest_level_is_mostly_forest_and_has_clearings(env_id):
    cover = generate_maps("test-forest", env_id)["cover"]
    forest_fractions = (cover == Cover.FOREST).sum((1, 2)) / (cover != Cover.WATER).sum((1, 2))
    assert forest_fractions.min() > 0.5
    assert (generate_maps("test", env_id)["cover"] == Cover.FOREST).mean() < 0.4
    assert (cover == Cover.OPEN).mean(axis=(1, 2)).min() >= 0.04
    has_2x2_clearing = ndimage.binary_erosion(cover == Cover.OPEN, np.ones((1, 2, 2))).any((1, 2))
    assert has_2x2_clearing.all()


def test_obstacles_force_detours():
    detours, plain_detours = (compute_detours(name, 150) for name in ("test-obstacles", "test"))
    assert detours.min() > np.median(plain_detours)
    assert detours.mean() > 10 * plain_detours.mean()


def test_obstacles_have_dead_ends():
    """A level has a dead end if closing one door disconnects it."""
    has_dead_end = []
    for terrain in generate_maps("test-obstacles")["terrain"][:100] == 1:
        is_wall_row, is_wall_column = (terrain.mean(axis) < 0.6 for axis in (1, 0))
        is_door = terrain & (is_wall_row[:, np.newaxis] | is_wall_column)
        doors, door_count = ndimage.label(is_door)
        region_counts = [ndimage.label(terrain & (doors != 1 + i))[1] for i in range(door_count)]
        has_dead_end.append(max(region_counts) > 1)
    assert np.mean(has_dead_end) > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shape": (8, 8)},
        {"shape": (9, 41)},
        {"shape": (70, 17)},
        {"env_id": TEAM, "starts": [(0, 0, 0), (8, 8, 0), (39, 16, 0)]},
    ],
)
def test_obstacles_leave_every_flyable_cell_connected(settings):
    terrain = read_maps(reset_task("test-obstacles", level_count=200, **settings))["terrain"]
    assert {ndimage.label(level_terrain == 1)[1] for level_terrain in terrain} == {1}
    assert (terrain == -1).any(axis=(1, 2)).all()


@pytest.mark.parametrize("shape", [(32, 32), (40, 40), (9, 41)])
def test_every_last_known_position_is_wrong(shape):
    def measure_errors(levels, **settings):
        """Return the distance from the believed to the true density's peak, in sides."""
        task = reset_task(levels, shape=shape, battery=400, **settings)
        for level in task.all_rows[:, np.newaxis]:  # a reset keeps only its last level's weights
            task.reset(level, {"level": int(level[0])})
        maps, cumulative = read_maps(task), task.level_generator.cumulative_weights
        true_weights = task.world.grid.to_maps(np.diff(cumulative, prepend=0))
        preferences = np.where(maps["cover"] == Cover.PATH, 1.5, 1)
        believed, true = (
            np.unravel_index((weights / preferences).reshape(1000, -1).argmax(axis=1), shape)
            for weights in (maps["prior"], true_weights)
        )
        return np.linalg.norm(np.subtract(believed, true).T / shape, axis=1)

    errors = measure_errors("test-misleading")
    # A lake or a no-fly zone moves the peak off the centre.
    assert errors.min() > 0.1
    assert 0.4 < np.median(errors) < 0.5
    assert not measure_errors("test", wrong_priors=0).any()


def test_misleading_set_implies_wrong_priors():
    settings = MissionSettings(levels="test-misleading")
    assert MissionSettings.parse(settings.to_json()).wrong_priors == 1
    assert settings.list_differences(MissionSettings()) == ["levels"]
    assert MissionSettings().list_differences(settings) == ["levels"]
    with pytest.raises(ValueError, match="wrong_priors must be 1 or None with levels='test-mis"):
        gym.make(SOLO, levels="test-misleading", wrong_priors=0.5)


@pytest.mark.parametrize("levels", SHIFTED_SETS)
@pytest.mark.parametrize("env_id", [SOLO, TEAM])
def test_targets_are_reachable_and_the_mask_loses_no_vehicle(env_id, levels):
    maps = generate_maps(levels, env_id)
    has_target = maps["occupancy"] > 0
    assert (maps["homeward"][has_target] <= 32).all()
    assert (maps["prior"][has_target] > 0).all()
    task, generator = reset_task(levels, env_id, 50), np.random.default_rng(0)
    while not task.done.all():
        masks = task.action_masks(task.all_rows)
        task.actions[:] = (masks * (1 + generator.random(masks.shape))).argmax(axis=-1)
        task.step()
    assert not task.metrics(task.all_rows)["lost"].any()


def test_sets_mix_as_variants():
    variants = [{"levels": levels} for levels in TEST_SETS]
    envs = gym.make_vec(SOLO, 4, observation="full", variants=variants)
    observations, _ = envs.reset(options={"level": 999})
    for name in ("cover", "terrain"):
        expected = [generate_maps(levels)[name][999] for levels in TEST_SETS]
        np.testing.assert_equal(observations[name], expected)
