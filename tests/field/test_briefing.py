"""The briefing's content and layout."""

import itertools

import geo_fixtures
import numpy as np
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from baselines import plan_search, score_routes
from baselines.field.briefing.page import create_briefing

LAST_KNOWN = tuple(geo_fixtures.to_degrees((150, 200)).tolist())


def check_layout(figure):
    """Assert that the panels and notes are on the page and do not overlap; return all text."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    artists = [*figure.axes, *(text for text in figure.texts if text.get_text())]
    boxes = [artist.get_tightbbox(renderer) for artist in artists]
    boxes[0] = figure.axes[0].bbox  # The map's legend is checked separately.
    boxes.append(figure.axes[0].get_legend().get_window_extent(renderer))
    for box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.mark.parametrize("size", [(1000, 1000), (1000, 930), (9000, 100), (100, 9000)])
def test_legend_stays_on_page_for_any_aspect_ratio(size):
    route = geo_fixtures.to_degrees(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size)
    plan = score_routes([route], LAST_KNOWN, spread=300, sweep_width=60, speed=10)
    assert "last known position" in check_layout(create_briefing(plan))


@pytest.mark.parametrize(("drones", "sorties"), [(1, 1), (3, 2), (5, 1)])
def test_briefing_has_profiles_contours_and_settings(drones, sorties, tmp_path):
    dem = geo_fixtures.write_map(tmp_path / "dem.tif", lambda x, y: 300 + 0.1 * y, half=2500)
    zones = geo_fixtures.write_shapes(
        tmp_path / "zones.geojson", (shapely.box(110, 90, 170, 120), {"name": r"$\frac$ " * 9})
    )
    plan = plan_search(
        LAST_KNOWN, spread=200, launch=geo_fixtures.HOME, speed=10, endurance=500, sweep_width=60,
        elevation=dem, no_fly=zones, drones=drones, sorties=sorties, planner="spiral",
        altitude=40, autopilot="ardupilot",
    )  # fmt: skip
    figure = create_briefing(plan)
    text = check_layout(figure)
    for expected in ("contours, every", "return crosses a zone", "FENCE_TYPE=4", "RTL_ALT_M="):
        assert expected in text
    assert "PX4" not in text
    assert f"Last known position: {LAST_KNOWN[0]:.5f}, {LAST_KNOWN[1]:.5f}" in text
    assert all(f"{pos:.1%}" in text for pos in plan.sortie_pos)
    profiles = [axes for axes in figure.axes if axes.get_title("left").startswith("Drone")]
    assert len(profiles) == drones
    for drone, axes in enumerate(profiles):
        ground, _, flown = (line.get_xydata() for line in axes.lines[:3])
        heights = flown[:, 1] - np.interp(flown[:, 0], *ground.T)
        assert heights[[0, -1]] == pytest.approx(0, abs=0.1)
        assert heights[1:-1].min() == pytest.approx(plan.flights[drone].layer, abs=5)
        assert len(axes.lines) == 3 * sorties
