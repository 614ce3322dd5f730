from pathlib import Path

import numpy as np
import pytest
import rasterio

import baselines
from search_envs.config.scenario import list_shipped_scenarios, read_scenario
from search_envs.core.registration import ENVS
from search_envs.core.resolver import resolve_settings
from search_envs.scenarios import generate

SOLO = "UncertainSearch-v0"
COAST = """\
horizon = 9
stay_weight = inf
prior_map = "maps/believed.csv"

[truth]
prior_map = 'maps\\real.csv'
"""


@pytest.fixture
def coast(tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/believed.csv").write_text("3,0.5,2\n")
    (tmp_path / "maps/real.csv").write_text("0,0,7\n")
    (tmp_path / "coast.toml").write_text(COAST)
    return tmp_path / "coast.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_paths_are_relative_to_the_file(coast, encoding, newline):
    coast.write_text(COAST, encoding, newline=newline)
    settings = resolve_settings(SOLO, {"scenario": coast})
    assert (settings.horizon, settings.stay_weight) == (9, np.inf)
    assert settings.prior_map.tolist() == [[3, 0.5, 2]]
    assert settings.truth["prior_map"].tolist() == [[0, 0, 7]]


def test_explicit_settings_override_scenario(coast):
    settings = resolve_settings(SOLO, {"scenario": str(coast), "horizon": 5, "truth": None})
    assert (settings.horizon, settings.truth) == (5, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no settings"),
        (b"horizon = 9\nhorizon 10", "not valid TOML.*line 2"),
        ("prior_map = 'Køge.csv'".encode("cp1252"), "not UTF-8"),
        (b"version = 2\nhorizon = 9", "version .* must be 1"),
        (b"horizn = 9", "Did you mean 'horizon'"),
        (b"horizon = '9'", "horizon must be an integer"),
        (b"prior_map = 'gone.csv'", "gone.csv.*No such file"),
    ],
)
def test_invalid_scenario_file_raises_with_cause(coast, content, cause):
    coast.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        resolve_settings(SOLO, {"scenario": coast})


@pytest.mark.parametrize(
    ("name", "cause"),
    [("twon", "Did you mean 'town'"), ("gone.toml", "No such file"), (3, "the path of a TOML")],
)
def test_unknown_scenario_raises_with_cause(name, cause):
    with pytest.raises(ValueError, match=cause):
        read_scenario(name)


@pytest.mark.parametrize("env_id", [name for name in ENVS if ENVS[name].family != "recovery"])
@pytest.mark.parametrize("name", ["maritime", "town", "walker"])
def test_nominal_beats_random_in_every_shipped_scenario(name, env_id):
    assert name in list_shipped_scenarios()
    nominal, random = (
        baselines.evaluate(policy, env_id, 8, 1, scenario=name, workers=1).returns.mean()
        for policy in ("nominal", "random")
    )
    assert nominal > random


def test_shipped_maps_match_generator(tmp_path):
    def load_maps(directory):
        return {
            p.relative_to(directory): np.loadtxt(p, delimiter=",")
            for p in directory.glob("*/*.csv")
        }

    generate.write_maps(tmp_path)
    shipped, generated = load_maps(Path(generate.__file__).parent), load_maps(tmp_path)
    assert shipped.keys() == generated.keys()
    for name, values in shipped.items():
        np.testing.assert_allclose(generated[name], values, atol=0.0011)


def test_explicit_table_merges_with_scenario_table(coast):
    truth = resolve_settings(SOLO, {"scenario": coast, "truth": {"stay_weight": 2}}).truth
    assert (truth["stay_weight"], truth["prior_map"].tolist()) == (2, [[0, 0, 7]])


def test_island_elevation_matches_generator_and_has_hills(tmp_path):
    generate.write_island(tmp_path)
    with (
        rasterio.open(read_scenario("island")["elevation"]) as shipped,
        rasterio.open(tmp_path / "island/elevation.tif") as generated,
    ):
        assert shipped.transform == generated.transform
        np.testing.assert_allclose(shipped.read(1), generated.read(1), atol=1)
        launch_elevation = shipped.read(1)[shipped.index(0, 0)]
        assert shipped.read(1).max() > launch_elevation + 120


def test_envs_ignore_island_elevation():
    settings = read_scenario("island")
    del settings["elevation"]
    expected = resolve_settings(SOLO, settings)
    np.testing.assert_equal(vars(resolve_settings(SOLO, {"scenario": "island"})), vars(expected))
