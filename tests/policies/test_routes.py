"""The CSV files of `write_routes`."""

import numpy as np
import pytest

from baselines.routes import StepDetails, write_routes

POSES = np.array([[[0, 0, 1], [-1, -1, -1]], [[0, 1, 1], [2, 3, -1]]])


def test_routes_are_written_in_cells(tmp_path):
    write_routes(tmp_path / "route.csv", POSES)
    assert (tmp_path / "route.csv").read_text().splitlines() == [
        "vehicle,step,row,column,heading,version",
        "0,0,0,0,east,1",
        "0,1,0,1,east,1",
        "1,1,2,3,,1",
    ]


def test_details_append_columns_in_version_2(tmp_path):
    details = [
        [StepDetails(charge=1.0), StepDetails((3, 1), -0.25)],
        [StepDetails((0,), 1.0, charge=0.5), StepDetails()],
    ]
    write_routes(tmp_path / "route.csv", POSES, details=details)
    assert (tmp_path / "route.csv").read_text().splitlines() == [
        "vehicle,step,row,column,heading,version,action,reward,charge",
        "0,0,0,0,east,2,,,1",
        "0,1,0,1,east,2,0,1,0.5",
        "1,0,,,,2,3 1,-0.25,",
        "1,1,2,3,,2,,,",
    ]
    with pytest.raises(ValueError, match="2 for each of 2 steps"):
        write_routes(tmp_path / "route.csv", POSES, details=details[:1])


@pytest.mark.parametrize(
    ("origin", "cell_size", "last"),
    [
        ((500_000, 6_100_000), 30, "500105,6099925"),
        ((-4.2, 56.8), (0.002, 0.001), "-4.193,56.7975"),
    ],
)
def test_map_coordinates_are_cell_centers(tmp_path, origin, cell_size, last):
    write_routes(tmp_path / "route.csv", POSES, origin, cell_size)
    lines = (tmp_path / "route.csv").read_text().splitlines()
    assert lines[0] == "vehicle,step,row,column,heading,x,y,version"
    assert lines[-1] == f"1,1,2,3,,{last},1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((POSES, (0, 0)), "both"),
        ((POSES, (0, 0), 0), "cell_size"),
        ((POSES, (np.nan, 0), 1), "x in origin"),
        ((POSES[0],), "poses"),
        ((POSES + 4,), "heading"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        write_routes(tmp_path / "route.csv", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["route.kml", "route.plan", "route.gpx", "route.xlsx"])
def test_non_csv_suffix_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="writes CSV"):
        write_routes(tmp_path / name, POSES)
    assert not list(tmp_path.iterdir())
