"""The duration of a mission against closed forms and numerical integration; 3-D distances."""

import math

import numpy as np
import pytest
from scipy import optimize

from baselines.field.dynamics import make_dynamics
from baselines.field.separation import measure_separation


def test_px4_corner_matches_its_formula():
    corner_speed = math.sqrt(0.5 * 3 * 2 * math.tan(math.radians(90) / 2))
    waypoints = np.array([[0, 0, 0], [600, 0, 0], [600, 600, 0.0]])
    expected = 1200 / 12 + 12 / 3 + (12 - corner_speed) ** 2 / (3 * 12)
    assert make_dynamics(20, "px4", None).compute_times(waypoints)[-1] == pytest.approx(expected)


def test_level_route_matches_numerical_integration():
    legs = np.random.default_rng(0).normal((15, 0), 25, (30, 2))
    legs = legs[np.hypot(*legs.T) > 8]
    points = np.vstack([[0, 0], legs.cumsum(axis=0)])
    knots = np.append(0, np.hypot(*legs.T).cumsum())
    headings = legs @ (1, 1j)
    interior_angles = math.pi - np.abs(np.angle(headings[1:] / headings[:-1]))
    corner_speeds = np.pad(np.sqrt(3 * np.tan(interior_angles / 2)), 1)
    edges = np.linspace(0, knots[-1], 100_001)
    distances = np.abs((edges[1:, None] + edges[:-1, None]) / 2 - knots)
    speeds = np.sqrt(corner_speeds**2 + 2 * 3 * distances).min(axis=1).clip(max=12)
    times = make_dynamics(12, "px4", None).compute_times(np.pad(points, ((0, 0), (0, 1))))
    assert times[-1] == pytest.approx((edges[1] / speeds).sum(), rel=0.002)


@pytest.mark.parametrize(("rise", "rate"), [(300, 2.5), (-300, 1.5)])
def test_steep_leg_is_limited_by_vertical_rate(rise, rate):
    times = make_dynamics(12, None, None).compute_times(np.array([[0, 0, 0], [600.0, 0, rise]]))
    assert 300 / rate < times[-1] < 300 / rate + 3


def test_default_is_no_faster_than_either_autopilot():
    rng = np.random.default_rng(0)
    default, *autopilots = (make_dynamics(15, name, None) for name in (None, "px4", "ardupilot"))
    for _ in range(50):
        waypoints = rng.normal((40, 0, 0), (60, 60, 15), (12, 3)).cumsum(axis=0)
        for dynamics in autopilots:
            assert default.compute_times(waypoints)[-1] >= dynamics.compute_times(waypoints)[-1]
            assert default.compute_takeoff_time(60) >= dynamics.compute_takeoff_time(60)
            assert default.compute_landing_time(60) >= dynamics.compute_landing_time(60)


def test_separation_matches_bounded_least_squares():
    rng = np.random.default_rng(0)
    for case in range(60):
        a, b, c, d = rng.normal(0, 20, (4, 3))
        d = [d, c + 0.7 * (b - a), c][case % 3]  # skew, parallel, or a point
        fit = optimize.lsq_linear(np.column_stack([b - a, c - d]), c - a, (0, 1), method="bvls")
        distance = measure_separation([np.array([a, b]), np.array([c, d])])
        assert distance == pytest.approx(np.linalg.norm(fit.fun), abs=1e-5)
