import json
import pickle
import re
import string
import textwrap

import numpy as np
import pytest

from search_envs.config.maps.layers import validate_cells, validate_weights
from search_envs.config.maps.reading import read_map, resample_map
from search_envs.grid_files import block

MAP = [[0.5, 0.0, 2.0], [1.25, 3.0, 0.0]]


def read_csv(tmp_path, text):
    path = tmp_path / "map.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_map("prior_map", path, missing=0)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,0,2\n1.25,3,0",
        "\ufeff0.5,0,2\r\n1.25,3,0\r\n",
        "0.5,0,2\r1.25,3,0\r",
        "0.5,0,2\r\r\n1.25,3,0\r\r\n",
        "\n0.5,0,2\n\n \n1.25,3,0\n\n \n",
        "0.5;0;2\n1.25;3;0\n;;\n;;\n",
        "0.5\t0\t2\r\n1.25\t3\t0\r\n".encode("utf-16"),
        "Sønderborg, 55°N\n0.5,0,2\n1.25,3,0\n".encode("cp1252"),
        "sep=;\n0,5;0;2\n1,25;3;0\n",
        "0.5|0|2\n1.25|3|0\n",
        "0,5 0 2\n1,25 3 0\n",
        '"0,5",0,2\n"1,25",3,0\n',
        "50%,0%,200%\n125%,300%,0%\n",
        "0.5,,2\n1.25,3,\n",
        "0.5,NaN,2\n1.25,3,#N/A\n",
        "Map of 5 Jan; second try\n0.5,0,2\n1.25,3,0\nFrom the coastguard\n",
        "My map,,\n,,\n0.5,0,2\n1.25,3,0\n,,\nDrawn at noon,,\n",
        "```csv\nrow,A,B,C\nr0,0.5,0,2\nr1,1.25,3,0\n```\n",
        "row,A,B,C,Remarks\n,-,-,-,\nr0,0.5,0,2,checked\nr1,1.25,3,0,checked\n",
        "My map,,,\n,,,\n,0,1,2\n0,0.5,,2\n1,1.25,3,\n,,,\n",
        ",,,Total\n0.5,0,2,2.5\n1.25,3,0,4.25\n",
        "C,B,A,row\n2,0,0.5,r0\n0,3,1.25,r1\n",
        "0,5;0;2\n1,25;3;0\n",
        "0.5\t0\t2\n1.25\t3\t0\n",
        "# saved by numpy\n5e-01 0e+00 2e+00\n1.25e+00 3e+00 0e+00\n",
        " 0.5   0  2\n1.25  3  0 \n",
        '"0.5", "0", "2"\n"1.25", "3", "0"\n',
        "0.5,0,2,\n1.25,3,0,\n",
        "c0,c1,c2\n0.5,0,2\n1.25,3,0\n",
        "north,0.5,0,2\nsouth,1.25,3,0\n",
        ",0,1,2\n0,0.5,0,2\n1,1.25,3,0\n",
        '"","V1","V2","V3"\n"1",0.5,0,2\n"2",1.25,3,0\n',
        "row,a,b,c\n0,0.5,0,2\n1,1.25,3,0\n",
        "name,a,b,c\nnorth,0.5,0,2\nsouth,1.25,3,0\n",
        "lat/lon;10,1;10,2;10,3\n55,2;0,5;0;2\n55,1;1,25;3;0\n",
    ],
)
def test_csv_dialects_give_the_same_map(tmp_path, text):
    assert read_csv(tmp_path, text).tolist() == MAP


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b,c\n", "no numbers"),
        (",,\n0.5,0,2\n", "line 1 could be spacing"),
        ("0.5,0,2\n1.25,3,0\n,,\n", "line 3 could be spacing"),
        ("0.5,0,2\n,,\n1.25,3,0\n", "line 2 could be spacing"),
        ("My map,,\n,,\n0.5,,2\n1.25,3,\n", "line 2 could be spacing"),
        ("north,0.5,0,2\nmiddle,1.25,3,0\nsouth,,,\n", "line 3 could be spacing"),
        (",0.5,2\n,1.25,3\n", "column 1 could be spacing"),
        ("0.5,0,2\n1.25,3\n", "ragged: line 2 has 2 values"),
        ("a,b,c\n0.5,0,2\n1.25,about 3,0\n", "line 3, column 2 holds 'about 3'"),
        ("land,land,land\n1.25,3,0\n", "line 1, column 1 holds 'land'"),
        ("#REF!,#DIV/0!,#NUM!\n1.25,3,0\n", "line 1, column 1 holds '#REF!'"),
        ('"1,200.5","1,300.5"\n1.25,3\n', "line 1, column 1 holds '1,200.5'"),
        ("0.5,0,2\nsecond map,,\n1.25,3,0\n", "line 2, column 1 holds 'second map'"),
        ("0.5,0,2\n1.25,3,0\n4,1,1\n5.75,4,3\n", "line 4 could be totals"),
        ("0.5,1,2\n1.25,3,1\n,,8.75\n", "line 3 could be totals"),
        ("55.1,0.5,0,2\n55.2,1.25,3,0\n55.5,1,1,1\n", "column 1 .* index column"),
        ("0.5,7,7.5\n1.25,3,4.25\n", "column 3 could be totals"),
        ("north,1,2\nmiddle,4,3\nsouth,5,5\n", "line 3 could be totals"),
        (",1,2,3\n1,2,3,4\n2,3,4,5\n", "line 1 could be a header row"),
        (",0.1,0.3\n0.2,0.9,0.5\n0.1,0.4,0.2\n", "line 1 could be a header row"),
        (",0,100,200\n0,0.5,0,2\n100,1.25,3,0\n", "write row or y in the corner"),
        ("lon,55.1,55.2,55.3\n10.1,0.5,0,2\n10.2,1.25,3,0\n", "rows are labelled 'lon'"),
        ("0,1,2\n0.5,0,2\n1.25,3,0\n", "line 1 .* header row"),
        ("1,2,3\n0.5,0,2\n1.25,3,0\n", "line 1 .* header row"),
        ("0,0.5,0,2\n1,1.25,3,0\n", "column 1 .* index column"),
        ("no,a,b,c\n1,0.5,0,2\n2,1.25,3,0\n", "column 1 .* index column"),
        ("0,50,100,150,200,250\n3,1,4,1,5,9\n", "header row"),
        ("row,col,weight\n0,0,0.5\n0,1,0.2\n", "lists points"),
        ("r,c,weight\n0,0,0.5\n0,1,0.2\n", "lists points"),
        ("".join(f"{cell // 3},{cell % 3},0.5\n" for cell in range(9)), "lists points"),
        ("1,250;7\n3;2,500\n", "decimals or thousands"),
        ("1.250;7\n3;2.500\n", "decimals or thousands"),
        ("0,5;0.25\n3;2\n", "one decimal mark"),
        ('0.5,"0,2\n1.25,3,0\n', "not valid CSV"),
        ("0.5,0\n1,2\n".encode("utf-16-le"), "not text.*UTF-8"),
        ("0.5\n" * 2049, "1 to 2,048"),
        ("0.5," * 2049, "1 to 2,048"),
        ("0.5\n" * 5000, "more lines than the limit"),
        ("0.5," * 4999, "more values than the limit"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_invalid_csv_raises_with_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"prior_map .*map.csv.*{cause}"):
        read_csv(tmp_path, text)


def test_documented_csv_example_gives_documented_map(tmp_path):
    pattern = r"CSV file\n\n(.*?\n)\ngives the map `(.*?)`"
    indented_text, expected = re.search(pattern, block.__doc__, re.S).groups()
    text = textwrap.dedent(indented_text)
    np.testing.assert_allclose(read_csv(tmp_path, text), json.loads(expected))


def format_csv(grid, header_labels=None, row_labels=None, corner=""):
    rows = [list(row) for row in grid]
    if row_labels is not None:
        rows = [[label, *row] for label, row in zip(row_labels, rows, strict=True)]
    if header_labels is not None:
        rows.insert(0, [*[corner] * (row_labels is not None), *header_labels])
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


GRID = np.random.default_rng(1).random((7, 8)).round(3)
LETTERS = list("ABCDEFGH")
ROW_NAMES = [f"r{row}" for row in range(7)]
LATITUDES = (55.36 + np.arange(7) / 1200).round(4)
LONGITUDES = (-3.2 + np.arange(8) / 1200).round(4)
LABELS = [(LETTERS, ROW_NAMES), (range(8), range(7)), (LONGITUDES, LATITUDES[::-1])]


@pytest.mark.parametrize(("header_labels", "row_labels"), LABELS)
@pytest.mark.parametrize(("total_rows", "total_columns"), [(1, 0), (0, 1), (1, 1)])
def test_labelled_totals_are_dropped_and_unlabelled_totals_rejected(
    tmp_path, header_labels, row_labels, total_rows, total_columns
):
    grid = np.vstack([GRID, *[GRID.sum(axis=0)] * total_rows])
    grid = np.column_stack([grid, *[grid.sum(axis=1)] * total_columns]).round(3)
    text = format_csv(
        grid,
        [*header_labels, *["Total"] * total_columns],
        [*row_labels, *["Grand total"] * total_rows],
    )
    np.testing.assert_array_equal(read_csv(tmp_path, text), GRID)
    with pytest.raises(ValueError, match="could be totals"):
        read_csv(tmp_path, format_csv(grid))
    # Labels in one series say that every line is part of the map.
    text = format_csv(grid, range(8 + total_columns), range(7 + total_rows))
    np.testing.assert_array_equal(read_csv(tmp_path, text), grid)


@pytest.mark.parametrize(
    ("corner", "row_labels", "south_first"),
    [
        ("", LATITUDES, True),
        ("", LATITUDES[::-1], False),
        ("", -LATITUDES, False),
        ("", [f"{degrees}°N" for degrees in LATITUDES], True),
        ("", [f"{degrees}°S" for degrees in LATITUDES], False),
        ("", 6_215_000 + 100 * np.arange(7), True),
        ("lat", range(50, 57), True),
        ("y", range(0, 700, 100), True),
        ("row", range(10, 17), False),
        ("y", range(7), False),
        ("", range(1, 8), False),
        ("", range(7, 0, -1), False),
        ("", [f"r{row}" for row in range(10, 17)], False),
    ],
)
@pytest.mark.parametrize("header_labels", [LETTERS, LONGITUDES, LONGITUDES[::-1]])
def test_coordinates_put_north_up_and_west_left(
    tmp_path, corner, row_labels, south_first, header_labels
):
    written = GRID[:: -1 if south_first else 1, :: 1 if header_labels[0] < header_labels[1] else -1]
    np.testing.assert_array_equal(
        read_csv(tmp_path, format_csv(written, header_labels, row_labels, corner)), GRID
    )


@pytest.mark.parametrize("marker", ["", "NaN", "NA", "#N/A"])
@pytest.mark.parametrize("edge", [np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1], np.s_[-2:], 3])
def test_missing_rows_and_columns_keep_their_index(tmp_path, marker, edge):
    grid, cells = GRID.copy(), GRID.astype(object)
    grid[edge], cells[edge] = 0, marker
    for header_labels, row_labels in LABELS:
        np.testing.assert_array_equal(
            read_csv(tmp_path, format_csv(cells, header_labels, row_labels)), grid
        )
    if not marker:  # with no labels, one more empty cell shows that empty means 0
        grid[2, 2], cells[2, 2] = 0, ""
    np.testing.assert_array_equal(read_csv(tmp_path, format_csv(cells)), grid)


@pytest.mark.parametrize("width", [24, 25, 30])
def test_spreadsheet_columns_x_and_y_are_not_coordinates(tmp_path, width):
    grid = np.random.default_rng(0).random((4, width))
    header_labels = [*string.ascii_uppercase, "AA", "AB", "AC", "AD"][:width]
    np.testing.assert_array_equal(
        read_csv(tmp_path, format_csv(grid, header_labels, range(4), "row")), grid
    )


def make_point_lists():
    random = np.random.default_rng(2)
    rows, columns = np.indices(GRID.shape).reshape(2, -1)
    weights = GRID.ravel()
    scattered = random.random((2, GRID.size))
    return [
        np.column_stack(columns_of_list).round(5)
        for columns_of_list in [
            (LATITUDES[rows], LONGITUDES[columns], weights),
            (LONGITUDES[columns], LATITUDES[rows], weights, weights > 0.5),
            (rows, columns, weights),
            (rows + 0.5, columns + 0.5, weights),
            (weights, 55 + scattered[0] / 10, 11 + scattered[1] / 10),
            (55 + scattered[0] / 10, 11 + scattered[1] / 10),
            (900 * scattered[0], 900 * scattered[1], weights),
        ]
    ]


@pytest.mark.parametrize("points", make_point_lists())
@pytest.mark.parametrize("header", [None, "Breite Länge Wert Art", "a b c d", "row col p q"])
def test_point_list_is_rejected_as_grid(tmp_path, points, header):
    header_labels = header and header.split()[: points.shape[1]]
    for row_labels in (None, [f"P{index}" for index in range(len(points))]):
        with pytest.raises(ValueError, match="lists points"):
            read_csv(tmp_path, format_csv(points, header_labels, row_labels, "name"))


@pytest.mark.parametrize("header", ["", "row,column\n", "Row,Col\n", "a,b\n"])
@pytest.mark.parametrize("cells", [[[3, 4]], [[0, 5], [1, 5], [2, 5]], [[1, 1], [2, 3], [3, 4]]])
def test_file_can_list_cells(tmp_path, header, cells):
    (tmp_path / "cells.csv").write_text(header + format_csv(cells))
    assert validate_cells("no_fly", tmp_path / "cells.csv").tolist() == cells


@pytest.mark.parametrize("header", ["x,y\n", "column,row\n"])
def test_cell_list_with_column_first_is_rejected(tmp_path, header):
    (tmp_path / "cells.csv").write_text(header + "3,4\n5,6\n")
    with pytest.raises(ValueError, match="lists points"):
        validate_cells("no_fly", tmp_path / "cells.csv")


def test_missing_value_is_zero_in_prior_and_rejected_in_no_fly(tmp_path):
    with_gaps = np.array([[1, np.nan, 1], [1, 1, 0]])
    np.save(tmp_path / "map.npy", with_gaps)
    (tmp_path / "map.csv").write_text("1,,1\n1,1,0\n")
    masked = np.ma.masked_equal([[1, -9, 1], [1, 1, 0]], -9)
    for value in (with_gaps, masked, tmp_path / "map.npy", tmp_path / "map.csv"):
        weights = validate_weights("prior_map", value)
        assert (type(weights), weights.tolist()) == (np.ndarray, [[1, 0, 1], [1, 1, 0]])
        with pytest.raises(ValueError, match=r"no_fly.* row 0, column 1 is empty, NaN or masked"):
            validate_cells("no_fly", value)


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "map.csv").open("wb") as file:
        file.truncate(129 * 2**20)
    with pytest.raises(ValueError, match="128 MiB"):
        read_map("prior_map", tmp_path / "map.csv")


@pytest.mark.parametrize("number_format", ["%d", "%.3f", "%.18e"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2), (3, 4), (9, 13)])
def test_savetxt_output_round_trips(tmp_path, shape, number_format):
    counting = np.arange(np.prod(shape)).reshape(shape)
    scattered = np.random.default_rng(0).integers(3, 1000, shape)
    for values in (counting, counting + 1, scattered, np.ones(shape), np.eye(*shape)):
        np.savetxt(tmp_path / "map.csv", values, number_format, ",")
        np.testing.assert_array_equal(read_map("prior_map", tmp_path / "map.csv"), values)


def test_arrays_lists_and_npy_give_new_float_arrays(tmp_path):
    source = np.array(MAP)
    np.save(tmp_path / "map.npy", np.asfortranarray(source.astype(">f4")))
    for value in (source, MAP, tmp_path / "map.npy", str(tmp_path / "map.npy")):
        array = read_map("prior_map", value)
        assert (type(array), array.dtype, array.tolist()) == (np.ndarray, np.float64, MAP)
        assert array.flags.writeable and not np.shares_memory(array, source)


def test_layers_come_from_one_array_or_one_file_per_layer(tmp_path):
    layered = np.random.default_rng(0).random((2, 3, 2))
    paths = [tmp_path / "a.csv", tmp_path / "b.npy"]
    np.savetxt(paths[0], layered[..., 0], delimiter=",")
    np.save(paths[1], layered[..., 1])
    np.testing.assert_array_equal(read_map("drift", paths, 2), read_map("drift", layered, 2))
    with pytest.raises(ValueError, match="or be 2 files"):
        read_map("drift", paths[0], 2)
    np.save(paths[1], np.ones((3, 2)))
    with pytest.raises(ValueError, match="one shape"):
        read_map("drift", paths, 2)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (3, "an array"),
        ([1, 2], "shape"),
        ([[]], "1 to 2,048"),
        ([[1, 2], [3]], "ragged"),
        ([["1", "2"]], "real numbers"),
        ([[1, None]], "real numbers"),
        ([[1j]], "real numbers"),
        ([[1, np.inf]], "finite, but row 0, column 1 has inf"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (np.broadcast_to(1.0, (10**6, 10**6)), "1 to 2,048"),
        ("nowhere.csv", "No such file"),
        ("map.docx", "ending in .npy or .csv"),
    ],
)
def test_invalid_map_raises_with_setting_and_cause(value, cause):
    with pytest.raises(ValueError, match=f"no_fly.*{cause}"):
        read_map("no_fly", value)


def test_nothing_is_unpickled(tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    np.save(tmp_path / "objects.npy", np.array([[PicklePayload()]]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(PicklePayload()))
    (tmp_path / "empty.npy").touch()
    for name in ("objects.npy", "pickle.npy", "empty.npy"):
        with pytest.raises(ValueError, match="pickles are never loaded"):
            read_map("prior_map", tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (5, 7), (11, 2), (10, 21)])
def test_resampling_matches_brute_force(shape):
    array = np.random.default_rng(0).random((5, 7, 2))
    fine = array.repeat(shape[0], 0).repeat(shape[1], 1) / np.prod(shape)
    expected = fine.reshape(shape[0], 5, shape[1], 7, 2).sum(axis=(1, 3))
    np.testing.assert_allclose(resample_map(array, shape), expected)
    np.testing.assert_allclose(resample_map(array[..., 0], shape).sum(), array[..., 0].sum())


def test_resampling_preserves_exact_zeros():
    array = np.zeros((30, 30))
    array[:10, :10] = 0.1
    assert np.count_nonzero(resample_map(array, (21, 9))) == 7 * 3


@pytest.mark.parametrize("name", ["row", "Index", "lat"])
def test_row_labels_in_later_column_are_rejected(tmp_path, name):
    text = f"D,C,B,A,{name}\n0.05,0.3,0.25,0.1,1\n0.15,0.6,1.5,0.4,2\n0.35,0.95,0.8,0.7,3\n"
    with pytest.raises(ValueError, match="column 5 could be the rows' labels"):
        read_csv(tmp_path, text)
