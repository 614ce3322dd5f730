"""The drawing operations of a frame, which a raster and a vector backend implement.

Coordinates are (x, y) in pixels from the frame's top left corner. Later operations cover earlier
ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from search_envs.render import style
from search_envs.render.markers import Marker
from search_envs.render.style import Colour
from search_envs.utils.arrays import Array

type Corner = tuple[int, int]
type Pattern = Literal["outlined", "hatched", "solid"]

# The patterns' opacities from 0 to 255, and the hatching's horizontal lengths in line widths.
FILL_ALPHA = 16
HATCH_ALPHA = 120
OUTLINE_ALPHA = 190
HATCH_SPACING = 7
HATCH_WIDTH = 1.4


class Box(NamedTuple):
    """A rectangle, by its top left corner and its size."""

    x: int
    y: int
    width: int
    height: int


class Line(NamedTuple):
    """A polyline through `points`, float (n, 2), with an opacity `alpha` from 0 to 255."""

    points: Array
    colour: Colour
    width: int
    alpha: int = 255


class Canvas(ABC):
    """A surface to draw a frame on."""

    @abstractmethod
    def draw_rectangle(self, box: Box, colour: Colour, line_width: int | None = None) -> None:
        """Fill `box` with `colour`; with `line_width`, draw only an outline inside it."""

    @abstractmethod
    def draw_heatmap(self, values: Array, palette: bytes, box: Box) -> None:
        """Fill `box` with `values`, floats (rows, columns) from 0 to 1, in the RGB `palette`."""

    @abstractmethod
    def fill_region(
        self, cells: Array, box: Box, pattern: Pattern, colour: Colour, line_width: int = 1
    ) -> None:
        """Paint a set of cells.

        Args:
            cells: A bool array of (rows, columns).
            box: The extent of that array.
            pattern: The fill pattern.
            colour: The pattern's colour.
            line_width: The width of the pattern's lines.
        """

    @abstractmethod
    def draw_lines(self, lines: Sequence[Line], box: Box) -> None:
        """Draw antialiased `lines`, clipped to `box`."""

    @abstractmethod
    def draw_markers(self, marker: Marker, size: int, centres: Array) -> None:
        """Draw `marker` with a side of `size` at each of `centres`, floats of (n, 2)."""

    @abstractmethod
    def draw_text(
        self, x: int, y: int, text: str, size: int, colour: Colour = style.FOREGROUND
    ) -> None:
        """Draw a line of `text` in `colour`, from `x` and with its baseline at `y` + `size`."""

    @abstractmethod
    def measure_text(self, text: str, size: int) -> int:
        """Return the width of `text` at the font `size`."""

    def fit_text(self, text: str, size: int, width: int) -> tuple[str, int]:
        """Return (`text`, `size`) to fit `width` pixels: up to 25% smaller, and then truncated."""
        text = text[:width]
        for font_size in range(size, size * 3 // 4 - 1, -1):
            if self.measure_text(text, font_size) <= width:
                return text, font_size
        while (text_width := self.measure_text(text + "...", font_size)) > width:
            text = text[: len(text) * width // text_width]
        return text + "...", font_size


def compute_shades(values: Array, box: Box) -> Array:
    """Quantize a map to the indices of a palette.

    Args:
        values: A float array of (rows, columns), from 0 to 1.
        box: The map's extent. Cells that fall in one of its pixels are averaged.

    Returns:
        A two-dimensional uint8 array of indices below `style.SHADE_COUNT`.
    """
    if values.shape[1] > box.width:
        image = Image.fromarray(values.astype(np.float32))
        values = np.asarray(image.resize((box.width, box.height), Image.Resampling.BOX))
    return np.asarray((values.clip(0, 1) * (style.SHADE_COUNT - 1) + 0.5).astype(np.uint8))
