from pathlib import Path

import geo_fixtures
import numpy as np
import pytest
import shapely

import baselines
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings
from search_envs.geo.raster import read_raster
from search_envs.scenarios import generate

SOLO, TEAM = "UncertainSearch-v0", "UncertainSearchTeam-v0"
FLYING = [name for name in ENVS if name.startswith(("UncertainSearch", "SearchMission"))]


@pytest.fixture
def real_units(tmp_path):
    prior = geo_fixtures.write_map(
        tmp_path / "map.tif", geo_fixtures.make_peak(300, 200, 40), half=525, side=10
    )
    return {"prior_map": prior, "sweep_width": 50, "speed": 10, "launch": geo_fixtures.HOME}


def test_real_units_convert_to_cells_and_steps(tmp_path, real_units):
    zones = geo_fixtures.write_shapes(tmp_path / "a.geojson", (shapely.box(-160, 60, -90, 110), {}))
    truth = geo_fixtures.write_map(tmp_path / "truth.tif", geo_fixtures.make_peak(-200, -400, 40))
    flight = {"endurance": 600, "drones": 2, "current": (1, 0.5), "target_speed": 0.5}
    values = real_units | flight | {"no_fly": zones, "truth": {"prior_map": truth}}
    settings = resolve_settings(TEAM, values)
    (start,) = settings.starts

    def to_launch_offsets(mask):
        return (np.argwhere(mask) - start).tolist()

    assert (settings.horizon, settings.n_agents, settings.drift) == (120, 2, (-0.05, 0.1))
    assert 4 / (settings.stay_weight + 4) == pytest.approx(0.5 / 10)
    assert settings.prior_map.sum() == pytest.approx(1, abs=0.01)
    for weights, cell in ((settings.prior_map, [-4, 6]), (settings.truth["prior_map"], [8, -4])):
        assert to_launch_offsets(weights == weights.max()) == [cell]
    assert to_launch_offsets(settings.no_fly) == [[-2, -3], [-2, -2], [-1, -3], [-1, -2]]
    assert not resolve_settings(TEAM, settings.to_json()).list_differences(settings)


def test_endurance_and_pod_set_mission_battery_and_visibility(tmp_path, real_units):
    pod = geo_fixtures.write_map(tmp_path / "pod.tif", lambda x, y: np.where(y > 25, 0.8, 0.3))
    settings = resolve_settings("SearchMission-v0", real_units | {"endurance": 600, "pod": pod})
    row, column = settings.starts[0]
    assert (settings.battery, settings.horizon) == (120, 300)
    probabilities = settings.sensor.detection[0] * settings.visibility[[row - 2, row + 2], column]
    np.testing.assert_allclose(probabilities, [0.8, 0.3])


def test_only_prior_sweep_width_and_speed_are_required(real_units):
    settings = resolve_settings(
        SOLO, {name: real_units[name] for name in real_units if name != "launch"}
    )
    assert (settings.shape, settings.horizon, settings.stay_weight) == ((21, 21), 360, np.inf)


@pytest.mark.parametrize("env_id", FLYING)
def test_island_runs_on_every_flying_id(env_id):
    result = baselines.evaluate("random", env_id, 2, scenario="island", endurance=100, workers=1)
    assert len(result.returns) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 5, "endurance": 50}, "endurance sets horizon"),
        ({"shape": (5, 5)}, "sweep_width sets shape"),
        ({"pod": 0.5}, "pod does nothing"),
        ({"drones": 2}, "drones does nothing"),
        ({"launch": geo_fixtures.HOME[::-1]}, "swapped"),
        ({"sweep_width": 0.5}, "past the limit"),
    ],
)
def test_invalid_real_units_raise_with_cause(real_units, options, cause):
    with pytest.raises(ValueError, match=cause):
        resolve_settings(SOLO, real_units | options)
    with pytest.raises(ValueError, match="also needs sweep_width"):
        resolve_settings(SOLO, {"prior_map": real_units["prior_map"], "speed": 10})


def test_shipped_island_matches_generator(tmp_path):
    generate.write_island(tmp_path)
    shipped = Path(generate.__file__).parent / "island"
    old, new = (
        read_raster(directory / "prior.tif") for directory in (shipped, tmp_path / "island")
    )
    np.testing.assert_allclose(new.values, old.values, atol=0.0011)
    for file in shipped.glob("*.geojson"):
        assert (tmp_path / "island" / file.name).read_text() == file.read_text()
