"""The main map of a frame: the belief's mean or the terrain, with trails and markers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from search_envs.render import markers, style
from search_envs.render.canvas import Box, Canvas, Corner, Line
from search_envs.render.scene import Scene, Vehicle
from search_envs.utils.arrays import Array

_RECENT_STEPS = 8
_MAX_VEHICLES_WITH_ALL_LINKS = 6  # A larger team's links would hide the map.
_MAX_VEHICLES_IN_DETAIL = 16  # A larger team gets smaller markers and shorter trails.
_MAX_DASHES = 32


@dataclass(frozen=True)
class Grid:
    """The layout of a grid in an image.

    Attributes:
        shape: (rows, columns).
        cell_size: A cell's side in pixels.
        scale: The frame's resolution multiplier.
    """

    shape: tuple[int, ...]
    cell_size: float
    scale: int

    @classmethod
    def fit_to_side(cls, shape: tuple[int, ...], side: int, scale: int) -> Grid:
        """Return the layout of a grid of `shape` within a square of `side` × `scale` pixels."""
        cell = min(side / max(shape), side / 7)
        return cls(shape, scale * (math.floor(cell) if cell >= 8 else cell), scale)

    @property
    def size(self) -> tuple[int, int]:
        """The grid's (width, height) in pixels."""
        return self.measure_cells(*self.shape)

    @property
    def line_width(self) -> int:
        """The width of trails and outlines, in pixels."""
        return self.scale * (2 if self.cell_size >= 12 * self.scale else 1)

    def measure_cells(self, rows: int, columns: int) -> tuple[int, int]:
        """Return the (width, height) in pixels of a block of `rows` × `columns` cells."""
        return max(1, round(columns * self.cell_size)), max(1, round(rows * self.cell_size))

    def to_pixels(self, cells: Array | tuple[int, int]) -> Array:
        """Return the float (x, y) of the centre of `cells`, (..., 2) of row and column."""
        return np.asarray((np.flip(cells, axis=-1) + 0.5) * self.cell_size)

    def get_marker_size(self, minimum: int) -> int:
        """Return a cell's side in pixels, clamped from `minimum` to 36, both times `scale`."""
        return round(min(max(self.cell_size, minimum * self.scale), 36 * self.scale))


def draw_chart(canvas: Canvas, scene: Scene, grid: Grid, corner: Corner) -> None:
    """Draw the map of `scene` on `canvas`, laid out by `grid` from its top left `corner`."""
    box = Box(*corner, *grid.size)
    if scene.visibility is not None:
        canvas.draw_heatmap(scene.visibility, style.VISIBILITY_SCALE, box)
        for cells, colour in ((scene.water, style.WATER), (scene.paths, style.PATH)):
            if cells is not None:
                canvas.fill_region(cells, box, "solid", colour)
    elif scene.has_belief:
        canvas.draw_heatmap(scene.mean, style.get_mean_scale(scene.certainty is not None), box)
    else:
        canvas.draw_rectangle(box, style.BACKGROUND)
    if scene.no_fly is not None:
        canvas.fill_region(scene.no_fly, box, "hatched", style.FOREGROUND, grid.scale)
    if scene.blocked is not None:
        canvas.fill_region(scene.blocked, box, "solid", style.BLOCKED)
    for index, vehicle in enumerate(scene.vehicles):
        _draw_footprint(canvas, vehicle, style.get_vehicle_colour(index), grid, corner)
    canvas.draw_lines(
        [*_generate_links(scene, grid, corner), *_generate_trails(scene, grid, corner)], box
    )
    _draw_markers(canvas, scene, grid, corner)


def make_dashes(start: Array, end: Array, scale: int) -> list[Line]:
    """Return a dashed line from `start` to `end`, both (x, y), that is `scale` pixels wide."""
    dash_count = min(round(math.dist(start, end) / (7 * scale)), _MAX_DASHES)
    fractions = np.arange(0.5, 2 * dash_count)[:, np.newaxis] / max(2 * dash_count, 1)
    dashes = (start + fractions * (end - start)).reshape(-1, 2, 2)
    return [Line(dash, style.FOREGROUND, scale, alpha=150) for dash in dashes]


def _draw_markers(canvas: Canvas, scene: Scene, grid: Grid, corner: Corner) -> None:
    """Draw bases, detections, finds, targets and vehicles."""

    def draw_at_cells(marker: markers.Marker, size: int, cells: Array) -> None:
        if len(cells):
            canvas.draw_markers(marker, size, grid.to_pixels(cells) + corner)

    draw_at_cells(markers.BASE_MARKER, grid.get_marker_size(22), scene.bases)
    for index, vehicle in enumerate(scene.vehicles):
        marker = markers.make_detection_marker(style.get_vehicle_colour(index))
        draw_at_cells(marker, grid.get_marker_size(6), vehicle.detections)
    # A diamond marker would hide a find in its cell, so that find is drawn last, and smaller.
    diamond_cells = {vehicle.cell for vehicle in scene.vehicles if vehicle.heading is None}
    is_under_vehicle = np.array(
        [tuple(cell) in diamond_cells for cell in scene.finds.tolist()], np.bool_
    )
    draw_at_cells(markers.FIND_MARKER, grid.get_marker_size(18), scene.finds[~is_under_vehicle])
    draw_at_cells(markers.TARGET_MARKER, grid.get_marker_size(18), scene.targets)
    size = grid.get_marker_size(20 if len(scene.vehicles) <= _MAX_VEHICLES_IN_DETAIL else 14)
    is_ringed = [
        index == scene.viewer or vehicle.is_selected for index, vehicle in enumerate(scene.vehicles)
    ]
    # Draw the ringed vehicles last, on top of the others.
    for index in sorted(range(len(scene.vehicles)), key=is_ringed.__getitem__):
        vehicle = scene.vehicles[index]
        if vehicle.cell is not None:
            colour, ringed = style.get_vehicle_colour(index), is_ringed[index]
            marker = markers.make_vehicle_marker(colour, vehicle.heading, ringed, vehicle.is_scout)
            draw_at_cells(marker, size, np.array([vehicle.cell]))
    draw_at_cells(markers.FIND_MARKER, size * 3 // 5, scene.finds[is_under_vehicle])


def _draw_footprint(
    canvas: Canvas, vehicle: Vehicle, colour: style.Colour, grid: Grid, corner: Corner
) -> None:
    cells = vehicle.footprint
    if not len(cells):
        return
    first = cells.min(axis=0)
    offsets = cells - first
    covered = np.zeros(offsets.max(axis=0) + 1, np.bool_)
    covered[offsets[:, 0], offsets[:, 1]] = True
    if vehicle.cell is not None:
        row, column = (vehicle.cell - first).tolist()
        if 0 <= row < len(covered) and 0 <= column < covered.shape[1]:
            covered[row, column] = True  # Leave no hole in a footprint around its vehicle.
    top, left = (round(index * grid.cell_size) for index in first.tolist())
    box = Box(corner[0] + left, corner[1] + top, *grid.measure_cells(*covered.shape))
    canvas.fill_region(covered, box, "outlined", colour, grid.line_width)


def _generate_trails(scene: Scene, grid: Grid, corner: Corner) -> Iterator[Line]:
    offset_count = min(len(scene.vehicles), 4)
    for index, vehicle in enumerate(scene.vehicles):
        if len(vehicle.trail) > 1:
            # An offset per vehicle separates trails that pass through the same cells.
            offset = (index % offset_count - (offset_count - 1) / 2) * grid.cell_size / 8
            points = grid.to_pixels(vehicle.trail) + offset + corner
            colour = style.get_vehicle_colour(index)
            if len(scene.vehicles) <= _MAX_VEHICLES_IN_DETAIL:
                yield Line(points, colour, grid.line_width, alpha=105)
            yield Line(points[-_RECENT_STEPS - 1 :], colour, grid.line_width)


def _generate_links(scene: Scene, grid: Grid, corner: Corner) -> Iterator[Line]:
    links = scene.links
    if len(scene.vehicles) > _MAX_VEHICLES_WITH_ALL_LINKS:
        links = [link for link in links if link[1] == (scene.viewer or 0)]
    for pair in sorted({(min(link), max(link)) for link in links}):
        start, end = (scene.vehicles[index].cell for index in pair)
        if start is not None and end is not None:
            yield from make_dashes(
                grid.to_pixels(start) + corner, grid.to_pixels(end) + corner, grid.scale
            )
