"""The window's content: maps side by side, above a panel with gauges, a message and the keys."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from baselines.cli.play.episode import Battery, KeyboardEpisode
from search_envs.render import style
from search_envs.render.canvas import Box
from search_envs.render.frame import draw
from search_envs.render.markers import make_vehicle_marker
from search_envs.render.raster import RasterCanvas
from search_envs.render.scene import Scene, format_altitude
from search_envs.render.style import Colour
from search_envs.render.tiles import tile_frames
from search_envs.render.window import pygame
from search_envs.utils.arrays import Array

_MARGIN = 16
_MIN_WIDTH = 624
_GAUGE_WIDTH = 150
_GAUGE_ROW_HEIGHT = 60
_ROW_HEIGHT = 28
_KEY_HEIGHT = 22
_FONT_SIZE = 13
_PANEL_COLOUR = (243, 244, 247)
_LOW_RESERVE = 6
"""The user is warned once the charge exceeds the cost of returning by at most this."""


class Gauge(NamedTuple):
    """A `value` under a `label`, with a bar that is filled to `fraction` unless that is None."""

    label: str
    value: str
    fraction: float | None = None
    colour: Colour = style.FOREGROUND


class KeyHint(NamedTuple):
    """A key's `symbol`, as text or an arrow's direction, and the `label` that follows it."""

    symbol: str | int
    label: str = ""
    is_enabled: bool = True


_QUIT_HINT = KeyHint("Esc", "quit")


def draw_flight_screen(flight: KeyboardEpisode, title: str) -> Array:
    """Return the uint8 RGB image of the running episode `flight`, without the truth."""
    scene, battery = flight.make_scene(), flight.get_battery()
    frames = [draw(scene, title)]
    if scene.visibility is not None:  # Beside the terrain, the belief's inset is too small to use.
        status = "orange: a target is likely · blue: unlikely"
        belief_scene = replace(scene, status=status, visibility=None, water=None, paths=None)
        frames.append(draw(belief_scene, "Your belief"))
    gauges, hints = _list_gauges(flight, scene, battery), _list_key_hints(flight)
    return _add_panel(frames, gauges, _choose_message(flight, scene, battery), hints)


def draw_result_screen(frames: Sequence[Array], gauges: Sequence[Gauge], message: str) -> Array:
    """Return the uint8 RGB image of `frames` side by side, above `gauges` and `message`."""
    hints = [KeyHint("N", "next episode"), _QUIT_HINT]
    return _add_panel(frames, gauges, (message, style.FOREGROUND), hints)


def _list_gauges(flight: KeyboardEpisode, scene: Scene, battery: Battery | None) -> list[Gauge]:
    horizon = flight.task.max_steps
    steps_left = horizon - flight.rollout.lengths.item()
    gauges = [
        Gauge("found", str(flight.find_count), colour=style.FIND),
        Gauge("steps left", str(steps_left), steps_left / horizon),
    ]
    if (vehicle_count := len(scene.vehicles)) > 1:
        index = flight.vehicle_index
        value = f"UAV {index + 1} of {vehicle_count}"
        gauges.append(Gauge("next move", value, colour=style.get_vehicle_colour(index)))
    if battery:
        colour = style.BASE if _has_low_reserve(battery) else style.FOREGROUND
        value = f"{battery.charge} of {battery.capacity}"
        gauges += [
            Gauge("altitude", format_altitude(scene.vehicles[0])),
            Gauge("charge", value, battery.charge / battery.capacity, colour),
            Gauge("charge to return", str(battery.return_cost), colour=colour),
        ]
    return gauges


def _has_low_reserve(battery: Battery) -> bool:
    return battery.return_cost > 0 and battery.charge - battery.return_cost <= _LOW_RESERVE


def _choose_message(
    flight: KeyboardEpisode, scene: Scene, battery: Battery | None
) -> tuple[str, Colour]:
    """Return the most urgent message and its colour; by default, how to find targets."""
    if count := flight.latest_finds:
        return "Found a target!" if count == 1 else f"Found {count} targets!", style.FIND
    if flight.hint:
        return flight.hint, style.BASE
    if battery and _has_low_reserve(battery):
        purpose = " to recharge" if flight.task.settings.recharge else ""
        return f"Low charge: return to the base (H) at low altitude{purpose}.", style.BASE
    if battery:
        return "Climb to scan a wide area. Only a detection at low altitude is a find.", style.MUTED
    if scene.has_belief:
        return "Fly onto a target to find it. Orange cells are likely to hold one.", style.MUTED
    return "Fly onto a target to find it. Brackets mark detections, some false.", style.MUTED


def _list_key_hints(flight: KeyboardEpisode) -> list[KeyHint]:
    controls = flight.list_controls()
    moves = [
        KeyHint(direction, "or WASD" * (direction == 1), controls[direction].is_allowed)
        for direction in (3, 0, 2, 1)
    ]
    others = [
        KeyHint(pygame.key.name(control.keys[0]).capitalize(), control.label, control.is_allowed)
        for control in controls
        if control.direction is None and control.keys
    ]
    if flight.task.settings.n_agents > 1:
        others.append(KeyHint("Backspace", "previous UAV", flight.vehicle_index > 0))
    return [*moves, *others, _QUIT_HINT]


def _add_panel(
    frames: Sequence[Array],
    gauges: Sequence[Gauge],
    message: tuple[str, Colour],
    hints: Sequence[KeyHint],
) -> Array:
    maps = Image.fromarray(tile_frames(frames))
    width, top = max(maps.width, _MIN_WIDTH), maps.height
    panel_height = _GAUGE_ROW_HEIGHT + 2 * _ROW_HEIGHT + _MARGIN
    image = Image.new("RGB", (width, top + panel_height), style.BACKGROUND)
    image.paste(maps)
    canvas = RasterCanvas(image)
    canvas.draw_rectangle(Box(0, top, width, panel_height), _PANEL_COLOUR)
    for index, gauge in enumerate(gauges):
        _draw_gauge(canvas, _MARGIN + index * _GAUGE_WIDTH, top + 8, gauge)
    top += _GAUGE_ROW_HEIGHT + 8
    text, colour = message
    canvas.draw_text(_MARGIN, top, *canvas.fit_text(text, 15, width - 2 * _MARGIN), colour)
    x = _MARGIN
    for hint in hints:
        x = _draw_key_hint(canvas, x, top + _ROW_HEIGHT + 4, hint)
    return np.array(image)


def _draw_gauge(canvas: RasterCanvas, x: int, y: int, gauge: Gauge) -> None:
    width = _GAUGE_WIDTH - 24
    canvas.draw_text(x, y, *canvas.fit_text(gauge.label, _FONT_SIZE, width), style.MUTED)
    canvas.draw_text(x, y + 16, *canvas.fit_text(gauge.value, 22, width), gauge.colour)
    if gauge.fraction is not None:
        canvas.draw_rectangle(Box(x, y + 46, width, 4), style.BORDER)
        if filled_width := round(gauge.fraction * width):
            canvas.draw_rectangle(Box(x, y + 46, filled_width, 4), gauge.colour)


def _draw_key_hint(canvas: RasterCanvas, x: int, y: int, hint: KeyHint) -> int:
    """Draw `hint` from its top left corner (`x`, `y`), and return the x of the next one."""
    colour, symbol = style.FOREGROUND if hint.is_enabled else style.BORDER, hint.symbol
    text_width = canvas.measure_text(symbol, _FONT_SIZE) if isinstance(symbol, str) else 0
    box = Box(x, y, max(text_width + 12, _KEY_HEIGHT), _KEY_HEIGHT)
    canvas.draw_rectangle(box, style.BACKGROUND)
    canvas.draw_rectangle(box, style.BORDER, 1)
    if isinstance(symbol, str):
        canvas.draw_text(x + (box.width - text_width) // 2, y + 2, symbol, _FONT_SIZE, colour)
    else:
        centre = np.array([[x + box.width / 2, y + box.height / 2]])
        canvas.draw_markers(make_vehicle_marker(colour, symbol), 14, centre)
    x += box.width + 3
    if not hint.label:
        return x
    canvas.draw_text(x + 3, y + 2, hint.label, _FONT_SIZE, colour)
    return x + canvas.measure_text(hint.label, _FONT_SIZE) + 22
