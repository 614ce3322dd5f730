"""The mission tasks: one UAV, and a team with a belief per agent."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, override

import numpy as np
from gymnasium import spaces

from search_envs.compiled.compiling import specialize_kernel
from search_envs.compiled.handles import Handle
from search_envs.config.checks import is_integer, raise_invalid_value
from search_envs.core.task import expand_world_option
from search_envs.flight.task import Flight, ObservationEncoder, SoloFlight, TeamFlight
from search_envs.mission import pieces, view
from search_envs.mission.actions import UNREACHABLE, MissionAction
from search_envs.mission.camera import ALTITUDE_COUNT, Camera
from search_envs.mission.landscape import Cover, LevelPieces
from search_envs.mission.reset import (
    NO_LEVEL,
    compose_reset,
    fill_prior_counts,
    make_level_generator,
)
from search_envs.mission.settings import MissionSettings
from search_envs.mission.shifted_levels import SHIFTED_PIECES
from search_envs.mission.state import (
    MISSION_EPISODE_FIELDS,
    Mission,
    MissionWorld,
    attach_mission,
    compute_belief_period,
    estimate_mission_bytes,
)
from search_envs.render.scene import Scene, Vehicle
from search_envs.utils.arrays import Array, Indices, Observation
from search_envs.world import image
from search_envs.world.grid import CLOSED, NO_FLY
from search_envs.world.pieces import do_nothing
from search_envs.world.rules import Rules
from search_envs.world.sensors import count_max_taps


class MissionFlight[S: MissionSettings = MissionSettings](Flight[S]):
    """The rules of a mission. It is combined with `SoloFlight` or `TeamFlight`.

    Every `info` and the metrics have `level`, the level's number within the set `levels`, from 0.
    `levels=n` is the first n levels of `"train"`, whose numbers are below 2**53. A user's own area
    reports −1. The reset option `level` takes such a number, or a list with a number or None per
    world. It applies to that reset only, and the seed still determines the targets.

    Args:
        env_id: The registered id.
        settings: The resolved settings.
        num_worlds: The batch size.

    Attributes:
        level_generator: The parameters and workspaces of the reset.
    """

    world: MissionWorld
    rules = Rules(
        flight=pieces.fly_on_battery,
        finding=do_nothing,  # The camera finds targets.
        aiming=pieces.aim_cameras,
        sensing=pieces.read_cameras,
        belief=pieces.update_log_odds,
        ending=pieces.is_mission_over,
        observation=view.write_view,
        fetching=pieces.prefetch_surroundings,
    )
    action_enum = MissionAction
    standard_sensor = Camera()
    has_masks = True
    idle_action = MissionAction.HOVER
    _constant_axis_names = frozenset()  # Each level has an area, and no step reads anchors.
    reset_options = (*Flight.reset_options, "level")
    per_world_options = ("level",)
    episode_info_names = ("level",)

    def __init__(self, env_id: str, settings: S, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        self.level_generator = make_level_generator(settings, self.world.grid, self.num_worlds)
        if not settings.is_generated:
            strength = self.level_generator.prior_strength
            fill_prior_counts(self.mission.maps.prior[0], strength, self._start.counts)
        high = np.append(self.state_space.high, np.ones(2 * settings.n_agents, np.float32))
        self.state_space = spaces.Box(np.zeros_like(high), high)

    @functools.cached_property
    def mission(self) -> Mission:
        """The mission's part of the state."""
        return self.world.family

    @property
    def prior_counts(self) -> Array:
        """float32 (2, cells): the belief on a user's own area before any reading."""
        return self._start.counts

    @override
    def _make_world(self, belief_period: int = 1) -> MissionWorld:
        world = super()._make_world(compute_belief_period(self.settings))
        return attach_mission(self.settings, world)

    @override
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        if not options or "level" not in options:
            return super().reset(rows, options)
        levels = expand_world_option("level", options["level"], self.num_worlds)
        requested_levels = self.level_generator.requested_levels
        requested_levels[rows] = [self._validate_level(levels[index]) for index in rows]
        try:
            return super().reset(rows, options)
        finally:
            requested_levels[rows] = NO_LEVEL

    def _validate_level(self, level: Any) -> int:
        """Return one world's reset option `level` as an entry of `requested_levels`."""
        if level is None:
            return NO_LEVEL
        if not (level_count := self.level_generator.level_count):
            raise_invalid_value("level", "None on your own area, which has no levels", level)
        if not (is_integer(level) and 0 <= level < level_count):
            expected = (
                f"an integer from 0 to {level_count - 1:,} with levels={self.settings.levels!r}"
            )
            raise_invalid_value("level", expected, level)
        return int(level)

    @classmethod
    @override
    def make_encoder(cls, settings: S) -> ObservationEncoder:
        encoder = super().make_encoder(settings)
        match settings.observation:
            case "map":
                side = image.compute_image_side(
                    settings.shape, view.IMAGE_CHANNEL_COUNT, settings.map_radius
                )
                shape = (view.IMAGE_CHANNEL_COUNT, side, side)
                return encoder._replace(write=view.write_mission_image, shape=shape)
            case "raw":
                size = view.get_flight_raw_start(count_max_taps(settings)) + encoder.shape[0]
                return encoder._replace(write=view.write_mission_raw, shape=(size,))
        return encoder._replace(write=view.write_view, low=view.MIN_VALUE, high=view.MAX_VALUE)

    @override
    def get_mirror(self) -> tuple[Array, Array, list[int]]:
        mirror = view.compute_mirror(self._standard_view_size)
        return *self._pad_mirror(*mirror), view.MIRRORED_ACTIONS

    @classmethod
    @override
    def bytes_per_world(cls, settings: S) -> int:
        is_full = settings.observation == "full"
        map_bytes = 14 * settings.n_agents * math.prod(settings.shape) * is_full
        return super().bytes_per_world(settings) + estimate_mission_bytes(settings) + map_bytes

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        settings, shape = self.settings, self.settings.shape
        flight_spaces = super()._declare_spaces()  # type: ignore[safe-super]  # From the other base.
        return flight_spaces | {
            "altitudes": spaces.Box(-1, ALTITUDE_COUNT - 1, (settings.n_agents,), np.int64),
            "charge": spaces.Box(0, settings.battery, (1,), np.int64),
            "action_mask": spaces.Box(0, 1, (len(MissionAction),), np.int8),
            "terrain": spaces.Box(-1, 1, shape, np.int8),
            "visibility": spaces.Box(0, 1, shape, np.float32),
            "cover": spaces.Box(0, max(Cover), shape, np.int8),
            "prior": spaces.Box(0, 2 * math.prod(shape), shape, np.float32),
            "homeward": spaces.Box(0, UNREACHABLE, shape, np.int32),
        }

    def _get_area_planes(self) -> dict[str, Array]:
        """Return the planes (areas, cells) that the agents can observe."""
        return {"terrain": self.world.areas.terrain} | self.mission.maps._asdict()

    @override
    def _get_observation_sources(self) -> dict[str, Array]:
        mission, grid = self.mission, self.world.grid
        planes = self._get_area_planes() | {"homeward": mission.homeward}
        per_agent = {
            "charge": mission.aircraft["charge"][..., np.newaxis],
            "action_mask": mission.masks.view(np.int8),
            **{name: self._repeat_per_agent(grid.to_maps(plane)) for name, plane in planes.items()},
            "altitudes": self._repeat_per_agent(mission.aircraft["altitude"]),
        }
        sources = {name: self._squeeze_agent_axis(array) for name, array in per_agent.items()}
        return super()._get_observation_sources() | sources

    @override
    def _gather_full_observation(self, rows: Indices) -> dict[str, Array]:
        observation = super()._gather_full_observation(rows)
        observation["action_mask"] |= observation["charge"] == 0  # As in the view.
        return observation | {"terrain": observation["terrain"].astype(np.int8)}

    def _squeeze_agent_axis(self, array: Array) -> Array:
        """Drop axis 1 of `array` (worlds, vehicles, ...) unless the task is a team."""
        return array if self.team_size else array[:, 0]

    @override
    def action_masks(self, rows: Indices) -> Array:
        return self._squeeze_agent_axis(self.mission.masks.take(rows, axis=0))

    @override
    def step_infos(self) -> dict[str, Array]:
        return {"cost": self._costs, "level": self.level_generator.levels}

    @functools.cached_property
    def _costs(self) -> Array:
        return self._squeeze_agent_axis(self.mission.costs)

    @override
    def world_arrays(self) -> dict[str, Array]:
        """Add the mission's arrays and, if each world has its own level, the level's."""
        arrays = {name: getattr(self.mission, name) for name in MISSION_EPISODE_FIELDS}
        if self.settings.is_generated:
            areas = self.world.areas
            arrays |= self._get_area_planes() | {"exits": areas.exits, "inflow": areas.inflow}
            arrays["level"] = self.level_generator.levels
        return super().world_arrays() | arrays

    @override
    def metrics(self, rows: Indices) -> dict[str, Array]:
        is_lost = self.mission.aircraft["lost"][rows]
        lost = is_lost.sum(axis=1) if self.team_size else is_lost[:, 0]  # `sum` is slower.
        return super().metrics(rows) | {"lost": lost, "level": self.level_generator.levels[rows]}

    @override
    def state(self, rows: Indices) -> Array:
        """Append each vehicle's altitude and charge, as fractions of their maxima."""
        aircraft = self.mission.aircraft[rows]
        altitudes = aircraft["altitude"] / (ALTITUDE_COUNT - 1)
        fractions = np.stack([altitudes, aircraft["charge"] / self.settings.battery], axis=-1)
        parts = [super().state(rows), fractions.reshape(len(rows), -1)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @override
    def _describe_world(self, world_index: int, agent: int) -> Scene:
        grid, is_generated = self.world.grid, self.settings.is_generated
        planes = self._get_area_planes().items()
        maps = {name: grid.to_maps(plane[world_index * is_generated]) for name, plane in planes}
        return dataclasses.replace(
            super()._describe_world(world_index, agent),
            no_fly=maps["terrain"] == NO_FLY,
            blocked=maps["terrain"] == CLOSED,
            visibility=maps["visibility"].copy(),
            water=maps["cover"] == Cover.WATER if is_generated else None,
            paths=maps["cover"] == Cover.PATH if is_generated else None,
            bases=np.argwhere(grid.to_maps(self.mission.homeward[world_index]) == 0),
        )

    @override
    def _describe_vehicle(self, world_index: int, agent: int, step: int) -> Vehicle:
        altitude, charge, lost, _ = self.mission.aircraft[world_index, agent].tolist()
        return dataclasses.replace(
            super()._describe_vehicle(world_index, agent, step),
            altitude=altitude,
            charge=charge / self.mission.battery,
            lost=lost > 0,
        )

    @functools.cached_property
    @override
    def _reset_kernel(self) -> Callable[..., None]:
        handles = (Handle(self.level_generator), Handle(self._make_batch()))
        examples = (*handles, self._default_start_handle, self.all_rows)
        reset = compose_reset(SHIFTED_PIECES.get(str(self.settings.levels), LevelPieces()))
        return functools.partial(specialize_kernel(reset, *examples), *handles)


class SoloMission[S: MissionSettings = MissionSettings](MissionFlight[S], SoloFlight[S]):
    """A mission for one UAV."""

    view_size = _standard_view_size = view.SOLO_SIZE


class TeamMission[S: MissionSettings = MissionSettings](MissionFlight[S], TeamFlight[S]):
    """A mission for a team, whose messages also carry the sender's altitude."""

    view_size = _standard_view_size = view.TEAM_SIZE
    lost_message_values = TeamFlight.lost_message_values | {"altitudes": -1}
