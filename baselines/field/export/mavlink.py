"""MAVLink files: QGroundControl's `.plan`, and Mission Planner's `.waypoints` with its fence.

A mission has these items: take-off at the drone's pad (command 22), the cruise speed (178), the
waypoints (16), and landing (21) at the pad or, with `return_to_base=False`, at the route's end.
Altitudes are relative to the pad (frame 3), so the autopilot needs no terrain data. The acceptance
radius is 2 m, and the drone faces its direction of flight. `max_waypoints` counts all items,
including home.

A `.plan` names one firmware, which is PX4 unless `autopilot="ardupilot"`. QGroundControl warns if
the vehicle has another, and uploads the fence with the plan. Mission Planner ignores a `.plan`'s
fence, so use `.waypoints` there: select FENCE on the Plan screen, load `mission-fence.txt` and
write it. In MAVProxy, use `fence load`. The fence file exists if a zone is in reach. Its items are
numbered from 1, because Mission Planner discards item 0.
"""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from baselines.field.export.fences import FenceShape
from baselines.field.export.missions import Mission
from baselines.field.flight_model import COORDINATE_DECIMALS
from search_envs.geo.frame import Frame

_WAYPOINT, _LAND, _TAKE_OFF, _CHANGE_SPEED = 16, 21, 22, 178  # MAV_CMD
_INCLUSION_VERTEX, _EXCLUSION_VERTEX, _EXCLUSION_CIRCLE = 5001, 5002, 5004  # MAV_CMD_NAV_FENCE
_FRAME_GLOBAL, _FRAME_MISSION, _FRAME_RELATIVE_ALTITUDE = 0, 2, 3  # MAV_FRAME
_GROUND_SPEED, _KEEP_THROTTLE = 1, -1  # parameters of _CHANGE_SPEED
_ARDUPILOT, _PX4, _QUADROTOR = 3, 12, 2  # MAV_AUTOPILOT, MAV_TYPE
_DEFAULT_YAW = math.nan  # The drone faces its direction of flight. PX4 reads 0 as north.
_ACCEPTANCE_RADIUS = 2  # metres; PX4's default of 10 m from v1.18 would cut corners near zones


class _MissionItem(NamedTuple):
    """A MAVLink command. Its seven parameters end in latitude, longitude and altitude."""

    command: int
    frame: int
    parameters: tuple[float, ...]


def encode_qgc_plan(mission: Mission, frame: Frame) -> bytes:
    """Return `mission` and its fence, which is in metres in `frame`, as a `.plan` file."""
    items = [
        {
            "type": "SimpleItem",
            "doJumpId": number,
            "command": item.command,
            "frame": item.frame,
            "autoContinue": True,
            "params": [None if math.isnan(value) else value for value in item.parameters],
        }
        for number, item in enumerate(_list_items(mission), 1)
    ]
    circles, polygons = [], []
    for shape in mission.fence.shapes:
        positions = _list_fence_positions(shape, frame)
        header = {"inclusion": shape.is_inclusion, "version": 1}
        if shape.circle:
            circle = {"center": positions[0], "radius": _round_radius(shape.circle.radius)}
            circles.append({**header, "circle": circle})
        else:
            polygons.append({**header, "polygon": positions})
    # Mission Planner parses these as integers. They only serve the ground station's estimates.
    speed = max(1, round(mission.model.speed))
    document = {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "uncertain-search",
        "mission": {
            "version": 2,
            "firmwareType": _ARDUPILOT if mission.model.autopilot == "ardupilot" else _PX4,
            "vehicleType": _QUADROTOR,
            "cruiseSpeed": speed,
            "hoverSpeed": speed,
            "plannedHomePosition": _get_home(mission),
            "items": items,
        },
        "geoFence": {"circles": circles, "polygons": polygons, "version": 2},
        "rallyPoints": {"points": [], "version": 2},
    }
    return json.dumps(document, indent=1, allow_nan=False).encode()


def encode_waypoints(mission: Mission) -> bytes:
    """Return `mission` in the format "QGC WPL 110", whose item 0 is the home position."""
    home = _MissionItem(_WAYPOINT, _FRAME_GLOBAL, (0, 0, 0, 0, *_get_home(mission)))
    return _encode_item_table([home, *_list_items(mission)], first_number=0)


def encode_fence(mission: Mission, frame: Frame) -> bytes:
    """Return the fence of `mission`, which is in metres in `frame`, in the format "QGC WPL 110"."""
    items = []
    for shape in mission.fence.shapes:
        if shape.circle:
            command, size = _EXCLUSION_CIRCLE, _round_radius(shape.circle.radius)
        else:
            command = _INCLUSION_VERTEX if shape.is_inclusion else _EXCLUSION_VERTEX
            size = shape.item_count
        items += [
            _MissionItem(command, _FRAME_GLOBAL, (size, 0, 0, 0, *position, 0))
            for position in _list_fence_positions(shape, frame)
        ]
    # Mission Planner discards item 0 as the home position, and MAVProxy expects no home position
    # in a fence. Both read a file that starts at item 1 completely.
    return _encode_item_table(items, first_number=1)


def _get_home(mission: Mission) -> list[float]:
    return [*mission.flight.positions[0].tolist(), round(mission.flight.takeoff_elevation, 2)]


def _list_items(mission: Mission) -> list[_MissionItem]:
    """List the commands. The last is a landing, since a return to launch would change altitude."""
    flight = mission.flight
    pad, *waypoints = np.column_stack([flight.positions, flight.altitudes.round(2)]).tolist()
    ground = round(flight.landing_elevation - flight.takeoff_elevation, 2)

    def make_item(command: int, position: list[float], radius: float = 0) -> _MissionItem:
        parameters = (0, radius, 0, _DEFAULT_YAW, *position)
        return _MissionItem(command, _FRAME_RELATIVE_ALTITUDE, parameters)

    speed = (_GROUND_SPEED, mission.model.speed, _KEEP_THROTTLE, 0, 0, 0, 0)
    return [
        make_item(_TAKE_OFF, pad),
        _MissionItem(_CHANGE_SPEED, _FRAME_MISSION, speed),
        *(make_item(_WAYPOINT, waypoint, _ACCEPTANCE_RADIUS) for waypoint in waypoints),
        make_item(_LAND, [*flight.positions[-1].tolist(), ground]),
    ]


def _list_fence_positions(shape: FenceShape, frame: Frame) -> list[list[float]]:
    """Return the (latitude, longitude) of a circle's centre or of a polygon's vertices."""
    points = [shape.circle[:2]] if shape.circle else shapely.get_coordinates(shape.polygon)[:-1]
    return list(frame.to_degrees(points).round(COORDINATE_DECIMALS).tolist())


def _round_radius(radius: float) -> float:
    """Round up to centimetres, ignoring floating-point error."""
    return math.ceil(100 * radius - 1e-6) / 100


def _encode_item_table(items: Sequence[_MissionItem], first_number: int) -> bytes:
    lines = ["QGC WPL 110"]
    for number, item in enumerate(items, first_number):
        # .NET Framework, which Mission Planner uses, parses "NaN" but not "nan".
        parameters = (
            "NaN" if math.isnan(value) else f"{value:.{COORDINATE_DECIMALS}f}"
            for value in item.parameters
        )
        fields = number, int(number == 0), item.frame, item.command, *parameters, 1
        lines.append("\t".join(map(str, fields)))
    return "\n".join([*lines, ""]).encode()
