"""A scene as an image: the main map, an inset map, a status line and a legend."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from search_envs.config.checks import whole
from search_envs.render import legend, style
from search_envs.render.canvas import Box, Canvas, Corner
from search_envs.render.chart import Grid, draw_chart
from search_envs.render.raster import RasterCanvas
from search_envs.render.scene import Scene
from search_envs.utils.arrays import Array

_MAP_SIDE = 448
_SIDEBAR_WIDTH = 128
_MARGIN = 16
_GAP = 8
_MIN_WIDTH = 448
_TITLE_FONT_SIZE = 18
_STATUS_FONT_SIZE = 15
_MACROBLOCK_SIDE = 16  # Video encoders require sides that are multiples of this.


class _ColourScale(NamedTuple):
    """A colour bar's label, RGB palette and tick labels."""

    label: str
    colours: bytes
    ticks: tuple[str, ...] = ("0", "0.5", "1")


@dataclass(frozen=True)
class Layout:
    """The parts of a frame that are constant during an episode. Positions are in pixels.

    It reserves the longest legend, so `legend_entries` never change `size`.
    """

    size: tuple[int, int]
    title: str
    status_corner: Corner
    grid: Grid
    map_corner: Corner
    main_scale: _ColourScale | None
    sidebar_corner: Corner
    inset_box: Box | None
    """The small map: of the certainty or, beside a terrain map, of the belief's mean."""
    inset_scale: _ColourScale
    gauges_corner: Corner
    legend_entries: tuple[str, ...]
    legend_corner: Corner
    legend_width: int


def draw(scene: Scene, title: str | None = None, scale: int = 1) -> Array:
    """Draw a scene.

    Args:
        scene: The scene.
        title: A heading above the status line.
        scale: A resolution multiplier from 1 to 8, for print.

    Returns:
        A new uint8 RGB array of (height, width, 3), at most 624 × `scale` pixels wide.

    Raises:
        ValueError: If `scale` is out of range.
    """
    layout = compute_layout(scene, title or "", whole(1, 8)("scale", scale))
    canvas = RasterCanvas(_render_background(layout).copy())
    _draw_foreground(canvas, scene, layout)
    return np.array(canvas.image)


def draw_on_canvas(canvas: Canvas, scene: Scene, layout: Layout) -> None:
    """Draw the frame of `scene` on a blank `canvas`, with the `layout` from `compute_layout`."""
    _draw_background(canvas, layout)
    _draw_foreground(canvas, scene, layout)


def compute_layout(scene: Scene, title: str = "", scale: int = 1) -> Layout:
    """Return the layout of the frame of `scene`, with `title` and `scale` as for `draw`."""
    shape = scene.mean.shape
    has_terrain, has_inset = scene.visibility is not None, scene.certainty is not None
    gauge_rows = min(len(scene.vehicles) + 1, legend.MAX_GAUGE_ROWS) * has_terrain
    belief = _ColourScale(scene.mean_label, style.get_mean_scale(has_inset))
    if has_terrain:
        main_scale, inset_scale = _ColourScale("visibility", style.VISIBILITY_SCALE), belief
    else:
        certainty = _ColourScale("certainty", style.CERTAINTY_SCALE, ("none", "full"))
        main_scale, inset_scale = belief, certainty
    margin, sidebar_width, row_height = (
        _MARGIN * scale,
        _SIDEBAR_WIDTH * scale,
        legend.ROW_HEIGHT * scale,
    )
    grid = Grid.fit_to_side(shape, _MAP_SIDE, scale)
    inset = Grid(shape, sidebar_width / max(shape[1], shape[0] / 2), scale)
    status_y = (36 if title else 10) * scale
    top, sidebar_x = status_y + 28 * scale, 2 * margin + grid.size[0]
    sidebar_end = top + row_height + legend.BAR_HEIGHT * scale
    inset_y = sidebar_end + margin + row_height
    if has_inset:
        sidebar_end = inset_y + inset.size[1] + (_GAP + legend.BAR_HEIGHT) * scale
    gauges_y = sidebar_end + margin
    if gauge_rows:
        sidebar_end = gauges_y + gauge_rows * row_height
    bottom, entries = max(top + grid.size[1], sidebar_end), legend.list_entries(scene)
    width = _round_to_macroblocks(max(sidebar_x + sidebar_width + margin, _MIN_WIDTH * scale))
    if gauge_rows or bottom - sidebar_end < legend.MAX_ENTRIES * row_height:
        legend_corner, legend_width = (margin, bottom + 12 * scale), width - 2 * margin
        bottom += (2 + (gauge_rows > 0 and sidebar_x < _MAP_SIDE * scale)) * row_height + 4 * scale
    else:
        legend_corner, legend_width = (sidebar_x, bottom - len(entries) * row_height + 3 * scale), 0
    return Layout(
        size=(width, _round_to_macroblocks(bottom + _GAP * scale)),
        title=title,
        status_corner=(margin, status_y),
        grid=grid,
        map_corner=(margin, top),
        main_scale=main_scale if scene.has_belief else None,
        sidebar_corner=(sidebar_x, top),
        inset_box=Box(sidebar_x, inset_y, *inset.size) if has_inset else None,
        inset_scale=inset_scale,
        gauges_corner=(sidebar_x, gauges_y),
        legend_entries=entries,
        legend_corner=legend_corner,
        legend_width=legend_width,
    )


@functools.lru_cache(maxsize=16)
def _render_background(layout: Layout) -> Image.Image:
    """Return the image of `_draw_background`. Callers must copy it."""
    canvas = RasterCanvas(Image.new("RGB", layout.size, style.BACKGROUND))
    _draw_background(canvas, layout)
    return canvas.image


def _draw_background(canvas: Canvas, layout: Layout) -> None:
    """Draw the title, the maps' borders, the colour bars and the legend."""
    scale, (sidebar_x, top) = layout.grid.scale, layout.sidebar_corner
    margin, sidebar_width = _MARGIN * scale, _SIDEBAR_WIDTH * scale
    row_height, font_size = legend.ROW_HEIGHT * scale, legend.FONT_SIZE * scale

    def draw_colour_scale(colour_scale: _ColourScale, label_y: int, bar_y: int) -> None:
        label, palette, ticks = colour_scale
        canvas.draw_text(sidebar_x, label_y, *canvas.fit_text(label, font_size, sidebar_width))
        legend.draw_colour_bar(canvas, palette, ticks, (sidebar_x, bar_y), sidebar_width, scale)

    title = canvas.fit_text(layout.title, _TITLE_FONT_SIZE * scale, layout.size[0] - 2 * margin)
    canvas.draw_text(margin, 10 * scale, *title)
    _draw_border(canvas, Box(*layout.map_corner, *layout.grid.size), scale)
    if layout.main_scale is not None:
        draw_colour_scale(layout.main_scale, top, top + row_height)
    if (box := layout.inset_box) is not None:
        _draw_border(canvas, box, scale)
        draw_colour_scale(layout.inset_scale, box.y - row_height, box.y + box.height + _GAP * scale)
    legend.draw_legend(
        canvas, layout.legend_entries, layout.legend_corner, layout.legend_width, scale
    )


def _draw_foreground(canvas: Canvas, scene: Scene, layout: Layout) -> None:
    """Draw the status line, the maps and the gauges."""
    scale, has_terrain = layout.grid.scale, scene.visibility is not None
    status = scene.status + ("" if scene.viewer is None else f" · belief of agent {scene.viewer}")
    line = canvas.fit_text(status, _STATUS_FONT_SIZE * scale, layout.size[0] - 2 * _MARGIN * scale)
    canvas.draw_text(
        *layout.status_corner, *line, style.MUTED if layout.title else style.FOREGROUND
    )
    inset_values = scene.mean if has_terrain else scene.certainty
    if inset_values is not None and layout.inset_box is not None:
        canvas.draw_heatmap(inset_values, layout.inset_scale.colours, layout.inset_box)
        if scene.blocked is not None:
            canvas.fill_region(scene.blocked, layout.inset_box, "solid", style.BLOCKED)
    if has_terrain:
        legend.draw_gauges(
            canvas, scene.vehicles, layout.gauges_corner, _SIDEBAR_WIDTH * scale, scale
        )
    draw_chart(canvas, scene, layout.grid, layout.map_corner)


def _round_to_macroblocks(pixels: int) -> int:
    return pixels + -pixels % _MACROBLOCK_SIDE


def _draw_border(canvas: Canvas, box: Box, line_width: int) -> None:
    """Draw a line around the outside of `box`."""
    x, y, width, height = box
    border = Box(x - line_width, y - line_width, width + 2 * line_width, height + 2 * line_width)
    canvas.draw_rectangle(border, style.BORDER, line_width)
