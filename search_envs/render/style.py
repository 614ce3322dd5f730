"""Colours and colour scales. Symbols differ in shape, so colour is never the only cue."""

import struct

import numpy as np
from PIL import ImageColor

type Colour = tuple[int, int, int]


def _parse_colour(code: str) -> Colour:
    return ImageColor.getrgb(code)[:3]


BACKGROUND = _parse_colour("#ffffff")
FOREGROUND = _parse_colour("#1b1f27")
MUTED = _parse_colour("#5b6270")
BORDER = _parse_colour("#a9afba")
BLOCKED = _parse_colour("#4b4f58")
TARGET = _parse_colour("#ffe23d")
FIND = _parse_colour("#00875f")
WATER = _parse_colour("#8fbfe6")
PATH = _parse_colour("#dcb382")
BASE = _parse_colour("#c8322b")
VEHICLES = (
    FOREGROUND,
    *map(_parse_colour, ["#a0237e", "#0a6b4b", "#3b2fb5", "#8c4a0b", "#00708f", "#6b6b00"]),
)

SHADE_COUNT = 65
"""The shades per colour scale: few enough that a GIF's palette holds them all."""


def _make_colour_scale(stops: dict[float, str]) -> bytes:
    """Interpolate hex colours at positions from 0 to 1 into `SHADE_COUNT` RGB byte triples."""
    positions = np.linspace(0, 1, SHADE_COUNT)
    colours = np.array([_parse_colour(code) for code in stops.values()])
    channels = [np.interp(positions, list(stops), channel) for channel in colours.T]
    return np.stack(channels, axis=1).round().astype(np.uint8).tobytes()


# Blue and orange are distinct under every common type of colour blindness. Most means are near 0.5
# and most probabilities near 0, so the colours change fastest there.
MEAN_SCALE = _make_colour_scale(
    {0: "#5b9bd0", 0.2: "#8dbbdf", 0.39: "#c9dfef", 0.5: "#f8f6f1"}
    | {0.59: "#fcd5a2", 0.75: "#f39c4a", 1: "#c44d0c"}
)
PROBABILITY_SCALE = _make_colour_scale({0: "#fbfaf7", 0.1: "#fce3bf", 0.4: "#f5a85a", 1: "#c44d0c"})
CERTAINTY_SCALE = _make_colour_scale({0: "#fcfbfd", 0.33: "#cfcde6", 0.67: "#8f88c1", 1: "#43277f"})
VISIBILITY_SCALE = _make_colour_scale({0: "#7fae84", 0.5: "#c9dcae", 1: "#f7f3e1"})
SHADES = set(
    struct.iter_unpack("3B", MEAN_SCALE + PROBABILITY_SCALE + CERTAINTY_SCALE + VISIBILITY_SCALE)
)


def get_mean_scale(has_certainty: bool) -> bytes:
    """Return the diverging palette if `has_certainty`, or else the one for probabilities."""
    return MEAN_SCALE if has_certainty else PROBABILITY_SCALE


def get_vehicle_colour(index: int) -> Colour:
    """Return the colour of vehicle `index`. Colours repeat in a large team."""
    return VEHICLES[index % len(VEHICLES)]
