"""The briefing's map: the prior, contours, zones, routes and markers."""

import math

import numpy as np
import shapely
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path as PolygonPath
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from baselines.field.briefing.style import (
    TERRAIN_COLOR,
    TERRAIN_HAZARD_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    ZONE_HAZARD_COLOR,
    make_percent_formatter,
)
from baselines.field.export.geodata import list_route_colors
from baselines.field.export.missions import list_missions, list_route_names
from baselines.field.export.notes import format_name
from baselines.field.polylines import compute_distances, interpolate_points
from baselines.field.records import PlanRecord
from search_envs.geo.frame import Frame, Window, compute_bounding_box
from search_envs.utils.arrays import Array

_MAP_WIDTH = 700  # pixels
_CONTOUR_STRIDE = 3  # pixels between elevation samples
_PRIOR_COLORMAP = LinearSegmentedColormap.from_list(
    "prior", ["#ffffff", "#fdeccf", "#f9c483", "#ef8f45"]
)
_ZONE_COLOR, _AREA_COLOR = "#59606c", "#2a7f62"
_TEXT_OUTLINE = [withStroke(linewidth=3, foreground="white")]
_MAX_LEGEND_ROUTES, _MAX_LABELS = 8, 20


def draw_map(axes: Axes, colorbar_axes: Axes, plan: PlanRecord) -> list[Artist]:
    """Draw the map of `plan`.

    Args:
        axes: The map's axes. The map fills them, whatever the extent of the routes.
        colorbar_axes: The axes for the prior's color scale.
        plan: The plan.

    Returns:
        The labelled artists for the legend: at most 17.
    """
    window = _compute_window(plan, axes.bbox.height / axes.bbox.width)
    _draw_prior(axes, colorbar_axes, plan, window)
    handles = _draw_contours(axes, plan, window) + _draw_areas(axes, plan, window)
    handles += _draw_hazards(axes, plan)
    handles = _draw_routes(axes, plan, window) + _draw_markers(axes, plan) + handles
    _draw_graticule(axes, plan.search.frame, window)
    _draw_scale(axes, window)
    axes.set(xlim=window.box[:, 0], ylim=window.box[:, 1])
    return handles


def _compute_window(plan: PlanRecord, aspect_ratio: float) -> Window:
    """Return a window of height / width `aspect_ratio`, with a margin of 8 to 20% of the routes."""
    prior = plan.search.scorer.prior
    points = np.concatenate([track[:, :2] for track in plan.tracks])
    route_box = compute_bounding_box(points, 2 * prior.sweep_width)
    span = np.ptp(route_box, axis=0).max()
    prior_box = np.clip(prior.box, *compute_bounding_box(route_box, 0.2 * span))
    corners = [*compute_bounding_box(route_box, 0.08 * span), *prior_box]
    if prior.last_known:
        point = plan.search.frame.to_plane(prior.last_known)
        if np.abs(point - route_box.mean(axis=0)).max() < 2 * span:  # Drift can leave it far away.
            corners += [*compute_bounding_box(point, 0.08 * span)]
    box = compute_bounding_box(np.array(corners))
    width = (np.ptp(box, axis=0) / (1, aspect_ratio)).max()
    half = width / 2 * np.array([1, aspect_ratio])
    return Window.from_box(box.mean(axis=0) + np.array([-half, half]), width / _MAP_WIDTH)


def _draw_prior(axes: Axes, colorbar_axes: Axes, plan: PlanRecord, window: Window) -> None:
    masses, shifts = plan.search.scorer.prior.compute_layers(window)
    density = masses.sum(axis=0) / (window.side / 100) ** 2
    max_density = np.quantile(density[density > 0], 0.998) if density.any() else 1
    west, east, south, north = window.box.T.ravel()
    image = axes.imshow(
        density,
        _PRIOR_COLORMAP,
        PowerNorm(0.7, 0, max_density),
        origin="lower",
        extent=(west, east, south, north),
    )
    label = "probability per hectare"
    if shifts.any():
        label += f", halfway through the {'first ' * (len(plan.sortie_pos) > 1)}sortie"
    axes.figure.colorbar(image, cax=colorbar_axes, label=label, format=make_percent_formatter())


def _draw_contours(axes: Axes, plan: PlanRecord, window: Window) -> list[Artist]:
    if (model := plan.search.flight_model) is None:
        return []
    points = window.centres()[::_CONTOUR_STRIDE, ::_CONTOUR_STRIDE]
    elevations = np.ma.masked_invalid(model.terrain.compute_elevations(points))
    if not elevations.count() or elevations.max() - elevations.min() < 2:
        return []
    locator = MaxNLocator(10, steps=[1, 2, 5, 10])
    levels = np.asarray(locator.tick_values(elevations.min(), elevations.max()))
    contours = axes.contour(
        points[..., 0], points[..., 1], elevations, levels[levels > elevations.min()],
        colors=TERRAIN_COLOR, linewidths=0.5, linestyles="solid", alpha=0.8, zorder=1.2,
    )  # fmt: skip
    axes.clabel(contours, fmt="%g", fontsize=7)
    label = f"contours, every {levels[1] - levels[0]:g} m"
    return [Line2D([], [], color=TERRAIN_COLOR, linewidth=0.6, label=label)]


def _draw_areas(axes: Axes, plan: PlanRecord, window: Window) -> list[Artist]:
    """Draw the visible no-fly zones, and the search area."""
    view = shapely.box(*window.box.ravel())
    zones = [zone for zone in plan.search.zones if zone.shape.intersects(view)]
    entered_names = {incursion.zone for incursion in plan.incursions}
    handles: dict[str, Artist] = {}
    for zone in zones:
        is_entered = zone.name in entered_names
        label, color = (
            ("zone entered", WARNING_COLOR) if is_entered else ("no-fly zone", _ZONE_COLOR)
        )
        # Clipping keeps the hatching of a country-sized zone cheap.
        visible = zone.shape & view.buffer(10 * window.side)
        handles[label] = _draw_area(axes, visible, label, color=color, fill=False, hatch="////")
        if len(zones) <= _MAX_LABELS:
            point = (zone.shape & view).representative_point().coords[0]
            _draw_label(axes, zone.name, point, 0 if visible.area > (30 * window.side) ** 2 else 14)
    if (area := plan.search.scorer.area) is not None:
        handles["search area"] = _draw_area(
            axes, area, "search area", color=_AREA_COLOR, fill=False, linestyle="--"
        )
    return list(handles.values())


def _draw_hazards(axes: Axes, plan: PlanRecord) -> list[Artist]:
    """Highlight the legs from which a failsafe return is obstructed."""
    if not (missions := list_missions(plan)):
        return []
    legs = np.concatenate([np.stack([track[:-1, :2], track[1:, :2]], 1) for track in plan.tracks])
    meets_terrain = np.concatenate([mission.failsafe.meets_terrain for mission in missions])
    crosses_zone = np.concatenate([mission.failsafe.crosses_zone for mission in missions])
    hazards = (
        (meets_terrain, "return meets terrain", TERRAIN_HAZARD_COLOR, 7.5),
        (crosses_zone, "return crosses a zone", ZONE_HAZARD_COLOR, 4.5),
    )
    handles: list[Artist] = []
    for mask, label, color, width in hazards:
        if mask.any():
            lines = LineCollection(
                list(legs[mask]), colors=color, linewidths=width, capstyle="round", zorder=1.5
            )
            lines.set_label(label)
            handles.append(axes.add_collection(lines))
    return handles


def _draw_routes(axes: Axes, plan: PlanRecord, window: Window) -> list[Artist]:
    colors, names = list_route_colors(plan), list_route_names(plan)
    if plan.flights and len(set(colors)) < len(colors):
        names = [f"drone {flight.drone + 1}" for flight in plan.flights]
    handles: dict[str, Artist] = {}
    for track, color, name in zip(plan.tracks, colors, names, strict=True):
        (handles[name],) = axes.plot(*track.T[:2], color=color, linewidth=1, label=name)
        _draw_arrows(axes, track[:, :2], color, window.side)
    return list(handles.values()) if len(handles) <= _MAX_LEGEND_ROUTES else []


def _draw_markers(axes: Axes, plan: PlanRecord) -> list[Artist]:
    """Draw the pads, landing sites, clues and the last known position."""
    search, model = plan.search, plan.search.flight_model
    pads = [flight.track[0, :2] for flight in plan.flights if flight.sortie == 0] or [np.zeros(2)]
    landings = [track[-1, :2] for track in plan.tracks if model and not model.return_to_base]
    clues = [clue.shape.representative_point().coords[0] for clue in search.clues]
    position = search.scorer.prior.last_known
    last_known = [search.frame.to_plane(position)] if position else []
    markers = (
        (pads, "launch" if len(pads) == 1 else "pads", "^", "white", 11 if len(pads) == 1 else 8),
        (landings, "landing site", "v", "white", 9),
        (clues, "clue", "D", "#ffe23d", 7),
        (last_known, "last known position", "*", "#e8262d", 16),
    )
    if len(clues) <= _MAX_LABELS:
        for clue, point in zip(search.clues, clues, strict=True):
            _draw_label(axes, clue.name, point, 12)
    return [
        axes.plot(
            *np.transpose(points), marker, mfc=color, mec=TEXT_COLOR, ms=size, label=label, zorder=4
        )[0]
        for points, label, marker, color, size in markers
        if points
    ]


def _draw_area(axes: Axes, area: shapely.Geometry, label: str, **style: object) -> Patch:
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(area)))
    outline = PolygonPath.make_compound_path(
        *(PolygonPath(ring.coords, closed=True) for ring in rings)
    )
    return axes.add_patch(PathPatch(outline, label=label, linewidth=1.2, **style))


def _draw_label(axes: Axes, name: str, point: tuple[float, float], offset: float) -> None:
    """Draw `name`, centred `offset` typographic points above `point`."""
    axes.annotate(
        format_name(name),
        point,
        (0, offset),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=8.5,
        parse_math=False,
        clip_on=True,
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5},
    )


def _draw_arrows(axes: Axes, line: Array, color: str, step: float) -> None:
    """Draw eight arrowheads along `line`, each aligned with the next `step` metres."""
    distances = compute_distances(line)
    for distance in distances[-1] * (np.arange(8) + 0.3) / 8:
        tail, head = interpolate_points(line, distances, np.array([distance, distance + step]))
        style = {"arrowstyle": "-|>", "color": color, "shrinkA": 0, "shrinkB": 0, "lw": 0.5}
        axes.annotate("", tuple(head), tuple(tail), arrowprops=style | {"mutation_scale": 12})


def _draw_graticule(axes: Axes, frame: Frame, window: Window) -> None:
    """Draw lines of latitude and longitude, labelled at the left and the lower edge."""
    x, y = (np.linspace(low, high, 33) for low, high in window.box.T)
    latitudes, longitudes = np.moveaxis(frame.to_degrees(np.stack(np.meshgrid(x, y), -1)), -1, 0)
    longitudes = (longitudes - frame.longitude + 180) % 360 - 180 + frame.longitude
    sides = (
        (axes.yaxis, latitudes, latitudes[:, 0], y, "NS"),
        (axes.xaxis, longitudes, longitudes[0], x, "EW"),
    )
    for axis, degrees, edge, metres, letters in sides:
        levels = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(edge.min(), edge.max()))
        decimals = max(0, -math.floor(math.log10(levels[1] - levels[0]) + 1e-6))
        axes.contour(
            x, y, degrees, levels, colors="#8a909b", linewidths=0.4, linestyles="solid", zorder=1
        )
        levels = levels[(levels > edge.min()) & (levels < edge.max())]
        signed = (levels + 180) % 360 - 180
        labels = [f"{abs(value):.{decimals}f}°{letters[int(value < 0)]}" for value in signed]
        axis.set_ticks(np.interp(levels, edge, metres), labels)


def _draw_scale(axes: Axes, window: Window) -> None:
    """Draw a scale bar of a round length, and a north arrow."""
    (west, south), (width, height) = window.box[0], np.ptp(window.box, axis=0)
    power = 10 ** math.floor(math.log10(width / 4))
    length = max(digit * power for digit in (1, 2, 5) if digit * power <= width / 4)
    x, y = west + 0.04 * width, south + 0.035 * height
    axes.plot([x, x + length], [y, y], color=TEXT_COLOR, linewidth=3.5, solid_capstyle="butt")
    text = f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"
    axes.text(x + length / 2, y + 0.012 * height, text, ha="center", path_effects=_TEXT_OUTLINE)
    axes.annotate(
        "N", (0.96, 0.975), (0.96, 0.9), "axes fraction", ha="center", va="center", fontsize=12,
        arrowprops={"arrowstyle": "-|>", "color": TEXT_COLOR, "lw": 1.5},
        path_effects=_TEXT_OUTLINE,
    )  # fmt: skip
