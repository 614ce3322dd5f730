"""The text that the briefing and `search-plan`'s report share.

They list those of the following autopilot parameters that a plan needs. ArduCopter's names are
those of version 4.7.

- The return altitude is `RTL_RETURN_ALT` on PX4 and `RTL_ALT_M` on ArduCopter (earlier `RTL_ALT`,
  in cm).
- Over terrain, `RTL_CONE_ANG=0` on PX4 and `RTL_CONE_SLOPE=0` on ArduCopter make the drone climb to
  it even near the pad.
- With a fence, PX4 needs `GF_ACTION=2`, which holds position. ArduCopter needs `FENCE_TYPE=4` and
  `FENCE_ENABLE=1`; without the first, the second adds a 300 m circle and a 100 m ceiling.
- If a return would cross a zone, ArduCopter's `OA_TYPE=2` flies around fences, and `OA_OPTIONS=4`
  keeps it from stopping at each waypoint.
- An `acceleration` above the default needs `MPC_ACC_HOR` on PX4 and `WP_ACC` on ArduCopter (earlier
  `WPNAV_ACCEL`, in cm/s²).
- A leg longer than 900 m needs `MIS_DIST_WPS=0`, in PX4 firmware that has it.
"""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from baselines.benchmark.tables import escape_control_characters
from baselines.field.export.failsafe import RETURN_CLEARANCE
from baselines.field.export.missions import Mission, list_missions
from baselines.field.polylines import compute_distances
from baselines.field.records import PlanRecord

_MAX_LISTED_NAMES = 4
_PX4_ACCELERATION, _ARDUPILOT_ACCELERATION = 3.0, 2.5  # the defaults, in m/s²
_PX4_MAX_LEG_LENGTH = 900  # the default of MIS_DIST_WPS, in metres


def format_name(name: str, max_length: int = 28) -> str:
    """Return a user's `name` as one printable line of at most `max_length` characters."""
    name = escape_control_characters(name)
    return name if len(name) <= max_length else name[: max_length - 1] + "…"


def format_position(position: Sequence[float]) -> str:
    """Format (latitude, longitude) in decimal degrees, to about 1 m."""
    return f"{position[0]:.5f}, {position[1]:.5f}"


def format_time(plan: PlanRecord, seconds: float) -> str:
    """Format `seconds` after the start of `plan`, as the time of day if the start is known."""
    if plan.search.start is None:
        return f"minute {seconds / 60:.1f}"
    return f"{plan.search.start + timedelta(seconds=round(seconds)):%H:%M:%S %Z}"


def format_heights(missions: Sequence[Mission]) -> str:
    """Format the range of heights above the ground that `missions` fly, such as "60–78 m"."""
    if not missions[0].model.terrain.is_known:
        return "unknown"
    low = round(min(mission.flight.min_clearance for mission in missions))
    high = round(max(mission.flight.max_clearance for mission in missions))
    return f"{low} m" if low == high else f"{low}–{high} m"


def list_settings(plan: PlanRecord) -> list[str]:
    """Return a line for each autopilot, with the parameters to set before flying `plan`."""
    missions = list_missions(plan)
    if not (missions and missions[0].model.terrain.is_known):
        return []
    model = missions[0].model
    altitudes = {mission.failsafe.altitude for mission in missions}
    altitude = str(*altitudes) if len(altitudes) == 1 else "<return altitude>"
    px4 = [f"RTL_RETURN_ALT={altitude}"]
    ardupilot = [f"RTL_ALT_M={altitude} (before 4.7: RTL_ALT, in cm)"]
    if not model.terrain.is_flat:  # By default, a return that starts near the pad climbs less.
        px4.append("RTL_CONE_ANG=0")
        ardupilot.append("RTL_CONE_SLOPE=0")
    if any(mission.fence.shapes for mission in missions):
        px4.append("GF_ACTION=2 (hold)")
        ardupilot += ["FENCE_TYPE=4", "FENCE_ENABLE=1"]
    if any(mission.failsafe.crosses_zone.any() for mission in missions):
        ardupilot.append("OA_TYPE=2 and OA_OPTIONS=4 (returns around fences)")
    acceleration = model.dynamics.acceleration
    if _PX4_ACCELERATION < acceleration < math.inf:
        px4.append(f"MPC_ACC_HOR={acceleration:g}")
    if _ARDUPILOT_ACCELERATION < acceleration < math.inf:
        ardupilot.append(f"WP_ACC={acceleration:g} (before 4.7: WPNAV_ACCEL, in cm/s²)")
    if max(np.diff(compute_distances(track)).max() for track in plan.tracks) > _PX4_MAX_LEG_LENGTH:
        px4.append("MIS_DIST_WPS=0 (if the firmware has it)")
    return [
        f"{name}: {', '.join(settings)}"
        for name, settings in (("PX4", px4), ("ArduPilot", ardupilot))
        if model.autopilot in (None, name.lower())
    ]


def list_warnings(plan: PlanRecord) -> list[str]:
    """Return a sentence for each hazard or caveat that is specific to `plan`."""
    missions = list_missions(plan)
    warnings = []
    if incursions := [
        f"{format_name(item.zone)} (route {item.route + 1}, {format_time(plan, item.seconds)})"
        for item in plan.incursions
    ]:
        warnings.append(f"No-fly zones were entered: {_join_names(incursions)}.")
    if (unmapped := plan.search.scorer.prior.unmapped_probability) > 0.0005:
        warnings.append(f"{unmapped:.1%} of the probability is off the map: no route can find it.")
    if not missions:
        return warnings
    model = missions[0].model
    if not model.terrain.is_known:
        warnings.append("No elevation was given: the routes are not checked against the terrain.")
    if math.isinf(model.dynamics.acceleration):
        warnings.append("With acceleration=inf, turns and climbs take no time: flights run longer.")
    if not model.return_to_base:
        warnings.append("The drones land away from their pads: check each landing site.")
    if omitted := sorted({name for mission in missions for name in mission.fence.omitted_zones}):
        warnings.append(
            "The fence cannot hold every zone. The routes avoid these, but the autopilot will not: "
            f"{_join_names([format_name(name) for name in omitted])}."
        )
    lengths = np.concatenate([np.diff(compute_distances(track)) for track in plan.tracks])
    hazards = {
        "cross a no-fly zone": [mission.failsafe.crosses_zone for mission in missions],
        f"pass within {RETURN_CLEARANCE:g} m of the terrain, or over a gap in its data,": [
            mission.failsafe.meets_terrain for mission in missions
        ],
    }
    for hazard, masks in hazards.items():
        if exposed := lengths[np.concatenate(masks)].sum():
            warnings.append(
                f"A failsafe return would {hazard} from {max(exposed / lengths.sum(), 0.01):.0%} "
                "of the distance flown. The briefing marks those legs."
            )
    if (altitude := max(item.failsafe.required_altitude for item in missions)) > model.max_altitude:
        warnings.append(
            f"A return altitude of {altitude} m would clear the terrain, but exceeds max_altitude."
        )
    return warnings


def _join_names(names: Sequence[str]) -> str:
    remainder = len(names) - _MAX_LISTED_NAMES
    return "; ".join(names[:_MAX_LISTED_NAMES]) + f"; and {remainder} more" * (remainder > 0)
