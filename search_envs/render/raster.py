"""The canvas that draws into a Pillow image."""

import functools
import math
from collections.abc import Sequence
from typing import override

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from search_envs.render import canvas, style
from search_envs.render.canvas import Box, Canvas, Line, Pattern
from search_envs.render.markers import Disc, Marker, Points, Polygon, Stroke
from search_envs.render.style import Colour
from search_envs.utils.arrays import Array

# Lines and markers are drawn at these multiples of their size and downsampled, for antialiasing.
_LINE_SUPERSAMPLING = 2
_MARKER_SUPERSAMPLING = 8


class RasterCanvas(Canvas):
    """A canvas that modifies the RGB `image` in place. Its font covers ASCII."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image

    @override
    def draw_rectangle(self, box: Box, colour: Colour, line_width: int | None = None) -> None:
        bounds = (box.x, box.y, box.x + box.width - 1, box.y + box.height - 1)
        if line_width is None:
            ImageDraw.Draw(self.image).rectangle(bounds, colour)
        else:
            ImageDraw.Draw(self.image).rectangle(bounds, None, colour, line_width)

    @override
    def draw_heatmap(self, values: Array, palette: bytes, box: Box) -> None:
        cells = Image.fromarray(canvas.compute_shades(values, box))
        cells.putpalette(palette)
        heatmap = cells.convert("RGB").resize((box.width, box.height), Image.Resampling.NEAREST)
        self.image.paste(heatmap, (box.x, box.y))

    @override
    def fill_region(
        self, cells: Array, box: Box, pattern: Pattern, colour: Colour, line_width: int = 1
    ) -> None:
        if cells.any():
            bits = np.packbits(cells.astype(np.bool_, copy=False)).tobytes()
            mask = _render_mask(cells.shape, bits, (box.width, box.height), pattern, line_width)
            self.image.paste(colour, (box.x, box.y), mask)

    @override
    def draw_lines(self, lines: Sequence[Line], box: Box) -> None:
        if not lines:
            return
        # Supersample only the lines' bounding box.
        points = np.concatenate([line.points for line in lines])
        padding = max(line.width for line in lines) + 1
        limits = (box.x, box.y), (box.x + box.width, box.y + box.height)
        left, top = (points.min(axis=0) - padding).clip(*limits).astype(int).tolist()
        right, bottom = (points.max(axis=0) + padding).clip(*limits).astype(int).tolist()
        if left == right or top == bottom:
            return
        factor = _LINE_SUPERSAMPLING
        size = factor * (right - left), factor * (bottom - top)
        patch = self.image.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom))
        drawing = ImageDraw.Draw(patch, "RGBA")
        for line in lines:
            coordinates = (factor * (line.points - (left, top)) - 0.5).ravel().tolist()
            drawing.line(coordinates, (*line.colour, line.alpha), factor * line.width)
        self.image.paste(patch.reduce(factor), (left, top))

    @override
    def draw_markers(self, marker: Marker, size: int, centres: Array) -> None:
        if len(centres):
            sprite = _render_marker(marker, size)
            for x, y in centres.tolist():
                self.image.paste(sprite, (round(x - size / 2), round(y - size / 2)), sprite)

    @override
    def draw_text(
        self, x: int, y: int, text: str, size: int, colour: Colour = style.FOREGROUND
    ) -> None:
        for word in text.split():
            mask = _render_word(word, size)
            self.image.paste(colour, (x, y), mask)
            x += mask.width + size // 4

    @override
    def measure_text(self, text: str, size: int) -> int:
        words = text.split()
        return sum(_render_word(word, size).width for word in words) + size // 4 * (len(words) - 1)


@functools.lru_cache(maxsize=16)
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@functools.lru_cache(maxsize=1024)
def _render_word(word: str, size: int) -> Image.Image:
    """Return a word's alpha mask. Cached, because font rendering is slow and few words change."""
    mask = Image.new("L", (round(_load_font(size).getlength(word)) + 1, round(1.4 * size)))
    ImageDraw.Draw(mask).text((0, size), word, 255, _load_font(size), anchor="ls")
    return mask


@functools.lru_cache(maxsize=512)
def _render_marker(marker: Marker, size: int) -> Image.Image:
    """Return `marker` as an RGBA image of `size` × `size` pixels."""
    side = size * _MARKER_SUPERSAMPLING
    image = Image.new("RGBA", (side, side))
    drawing = ImageDraw.Draw(image)

    def to_pixels(points: Points) -> list[tuple[float, float]]:
        return [((x + 1) * side / 2 - 0.5, (y + 1) * side / 2 - 0.5) for x, y in points]

    def draw_disc(x: float, y: float, radius: float, colour: Colour) -> None:
        drawing.ellipse(to_pixels(((x - radius, y - radius), (x + radius, y + radius))), colour)

    for shape in marker.shapes:
        match shape:
            case Disc(radius, colour):
                draw_disc(0, 0, radius, colour)
            case Polygon(points, colour):
                drawing.polygon(to_pixels(points), colour)
            case Stroke(points, width, colour):
                drawing.line(to_pixels(points), colour, round(width * side / 2))
                for x, y in points:
                    draw_disc(x, y, width / 2, colour)
    return image.reduce(_MARKER_SUPERSAMPLING).rotate(-90 * marker.quarter_turns)


@functools.lru_cache(maxsize=64)
def _render_mask(
    shape: tuple[int, ...], bits: bytes, size: tuple[int, int], pattern: Pattern, line_width: int
) -> Image.Image:
    """Return the alpha image of `size` for a bool map, given as its `shape` and packed `bits`."""
    cells = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape)
    is_inside = np.asarray(Image.fromarray(cells).resize(size, Image.Resampling.NEAREST)) > 0
    if pattern == "solid":
        return Image.fromarray(is_inside * np.uint8(255))
    alpha = np.full(is_inside.shape, canvas.FILL_ALPHA, np.uint8)
    if pattern == "hatched":
        y, x = np.indices(is_inside.shape)
        phase = (x + y) % (canvas.HATCH_SPACING * line_width)
        alpha[phase < canvas.HATCH_WIDTH * line_width] = canvas.HATCH_ALPHA
    alpha[~_erode_mask(is_inside, line_width)] = canvas.OUTLINE_ALPHA
    return Image.fromarray(alpha * is_inside)


def _erode_mask(is_inside: Array, depth: int) -> Array:
    """Remove a border of `depth` pixels from a bool mask."""
    for _ in range(depth):
        padded = np.pad(is_inside, 1)
        eroded_rows = padded[:, :-2] & padded[:, 1:-1] & padded[:, 2:]
        is_inside = eroded_rows[:-2] & eroded_rows[1:-1] & eroded_rows[2:]
    return is_inside
