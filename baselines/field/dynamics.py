"""How long a multirotor takes to fly a mission, under its autopilot's default limits.

Each leg is straight, with a trapezoidal speed profile. A corner limits the speed at its waypoint,
and the climb and descent rates limit the speed on a sloping leg.

The limits are the autopilots' default parameters. Without `autopilot`, the lower of each applies:

    limit                        px4    ardupilot
    cruise speed, m/s            12     none
    acceleration a, m/s²         3      2.5
    climb, m/s                   3      2.5
    descent, m/s                 1.5    1.5
    take-off, m/s                1.5    2.5
    last 10 m of landing, m/s    0.7    0.5

At a corner of interior angle α, PX4 slows to √(a · 1 m · tan(α/2)). ArduCopter flies an arc within
2 m of the corner, at an acceleration of a/2. Take-off and landing each take 3 s more. By default at
12 m/s, a right angle costs 3.6 s, and take-off and landing at 60 m cost 99 s. Wind and jerk limits
are not modelled, so `reserve` must cover them.

Without a rangefinder, a drone slows for its touchdown 10 m above its pad. The model includes the
longer descent to lower ground. On higher ground the drone touches down at 1.5 m/s, so check the
landing point of a flight with `return_to_base=False`.

With `acceleration=math.inf`, turns, climbs, take-off and landing take no time, and only
`autopilot="px4"` limits the speed. Use it to compare planners, and never to fly.
"""

import math
from typing import NamedTuple

import numpy as np

from baselines.field.polylines import compute_distances
from search_envs.compiled.compiling import allocating_kernel, inlined
from search_envs.utils.arrays import Array

_ACCEPTANCE_RADIUS = 2.0  # metres: PX4's NAV_ACC_RAD before v1.18, and ArduCopter's WPNAV_RADIUS
_FINAL_DESCENT_HEIGHT = 10.0  # metres above the ground, below which `landing_rate` applies
_TRANSITION_SECONDS = 3.0  # per take-off and per landing, for the vertical acceleration


class Dynamics(NamedTuple):
    """The limits of a drone's motion, in metres and seconds.

    Attributes:
        speed: The cruise speed.
        acceleration: Along a leg and in a corner. If infinite, so are the four rates.
        climb_rate: The maximum upward speed on a leg.
        descent_rate: The maximum downward speed.
        takeoff_rate: The upward speed from the ground to the first waypoint.
        landing_rate: The downward speed in the last 10 m of a landing.
        has_px4_corners: Whether PX4's corner speed applies, besides that of a rounded corner.
    """

    speed: float
    acceleration: float
    climb_rate: float
    descent_rate: float
    takeoff_rate: float
    landing_rate: float
    has_px4_corners: bool

    @property
    def is_unlimited(self) -> bool:
        """Whether turns, climbs, take-off and landing take no time."""
        return self.acceleration == math.inf

    @property
    def stop_cost(self) -> float:
        """The time lost by one stop and restart, as metres at the cruise speed."""
        return self.speed**2 / self.acceleration

    def compute_takeoff_time(self, height: float) -> float:
        """Return the seconds from the ground to a waypoint `height` metres above it."""
        return 0.0 if self.is_unlimited else _TRANSITION_SECONDS + height / self.takeoff_rate

    def compute_landing_time(self, height: float, depth: float = 0.0) -> float:
        """Return the seconds to land from `height` metres above ground `depth` below the pad.

        Without a rangefinder, the final descent starts 10 m above the pad, not above the ground.
        """
        if self.is_unlimited:
            return 0.0
        final_height = min(height, _FINAL_DESCENT_HEIGHT + max(depth, 0))
        seconds = (height - final_height) / self.descent_rate + final_height / self.landing_rate
        return _TRANSITION_SECONDS + seconds

    def compute_times(self, waypoints: Array) -> Array:
        """Compute when a drone passes each waypoint, from rest at the first to rest at the last.

        Args:
            waypoints: Rows of (x, y, z) in metres, float64 of shape (points, 3).

        Returns:
            Seconds from the first waypoint, float64 of shape (points,).
        """
        if self.is_unlimited:
            return compute_distances(waypoints) / self.speed
        return _compute_times(self, waypoints)


AUTOPILOTS = {
    "px4": Dynamics(12.0, 3.0, 3.0, 1.5, 1.5, 0.7, True),
    "ardupilot": Dynamics(math.inf, 2.5, 2.5, 1.5, 2.5, 0.5, False),
}
"""Each autopilot's default limits. `speed` is the highest that a mission can command."""


def make_dynamics(speed: float, autopilot: str | None, acceleration: float | None) -> Dynamics:
    """Combine a drone's options with its autopilot's limits.

    Args:
        speed: The requested cruise speed in m/s.
        autopilot: A key of `AUTOPILOTS`, or None for the stricter of each of their limits.
        acceleration: In m/s², or None for the autopilot's. Infinity also removes the vertical
            limits, and the speed limit unless `autopilot` is named.

    Returns:
        The limits.
    """
    candidates = [AUTOPILOTS[autopilot]] if autopilot else list(AUTOPILOTS.values())
    limits = Dynamics(*map(min, zip(*candidates, strict=True)))
    if autopilot or acceleration != math.inf:
        speed = min(speed, limits.speed)
    if acceleration == math.inf:
        return Dynamics(float(speed), math.inf, math.inf, math.inf, math.inf, math.inf, False)
    return limits._replace(
        speed=float(speed),
        acceleration=float(acceleration or limits.acceleration),
        has_px4_corners=any(candidate.has_px4_corners for candidate in candidates),
    )


@inlined
def _compute_px4_corner_speed(acceleration: float, cosine: float) -> float:
    """Return √(a × r × tan(α/2) / 2) for the interior angle α of a turn whose cosine is given."""
    tangent = math.sqrt(max(1 + cosine, 0.0) / max(1 - cosine, 1e-18))
    return math.sqrt(0.5 * acceleration * _ACCEPTANCE_RADIUS * tangent)


@inlined
def _compute_arc_speed(acceleration: float, cosine: float, leg_length: float) -> float:
    """Return the speed on the widest arc that passes a corner within the acceptance radius.

    The arc takes at most half of `leg_length`. It uses half of `acceleration`, which allows for
    ArduCopter's jerk limit.
    """
    half_cosine = math.sqrt(max(1 + cosine, 0.0) / 2)
    half_sine = math.sqrt(max(1 - cosine, 1e-18) / 2)
    radius = half_cosine * min(
        _ACCEPTANCE_RADIUS / max(1 - half_cosine, 1e-18), leg_length / 2 / half_sine
    )
    return math.sqrt(0.5 * acceleration * radius)


@inlined
def compute_corner_cost(dynamics: Dynamics, cosine: float) -> float:
    """Return the time lost at a corner between long, level legs, as metres at the cruise speed.

    Args:
        dynamics: The limits.
        cosine: The cosine of the change of heading.

    Returns:
        From 0 to `dynamics.stop_cost`.
    """
    if dynamics.acceleration == math.inf:
        return 0.0
    if dynamics.has_px4_corners:
        speed = _compute_px4_corner_speed(dynamics.acceleration, cosine)
    else:
        speed = _compute_arc_speed(dynamics.acceleration, cosine, math.inf)
    return max(dynamics.speed - speed, 0.0) ** 2 / dynamics.acceleration


@inlined
def compute_slope_cost(dynamics: Dynamics, length: float, rise: float) -> float:
    """Return the time to fly `length` metres and climb `rise`, as metres at the cruise speed."""
    vertical_seconds = max(rise / dynamics.climb_rate, -rise / dynamics.descent_rate)
    return max(length, dynamics.speed * vertical_seconds)


@allocating_kernel
def _compute_times(dynamics: Dynamics, waypoints: Array) -> Array:
    """Limit the speed at each waypoint by a forward and a backward pass, then time each leg."""
    count, acceleration = len(waypoints), dynamics.acceleration
    # Leg i ends at waypoint i.
    lengths, leg_speeds, speeds = np.zeros(count), np.zeros(count), np.zeros(count)
    x0 = y0 = z0 = 0.0
    for leg in range(1, count):
        x1 = waypoints[leg, 0] - waypoints[leg - 1, 0]
        y1 = waypoints[leg, 1] - waypoints[leg - 1, 1]
        z1 = waypoints[leg, 2] - waypoints[leg - 1, 2]
        length = lengths[leg] = math.sqrt(x1 * x1 + y1 * y1 + z1 * z1) + 1e-12
        leg_speeds[leg] = dynamics.speed * length / compute_slope_cost(dynamics, length, z1)
        if leg > 1:
            cosine = (x0 * x1 + y0 * y1 + z0 * z1) / (lengths[leg - 1] * length)
            speed = _compute_arc_speed(acceleration, cosine, min(lengths[leg - 1], length))
            if dynamics.has_px4_corners:  # PX4 uses the horizontal angle
                squared_length = x1 * x1 + y1 * y1
                norm = math.sqrt((x0 * x0 + y0 * y0) * squared_length) + 1e-12
                speed = min(
                    speed, _compute_px4_corner_speed(acceleration, (x0 * x1 + y0 * y1) / norm)
                )
                if squared_length < _ACCEPTANCE_RADIUS**2:
                    speed = 0.0
            reachable = math.sqrt(speeds[leg - 2] ** 2 + 2 * acceleration * lengths[leg - 1])
            speeds[leg - 1] = min(speed, reachable, leg_speeds[leg - 1], leg_speeds[leg])
        x0, y0, z0 = x1, y1, z1
    for leg in range(count - 1, 0, -1):
        stoppable = math.sqrt(speeds[leg] ** 2 + 2 * acceleration * lengths[leg])
        speeds[leg - 1] = min(speeds[leg - 1], stoppable)
    times = np.zeros(count)
    for leg in range(1, count):
        first, last = speeds[leg - 1], speeds[leg]
        mean_square = (first * first + last * last) / 2
        peak = min(leg_speeds[leg], math.sqrt(acceleration * lengths[leg] + mean_square))
        cruise_length = lengths[leg] - (peak * peak - mean_square) / acceleration
        seconds = (2 * peak - first - last) / acceleration + cruise_length / peak
        times[leg] = times[leg - 1] + seconds
    return times
