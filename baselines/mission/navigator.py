"""`baselines.Navigator` on a mission: poses include the altitude, and the battery is tracked."""

from typing import Any, override

import numpy as np

from baselines.families.navigator import BaseNavigator, Move, Pose
from search_envs.compiled.compiling import kernel
from search_envs.config.checks import is_sequence, raise_invalid_value, whole
from search_envs.mission import yields
from search_envs.mission.actions import compute_next_altitude
from search_envs.mission.camera import ALTITUDE_COUNT, LOW
from search_envs.mission.pieces import apply_reported_move
from search_envs.mission.task import SoloMission
from search_envs.world.sensors import NO_READING, SEEN
from search_envs.world.state import World


class MissionNavigator(BaseNavigator):
    """A pose is (row, column, heading, altitude). The vehicle starts landed and fully charged.

    `update` takes the battery's measured `charge`; at a base, give the value after the recharge.
    `route` has no altitudes.
    """

    _task: SoloMission[Any]

    @override
    def _initialize_belief(self, counts: Any) -> None:
        if self.settings.is_generated:
            raise ValueError(
                f"a Navigator needs a real area, not levels={self.settings.levels!r}: "
                "give prior_map or visibility"
            )
        # Discard the simulated reading of the launch cell.
        task = self._task
        task.world.counts[0, 0], task.world.readings[:] = task.prior_counts, NO_READING
        task.mission.aircraft["launch_finds"] = 0
        super()._initialize_belief(counts)
        _update_yields(task.world)

    @property
    def altitude(self) -> int:
        """The last reported altitude, from 0 to 2."""
        return int(self._task.mission.aircraft["altitude"].item())

    @property
    def charge(self) -> int:
        """The remaining charge, in steps of level flight."""
        return int(self._task.mission.aircraft["charge"].item())

    @override
    def next_move(self) -> Move:
        action, pose = super().next_move()
        return Move(action, (*pose, compute_next_altitude(self.altitude, action)))

    @override
    def update(
        self, pose: Any, readings: Any = None, finds: Any = None, charge: int | None = None
    ) -> None:
        """Take one step with what really happened.

        Args:
            pose: Where the vehicle is: (row, column, heading, altitude).
            readings: Whether a target was seen, by cell of the footprint, or an env's `readings`
                array. A detection from the lowest altitude is a find.
            finds: The number of targets found at `pose`.
            charge: The measured charge; at a base, after any recharge. By default it follows
                from the env's battery rules.

        Raises:
            ValueError: If an argument is invalid, no steps are left or the battery is empty.
                Nothing changes then.
        """
        self._require_steps_left()
        pose = self._validate_pose("pose", pose)
        taps = self._validate_readings("readings", readings, self._get_tap_indices(pose, 0))
        find_count, altitude = self._validate_finds("finds", finds), pose[3]
        if altitude > LOW and find_count:
            raise ValueError(
                f"finds needs the lowest altitude, not {altitude}: report a detection in readings"
            )
        if find_count and SEEN not in taps:
            taps[0] = SEEN
        find_count = max(find_count, int(np.count_nonzero(taps == SEEN)) * (altitude == LOW))
        measured = -1 if charge is None else whole(0, self.settings.battery)("charge", charge)
        self.next_move()  # a stateful policy must observe every step
        apply_reported_move(self._task.world, np.array(pose[:3]), altitude, measured)
        self._apply_step([pose[:3]], [taps], [find_count])

    @override
    def _require_steps_left(self) -> None:
        super()._require_steps_left()
        if not self.charge:
            raise ValueError("the battery is empty: charge is 0")

    @override
    def _validate_pose(self, name: str, value: Any) -> Pose:
        if not (is_sequence(value) and len(value) == 4):
            raise_invalid_value(name, "(row, column, heading, altitude)", value)
        altitude = whole(LOW, ALTITUDE_COUNT - 1)(f"altitude in {name}", value[3])
        return *super()._validate_pose(name, value[:3]), altitude

    @override
    def _get_tap_indices(self, pose: Pose, vehicle: int) -> dict[tuple[int, int], int]:
        tap_count = (2 * self.settings.sensor.radius[pose[3]] + 1) ** 2
        taps = super()._get_tap_indices(pose, vehicle)
        return {cell: tap for cell, tap in taps.items() if tap < tap_count}


@kernel
def _update_yields(world: World) -> None:
    yields.update_all_yields(world, 0)
