"""The annotations beside a frame's map: the legend, the colour bars and the vehicles' gauges."""

import numpy as np

from search_envs.render import markers, style
from search_envs.render.canvas import Box, Canvas, Corner
from search_envs.render.chart import make_dashes
from search_envs.render.scene import Scene, Vehicle, format_altitude

FONT_SIZE = 13
ROW_HEIGHT = 20
MAX_ENTRIES = 10
BAR_HEIGHT = 28
"""The height of a colour bar with its tick labels. Sizes are in pixels at scale 1."""
MAX_GAUGE_ROWS = 9
"""One heading, and the 8 vehicles that fit beside the map."""
_BATTERY_X = 70
_ICON_SIZE = 18
_GAP = 16
_MARKERS_BY_NAME = {
    "UAV": markers.make_vehicle_marker(style.FOREGROUND, 1),
    "scout": markers.make_vehicle_marker(style.FOREGROUND, 1, hollow=True),
    "vehicle": markers.make_vehicle_marker(style.FOREGROUND, None),
    "detection": markers.make_detection_marker(style.FOREGROUND),
    "found": markers.FIND_MARKER,
    "base": markers.BASE_MARKER,
}


def list_entries(scene: Scene) -> tuple[str, ...]:
    """Return every symbol that can appear in the episode of `scene`, so the legend is constant."""
    has_headings = any(vehicle.heading is not None for vehicle in scene.vehicles)
    has_positions = not scene.vehicles or any(
        vehicle.cell is not None for vehicle in scene.vehicles
    )
    has_counts = scene.certainty is not None  # Only these scenes list detections and links.
    applies = {
        "UAV": has_positions and has_headings,
        "scout": any(vehicle.is_scout for vehicle in scene.vehicles),
        "vehicle": has_positions and not has_headings,
        "trail": has_positions and has_headings,
        "footprint": True,
        "detection": has_counts or not scene.has_belief,
        "target": scene.shows_targets,
        "found": True,
        "radio link": has_counts and scene.viewer is not None and len(scene.vehicles) > 1,
        "no-fly": scene.no_fly is not None and scene.no_fly.any(),
        "blocked": scene.blocked is not None and scene.blocked.any(),
        "base": len(scene.bases) > 0,
        "path": scene.paths is not None,
        "water": scene.water is not None,
    }
    return tuple(name for name, is_shown in applies.items() if is_shown)


def draw_legend(
    canvas: Canvas, names: tuple[str, ...], corner: Corner, width: int, scale: int
) -> None:
    """Draw symbols with their names, in rows.

    Args:
        canvas: The destination.
        names: The result of `list_entries`.
        corner: The legend's top left corner.
        width: Rows are filled to this many pixels. With 0, each entry gets its own row.
        scale: The resolution multiplier.
    """
    (left, y), x, label_offset = corner, 0, (_ICON_SIZE + 5) * scale
    for name in names:
        entry_width = label_offset + canvas.measure_text(name, FONT_SIZE * scale)
        if x and x + entry_width > width:
            x, y = 0, y + ROW_HEIGHT * scale
        _draw_icon(canvas, name, left + x, y, scale)
        canvas.draw_text(left + x + label_offset, y, name, FONT_SIZE * scale)
        x += entry_width + _GAP * scale


def draw_colour_bar(
    canvas: Canvas, palette: bytes, ticks: tuple[str, ...], corner: Corner, width: int, scale: int
) -> None:
    """Draw `palette` and its `ticks` on `canvas`, from `corner` and `width` wide, at `scale`."""
    left, top = corner
    ramp = np.linspace(0, 1, style.SHADE_COUNT)[np.newaxis]
    canvas.draw_heatmap(ramp, palette, Box(left, top, width, 10 * scale))
    canvas.draw_rectangle(Box(left, top, width, 10 * scale + 1), style.BORDER, scale)
    size = (FONT_SIZE - 1) * scale
    for index, tick in enumerate(ticks):
        x = (width - canvas.measure_text(tick, size)) * index // (len(ticks) - 1)
        canvas.draw_text(left + x, top + 12 * scale, tick, size, style.MUTED)


def draw_gauges(
    canvas: Canvas, vehicles: list[Vehicle], corner: Corner, width: int, scale: int
) -> None:
    """Draw the altitude and charge of 8 `vehicles` on `canvas`, as `draw_colour_bar` places it."""
    (left, top), font_size = corner, FONT_SIZE * scale
    battery_x, battery_width = left + _BATTERY_X * scale, width - _BATTERY_X * scale
    canvas.draw_text(left, top, "altitude", font_size)
    canvas.draw_text(battery_x, top, "battery", font_size)
    for index, vehicle in enumerate(vehicles[: MAX_GAUGE_ROWS - 1]):
        y, colour = top + (index + 1) * ROW_HEIGHT * scale, style.get_vehicle_colour(index)
        centre = np.array([[left + 8 * scale, y + 9 * scale]])
        canvas.draw_markers(markers.make_vehicle_marker(colour, 0), 16 * scale, centre)
        canvas.draw_text(left + 21 * scale, y, format_altitude(vehicle), font_size, style.MUTED)
        if vehicle.charge is not None:
            battery = Box(battery_x, y + 4 * scale, battery_width, 10 * scale + 1)
            charge_width = int((battery_width - 1) * max(vehicle.charge, 0)) + 1
            canvas.draw_rectangle(battery._replace(width=charge_width), colour)
            canvas.draw_rectangle(battery, style.BORDER, scale)


def _draw_icon(canvas: Canvas, name: str, x: int, y: int, scale: int) -> None:
    size = _ICON_SIZE * scale
    box, centre = Box(x, y, size, size), np.array([[x + size / 2, y + size / 2]])
    square = np.pad(np.ones((7, 7), np.bool_), 1)
    match name:
        case "footprint":
            canvas.fill_region(square, box, "outlined", style.FOREGROUND, scale)
        case "no-fly":
            canvas.fill_region(square, box, "hatched", style.FOREGROUND, scale)
        case "blocked" | "path" | "water":
            colour = {"blocked": style.BLOCKED, "path": style.PATH, "water": style.WATER}[name]
            canvas.fill_region(square, box, "solid", colour)
        case "trail":
            canvas.draw_rectangle(Box(x, y + size // 2 - scale, size, 2 * scale), style.FOREGROUND)
        case "radio link":
            start, end = centre + np.array([[-size / 2, 0], [size / 2, 0]])
            canvas.draw_lines(make_dashes(start, end, scale), box)
        case "target":
            canvas.draw_markers(markers.TARGET_MARKER, size * 4 // 3, centre)
        case _:
            canvas.draw_markers(_MARKERS_BY_NAME[name], size, centre)
