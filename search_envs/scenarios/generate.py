"""Generate the maps of the shipped scenarios: `python -m search_envs.scenarios.generate DIRECTORY`.

The areas are fictional. Distances are in cells, and points are (row, column). Each `generate_*`
function returns a scenario's maps, of (rows, columns), by file name.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np

from search_envs.utils.arrays import Array

type Point = tuple[float, float]


class ShapeGrid:
    """Rasterizes shapes on a grid of `rows` × `columns` cells."""

    def __init__(self, rows: int, columns: int) -> None:
        self.row, self.column = np.indices((rows, columns), np.float64)
        self._positions = self.row + 1j * self.column

    def compute_distance(self, *line: Point) -> Array:
        """Return each cell's distance to `line`, which is one point or a polyline's vertices."""
        corners = [complex(*point) for point in line]
        nearest = np.abs(self._positions - corners[0])
        for start, end in pairwise(corners):
            fraction = ((self._positions - start) / (end - start)).real.clip(0, 1)
            nearest = np.minimum(
                nearest, np.abs(self._positions - start - fraction * (end - start))
            )
        return np.asarray(nearest)

    def make_gaussian(self, width: float, *line: Point) -> Array:
        """Return a map that is 1 on `line` and decays with the standard deviation `width`."""
        return np.asarray(np.exp(-0.5 * (self.compute_distance(*line) / width) ** 2))

    def make_box(self, first: Point, last: Point) -> Array:
        """Return a bool map of the rectangle from corner `first` to `last`, both inclusive."""
        rows = (first[0] <= self.row) & (self.row <= last[0])
        return np.asarray(rows & (first[1] <= self.column) & (self.column <= last[1]))


def generate_maritime() -> dict[str, Array]:
    """A ship's last track off a coast, in a current that bends around an island."""
    grid = ShapeGrid(24, 32)
    shore = 21.8 + 1.3 * np.sin(grid.column / 3.1) - 5 * grid.make_gaussian(3, (23, 13))
    land = (grid.row > shore) | (grid.compute_distance((9, 21), (10, 22)) < 1.7)
    track = grid.make_gaussian(2.2, (3, 3), (8, 7), (14, 6)) + 1.5 * grid.make_gaussian(1.8, (8, 7))
    # Ideal flow past a cylinder, with a meander on top.
    offset = (grid.column - 21.5) + 1j * (grid.row - 9.5)
    flow = 0.2 * np.conj(1 - (2.4 / offset) ** 2) + 0.07j * np.cos(grid.column / 5 - 0.6)
    return {
        "prior": (track + 0.004) * ~land,
        "land": land,
        "south": flow.imag * ~land,
        "east": flow.real * ~land,
    }


def generate_walker() -> dict[str, Array]:
    """Paths that fan out from a car park, between crags and a lake."""
    grid = ShapeGrid(28, 28)
    paths = [
        [(25, 4), (19, 7), (15, 13), (8, 15), (3, 22)],
        [(19, 7), (12, 4), (5, 6)],
        [(15, 13), (18, 19), (23, 24)],
    ]
    crags = [[(4, 11), (9, 10), (13, 9)], [(10, 19), (12, 24), (16, 25)], [(1, 15), (2, 17)]]
    lake = grid.compute_distance((22, 13), (23, 17)) < 2.2
    impassable = lake | np.any([grid.compute_distance(*crag) < 0.95 for crag in crags], axis=0)
    near_path = np.max([grid.make_gaussian(1.0, *path) for path in paths], axis=0)
    # A lost person's distance from the last known position is approximately log-normal.
    travelled = np.maximum(grid.compute_distance((19, 7)), 1)
    density = np.exp(-0.5 * (np.log(travelled / 10) / 0.6) ** 2)
    maps = {"prior": density * (near_path + 0.02) * ~impassable, "terrain": impassable}
    # A walker prefers the neighbour that is nearer a path, and rests more often than not.
    preference = np.pad(near_path + 0.15, 1)
    directions = {
        "north": preference[:-2, 1:-1],
        "east": preference[1:-1, 2:],
        "south": preference[2:, 1:-1],
        "west": preference[1:-1, :-2],
    }
    return maps | directions | {"stay": np.full(impassable.shape, 8.0)}


def generate_town() -> dict[str, Array]:
    """Three reported sites. The strongest report is false, and the weakest has most targets."""
    grid = ShapeGrid(24, 24)
    stadium, market, riverside = (
        grid.make_gaussian(2, site) for site in [(4, 18), (6, 5), (19, 18)]
    )
    airfield, hospital = grid.make_box((10, 9), (12, 20)), grid.make_box((16, 5), (18, 8))
    towers = grid.make_box((3, 11), (6, 12)) | grid.make_box((20, 12), (21, 13))
    return {
        "reports": (stadium + 0.6 * market + 0.25 * riverside + 0.01) * ~towers,
        "trust": 1 + 3 * stadium + 7 * market + riverside,
        "truth": (0.6 * market + riverside + 0.01) * ~towers,
        "no-fly": airfield | hospital,
        "towers": towers,
    }


SCENARIOS = {"maritime": generate_maritime, "walker": generate_walker, "town": generate_town}


def write_maps(output_directory: Path) -> None:
    """Write each scenario's CSV maps to its own subdirectory of `output_directory`."""
    for scenario, generate_maps in SCENARIOS.items():
        (output_directory / scenario).mkdir(parents=True, exist_ok=True)
        for name, values in generate_maps().items():
            rounded = values.astype(np.float64).round(3) + 0.0  # Adding 0.0 turns -0 into 0.
            np.savetxt(output_directory / scenario / f"{name}.csv", rounded, "%g", ",")


def generate_island_elevation(land: Array, margin: int) -> Array:
    """Generate the island's terrain: a plain at 15 m, with three hills and a ridge of up to 160 m.

    Args:
        land: A bool map of (rows, columns) that is false at sea.
        margin: The number of cells of sea to add on each side.

    Returns:
        Metres above sea level, as float64 (rows + 2 * `margin`, columns + 2 * `margin`).
    """
    from scipy import ndimage

    grid = ShapeGrid(*land.shape)
    noise = ndimage.gaussian_filter(np.random.default_rng(4).normal(size=land.shape), 6)
    hills = (
        150 * grid.make_gaussian(15, (60, 58))
        + 110 * grid.make_gaussian(13, (44, 134))
        + 70 * grid.make_gaussian(10, (32, 84), (34, 104))
        + 50 * grid.make_gaussian(10, (100, 144))
    )
    shore_factor = np.tanh(ndimage.distance_transform_edt(land) / 12)
    elevation = (15 + hills * (1 + 0.05 * noise / noise.std())) * shore_factor
    return np.asarray(ndimage.gaussian_filter(np.pad(elevation, margin), 1))


def write_island(output_directory: Path) -> None:
    """Write the files of `island` under `output_directory`. This needs the `geo` extra."""
    from scipy import ndimage

    from search_envs.geo.frame import Frame, Window
    from search_envs.geo.raster import Raster, geotiff

    grid, side = ShapeGrid(150, 180), 20
    noise = ndimage.gaussian_filter(np.random.default_rng(3).normal(size=(2, 150, 180)), (0, 7, 7))
    coast, cover = noise / noise.std()
    land = np.hypot((grid.row - 75) / 66, (grid.column - 90) / 82) + 0.07 * coast < 1
    lake = grid.compute_distance((88, 96), (97, 112)) + 1.5 * cover < 7
    paths = [
        [(112, 52), (92, 60), (70, 74), (52, 100), (44, 132)],
        [(92, 60), (72, 44), (50, 40)],
        [(70, 74), (74, 108), (88, 134), (104, 142)],
    ]
    near_path = np.max([grid.make_gaussian(1.6, *path) for path in paths], axis=0)
    travelled = np.maximum(grid.compute_distance((70, 74)), 1)
    density = np.exp(-0.5 * (np.log(travelled / 22) / 0.9) ** 2)
    weights = density * (0.25 + 0.3 * (cover > 0.3) + near_path) + 0.7 * grid.make_gaussian(
        7, (44, 132)
    )
    # The launch is the car park at the foot of the paths.
    frame = Frame(56.0, -20.0)
    window = Window(-52.5 * side, -37.5 * side, side, 150, 180)
    values = np.where(land & ~lake, weights.round(3), np.nan)[::-1]
    (output_directory / "island").mkdir(parents=True, exist_ok=True)
    (output_directory / "island/prior.tif").write_bytes(
        geotiff(Raster.of_window(values, window, frame))
    )
    margin = 50
    elevation = generate_island_elevation(land, margin)[::-2, ::2].round()
    west, south = (window.box[0] - (margin + 0.5) * side).tolist()
    terrain_window = Window(west, south, 2 * side, *elevation.shape)
    (output_directory / "island/elevation.tif").write_bytes(
        geotiff(Raster.of_window(elevation, terrain_window, frame))
    )

    def make_feature(
        geometry_type: str, cells: list[Point], **properties: object
    ) -> dict[str, object]:
        points = window.centres()[::-1][*np.array(cells, np.intp).T]
        positions = frame.to_degrees(points)[:, ::-1].round(6).tolist()
        coordinates = positions[0] if geometry_type == "Point" else [[*positions, positions[0]]]
        geometry = {"type": geometry_type, "coordinates": coordinates}
        return {"type": "Feature", "properties": properties, "geometry": geometry}

    shapes = {
        "no-fly": [
            make_feature("Polygon", [(58, 88), (56, 112), (68, 116), (68, 92)], name="Airstrip"),
            make_feature("Point", [(84, 48)], name="Mast", radius=120),
        ],
        "clues": [make_feature("Point", [(88, 134)], name="Glove", factor=5, radius=120)],
    }
    for name, features in shapes.items():
        text = json.dumps({"type": "FeatureCollection", "features": features})
        (output_directory / f"island/{name}.geojson").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Generate the maps of the shipped scenarios.")
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    write_maps(output_directory)
    write_island(output_directory)
