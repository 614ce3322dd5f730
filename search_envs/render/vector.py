"""Scenes as a vector figure, in SVG or PDF."""

import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any, override

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox

from search_envs.config.checks import raise_invalid_value
from search_envs.render import canvas, frame, style
from search_envs.render.canvas import Box, Canvas, Corner, Line, Pattern
from search_envs.render.markers import Disc, Marker, Polygon, Stroke
from search_envs.render.scene import Scene
from search_envs.render.style import Colour
from search_envs.render.tiles import compute_tile_layout
from search_envs.utils.arrays import Array
from search_envs.utils.files import open_atomic_path

_PIXELS_PER_INCH = 96
_POINTS_PER_PIXEL = 72 / _PIXELS_PER_INCH
_FONT_SCALE = 0.9  # DejaVu Sans is wider than the raster font, for which the layout is made.
_MAX_CELL_OVERLAP = 0.5
_PARAMETERS = {
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
    "svg.hashsalt": "uncertain-search",  # The default is random.
    "path.simplify": False,
    "path.snap": False,
}
_METADATA_BY_SUFFIX = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def write_figure(
    path: str | os.PathLike[str], scenes: Sequence[Scene], titles: Sequence[str] | None = None
) -> None:
    """Write scenes side by side as a vector figure, with the layout of `frame.draw`.

    The file holds no bitmap, and the same scenes give the same bytes. A frame's pixel is 1/96 inch,
    so one scene is at most 6.5 inches wide. PDF embeds its font as TrueType, and SVG has text as
    outlines. As in a frame, a map with more than 448 cells a side is averaged down to 448.

    Args:
        path: A .svg or .pdf file, which is replaced atomically.
        scenes: At least one scene.
        titles: A heading for each scene.

    Raises:
        ValueError: If the suffix is another, `scenes` is empty, or `titles` has another length.
    """
    suffix = pathlib.Path(path).suffix.lower()
    if suffix not in _METADATA_BY_SUFFIX:
        raise_invalid_value("path", "a .svg or .pdf file", os.fspath(path))
    if not isinstance(scenes, Sequence) or not scenes:
        raise_invalid_value("scenes", "a list of at least one Scene", scenes)
    if titles is not None and (isinstance(titles, str) or len(titles) != len(scenes)):
        raise_invalid_value("titles", f"a list of {len(scenes)} strings", titles)
    layouts = list(map(frame.compute_layout, scenes, titles or [""] * len(scenes), strict=True))
    size, corners = compute_tile_layout([layout.size for layout in layouts])
    with matplotlib.style.context(["default", _PARAMETERS]), open_atomic_path(path) as temporary:
        figure = Figure((size[0] / _PIXELS_PER_INCH, size[1] / _PIXELS_PER_INCH))
        for scene, layout, corner in zip(scenes, layouts, corners, strict=True):
            frame.draw_on_canvas(_VectorCanvas(figure, corner), scene, layout)
        figure.savefig(temporary, format=suffix[1:], metadata=_METADATA_BY_SUFFIX[suffix])


class _VectorCanvas(Canvas):
    """A canvas that adds artists to `figure`, with its origin at the pixel `corner`."""

    def __init__(self, figure: Figure, corner: Corner) -> None:
        self._figure = figure
        to_inches = Affine2D().translate(*corner).scale(1 / _PIXELS_PER_INCH, -1 / _PIXELS_PER_INCH)
        self._transform = to_inches.translate(0, figure.get_figheight()) + figure.dpi_scale_trans

    @override
    def draw_rectangle(self, box: Box, colour: Colour, line_width: int | None = None) -> None:
        inset = (line_width or 0) / 2
        bounds = [
            box.x + inset,
            box.y + inset,
            box.x + box.width - inset,
            box.y + box.height - inset,
        ]
        path = _make_rectangles(np.array([bounds]))
        if line_width is None:
            self._draw_fill(path, colour)
        else:
            self._draw_stroke(path, colour, line_width, joinstyle="miter")

    @override
    def draw_heatmap(self, values: Array, palette: bytes, box: Box) -> None:
        shades = canvas.compute_shades(values, box)
        counts = np.bincount(shades.ravel())
        base, *others = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        colours = [(red, green, blue) for red, green, blue in np.reshape([*palette], (-1, 3))]
        self.draw_rectangle(box, colours[base])
        # Viewers antialias each shape alone, which leaves seams unless adjacent cells overlap.
        overlap = min(_MAX_CELL_OVERLAP, box.width / shades.shape[1] / 4) * np.array([-1, -1, 1, 1])
        for shade in sorted(others):
            bounds = _to_pixels(_find_runs(shades == shade), shades.shape, box) + overlap
            limits = [box.x, box.y] * 2, [box.x + box.width, box.y + box.height] * 2
            self._draw_fill(_make_rectangles(bounds.clip(*limits)), colours[shade])

    @override
    def fill_region(
        self, cells: Array, box: Box, pattern: Pattern, colour: Colour, line_width: int = 1
    ) -> None:
        if not cells.any():
            return
        region = _make_rectangles(_to_pixels(_find_runs(cells), cells.shape, box))
        if pattern == "solid":
            self._draw_fill(region, colour)
            return
        fill = self._draw_fill(region, colour, canvas.FILL_ALPHA)
        if pattern == "hatched":
            starts = box.x + np.arange(0, box.width + box.height, canvas.HATCH_SPACING * line_width)
            diagonals = [(x, box.y, x - box.height, box.y + box.height) for x in starts]
            width = canvas.HATCH_WIDTH * line_width / math.sqrt(2)
            hatching = _make_segments(np.array(diagonals))
            self._draw_stroke(hatching, colour, width, canvas.HATCH_ALPHA).set_clip_path(fill)
        # Clipping leaves the inner half of the outline.
        edges = _make_segments(_to_pixels(_find_edges(cells), cells.shape, box))
        self._draw_stroke(
            edges, colour, 2 * line_width, canvas.OUTLINE_ALPHA, capstyle="projecting"
        ).set_clip_path(fill)

    @override
    def draw_lines(self, lines: Sequence[Line], box: Box) -> None:
        clip_box = TransformedBbox(Bbox.from_bounds(*box), self._transform)
        for line in lines:
            patch = self._draw_stroke(
                Path(line.points), line.colour, line.width, line.alpha, joinstyle="round"
            )
            patch.set_clip_box(clip_box)

    @override
    def draw_markers(self, marker: Marker, size: int, centres: Array) -> None:
        for x, y in centres.tolist():
            placement = Affine2D().rotate_deg(90 * marker.quarter_turns).scale(size / 2)
            placement.translate(x, y)
            for shape in marker.shapes:
                match shape:
                    case Disc(radius, colour):
                        self._draw_fill(Path.circle(radius=radius).transformed(placement), colour)
                    case Polygon(points, colour):
                        outline = Path([*points, points[0]], closed=True)
                        self._draw_fill(outline.transformed(placement), colour)
                    case Stroke(points, width, colour):
                        path = Path(points).transformed(placement)
                        self._draw_stroke(
                            path, colour, width * size / 2, capstyle="round", joinstyle="round"
                        )

    @override
    def draw_text(
        self, x: int, y: int, text: str, size: int, colour: Colour = style.FOREGROUND
    ) -> None:
        artist = Text(
            x, y + size, _normalize_text(text), color=_to_rgba(colour), parse_math=False,
            fontproperties=_get_font(size), transform=self._transform, zorder=1,
        )  # fmt: skip
        self._figure.add_artist(artist)

    @override
    def measure_text(self, text: str, size: int) -> int:
        width, _, _ = text_to_path.get_text_width_height_descent(
            _normalize_text(text), _get_font(size), ismath=False
        )
        return math.ceil(width / _POINTS_PER_PIXEL)

    def _draw_fill(self, path: Path, colour: Colour, alpha: int = 255) -> PathPatch:
        return self._add_patch(path, facecolor=_to_rgba(colour, alpha), linewidth=0)

    def _draw_stroke(
        self, path: Path, colour: Colour, width: float, alpha: int = 255, **options: Any
    ) -> PathPatch:
        edge_colour, line_width = _to_rgba(colour, alpha), width * _POINTS_PER_PIXEL
        return self._add_patch(
            path, fill=False, edgecolor=edge_colour, linewidth=line_width, **options
        )

    def _add_patch(self, path: Path, **options: Any) -> PathPatch:
        patch = PathPatch(path, transform=self._transform, zorder=1, **options)
        self._figure.add_artist(patch)
        return patch


def _normalize_text(text: str) -> str:
    """Return `text` on one line and without control characters, which XML forbids."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _get_font(size: int) -> FontProperties:
    return FontProperties(family="DejaVu Sans", size=size * _FONT_SCALE * _POINTS_PER_PIXEL)


def _to_rgba(colour: Colour, alpha: int = 255) -> tuple[float, float, float, float]:
    return colour[0] / 255, colour[1] / 255, colour[2] / 255, alpha / 255


def _find_runs(cells: Array) -> Array:
    """Return the (left, top, right, bottom) of each horizontal run of true `cells`, int (n, 4)."""
    rows, columns = np.nonzero(np.diff(np.pad(cells.astype(np.bool_), [(0, 0), (1, 1)]), axis=1))
    return np.column_stack([columns[::2], rows[::2], columns[1::2], rows[::2] + 1])


def _find_edges(cells: Array) -> Array:
    """Return the boundary of the true `cells` as segments (x0, y0, x1, y1), int (n, 4)."""
    horizontal, vertical = (
        _find_runs(np.diff(np.pad(plane.astype(np.bool_), [(1, 1), (0, 0)]), axis=0))
        for plane in (cells, cells.T)
    )
    return np.concatenate([horizontal[:, [0, 1, 2, 1]], vertical[:, [1, 0, 1, 2]]])


def _to_pixels(bounds: Array, shape: tuple[int, ...], box: Box) -> Array:
    """Convert `bounds`, (n, 4) as (x0, y0, x1, y1), from a grid of `shape` that fills `box`."""
    cell_size = [box.width / shape[1], box.height / shape[0]]
    return np.asarray(bounds * np.tile(cell_size, 2) + np.tile([box.x, box.y], 2))


def _make_rectangles(bounds: Array) -> Path:
    """Return one path of rectangles, from their (left, top, right, bottom) in `bounds`, (n, 4)."""
    corners = bounds[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    return Path.make_compound_path_from_polys(corners)


def _make_segments(segments: Array) -> Path:
    """Return one path of straight `segments`, (n, 4) as (x0, y0, x1, y1)."""
    return Path(segments.reshape(-1, 2), [Path.MOVETO, Path.LINETO] * len(segments))
