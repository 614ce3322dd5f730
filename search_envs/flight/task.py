"""The flying tasks: one UAV, a team with a belief per agent, and a team under one controller.

For one UAV, `observation="full"` is a dict with these keys:

- `view`: the `"view"` observation.
- `counts` (2, rows, columns): the belief's a and b.
- `pose` (3,): row, column and heading.
- `readings` (footprint cells,): 1 for positive, 0 for negative and −1 for none. They are ordered by
  distance, then back to front, then left to right; `Sensor.taps(heading)` gives their cells.
- `finds` (1,): the targets found in this step.
- `time_left` (1,): the remaining fraction of the horizon.

For a central controller, `pose`, `readings` and `finds` have a row per vehicle. For an agent of a
team, `readings` and `finds` have a row per agent, with −1 and 0 if its message was lost, and there
are three more keys:

- `team_poses` (agents, 3): the last received poses.
- `team_ages` (agents,): the steps since each was received.
- `index` (1,): the agent's own index.

`state()` is a flat array of the target count of each cell in row-major order, each vehicle's pose
divided by (rows, columns, 4), and the remaining fraction of the horizon.
"""

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
from gymnasium import spaces

from search_envs.compiled.compiling import specialize_kernel
from search_envs.compiled.handles import Handle
from search_envs.compiled.threads import run_in_threads
from search_envs.config.sensor import Sensor
from search_envs.core.belief_task import BeliefTask
from search_envs.flight.kernels import Batch, compose_step, reset_worlds, select_constants
from search_envs.flight.settings import FlightSettings
from search_envs.render.scene import Scene, Vehicle, make_empty_cells
from search_envs.utils.arrays import Array, Indices, Observation
from search_envs.world import image, raw, view
from search_envs.world.actions import Action
from search_envs.world.priors import Reports
from search_envs.world.reachability import find_reachable_cells
from search_envs.world.reset import make_start_config
from search_envs.world.rules import Rules
from search_envs.world.sensors import NO_READING, SEEN, count_max_taps
from search_envs.world.state import (
    LOST_MESSAGE_VALUES,
    Radio,
    World,
    estimate_world_bytes,
    make_world,
)


class ObservationEncoder(NamedTuple):
    """One type of array observation.

    Attributes:
        write: The piece for `Rules.observation`.
        shape: The shape of one vehicle's observation.
        low: The minimum of its values.
        high: The maximum of its values.
        dtype: Their type.
    """

    write: Callable[..., None]
    shape: tuple[int, ...]
    low: float
    high: float
    dtype: type[Any] = np.float32

    def make_space(self, vehicle_count: int) -> spaces.Box:
        """Return the space of `vehicle_count` observations, concatenated along the first axis."""
        shape = (vehicle_count * self.shape[0], *self.shape[1:])
        return spaces.Box(self.low, self.high, shape, self.dtype)


class Flight[S: FlightSettings = FlightSettings](BeliefTask[S]):
    """The base of the flying tasks. To change a world, subclass its task and replace a rule.

    Args:
        env_id: The registered id.
        settings: The resolved settings.
        num_worlds: The batch size.

    Attributes:
        rules: The pieces of the step.
        action_enum: The actions of one vehicle.
        view_size: The length of one vehicle's view.
        standard_sensor: The sensor whose footprint size is compiled into the step.
    """

    rules: ClassVar[Rules] = Rules()
    action_enum: ClassVar[type[IntEnum]] = Action
    view_size: ClassVar[int] = view.TEAM_SIZE
    _standard_view_size: ClassVar[int] = view_size  # without a subclass's appended values
    standard_sensor: ClassVar[Sensor] = Sensor()
    _constant_axis_names: ClassVar[frozenset[str]] = frozenset({"area", "flag"})

    def __init__(self, env_id: str, settings: S, num_worlds: int) -> None:
        super().__init__(env_id, settings, num_worlds)
        self.world = self._make_world()._replace(extras=self.make_extras())
        grid, scattered = self.world.grid, settings.launch == "scattered"
        self._start = make_start_config(settings, grid, find_reachable_cells(settings), scattered)
        open_cells = grid.to_cells(np.argwhere(settings.open_cells))
        self._reports = Reports(
            settings.report_chance, settings.false_reports, settings.report_loss, open_cells
        )
        self._is_full = settings.observation == "full"
        space = self.make_encoder(settings).make_space(settings.vehicles_per_agent)
        full_spaces = self._declare_spaces() | {"view": space}
        self.observation_space = spaces.Dict(full_spaces) if self._is_full else space
        agent_axis = (self.team_size,) if self.team_size else ()
        self._observation_shape = (-1, *agent_axis, *space.shape)

    def _make_world(self, belief_period: int = 1) -> World:
        """Allocate the batch. A family overrides this to set `World.family`."""
        settings = self.settings
        radio = Radio(settings.message_loss, settings.radio_range)
        world = make_world(
            settings, self.num_worlds, settings.horizon, settings.belief_count, radio, belief_period
        )
        return world._replace(rewards_finder=settings.reward == "finder")

    def make_extras(self) -> tuple[Any, ...]:
        """Create the data for your own pieces. It can use `self.settings` and `self.num_worlds`.

        Returns:
            A tuple of numbers, arrays and such tuples, which pieces read as `world.extras`. Arrays
            whose first axis is the world go into snapshots. Clear them in your own `reset`.
        """
        return ()

    @classmethod
    def make_encoder(cls, settings: S) -> ObservationEncoder:
        """Return the encoder of `settings.observation`. For `"full"`, it is that of the view."""
        match settings.observation:
            case "map":
                channel_count = settings.vehicles_per_agent * image.CHANNEL_COUNT
                side = image.compute_image_side(settings.shape, channel_count, settings.map_radius)
                shape = (image.CHANNEL_COUNT, side, side)
                return ObservationEncoder(
                    image.write_image, shape, 0, image.MAX_PIXEL_VALUE, np.uint8
                )
            case "raw":
                size = raw.compute_raw_size(settings.n_agents, count_max_taps(settings))
                return ObservationEncoder(raw.write_raw, (size,), NO_READING, SEEN)
            case _:
                return ObservationEncoder(
                    view.write_view, (cls.view_size,), view.MIN_VALUE, view.MAX_VALUE
                )

    def get_mirror(self) -> tuple[Array, Array, list[int]]:
        """Return the task's left-right symmetry, for training with `symmetric`.

        Values that a subclass appends to the view stay unchanged. Override this method if they
        tell left from right, or if you add actions.

        Returns:
            `order`, int64 (n,), and `signs`, float32 (n,), such that `view[..., order] * signs` is
            one vehicle's mirrored view; and the mirror image of each action.
        """
        mirror = view.compute_mirror(self._standard_view_size)
        return *self._pad_mirror(*mirror), view.MIRRORED_MOVES

    def _pad_mirror(self, order: Array, signs: Array) -> tuple[Array, Array]:
        """Extend `order` and `signs` to `view_size` with the identity."""
        appended = np.arange(len(order), self.view_size)
        return np.append(order, appended), np.append(signs, np.ones_like(appended, np.float32))

    @abstractmethod
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        """Call `declare_actions`, and return the spaces of the full observation except `view`."""

    @classmethod
    @override
    def bytes_per_world(cls, settings: S) -> int:
        vehicle_count, encoder = settings.n_agents, cls.make_encoder(settings)
        size = vehicle_count * math.prod(encoder.shape) * np.dtype(encoder.dtype).itemsize
        if settings.observation == "full":
            message_bytes = vehicle_count * (count_max_taps(settings) + 5 * 8)
            size += settings.belief_count * (8 * math.prod(settings.shape) + message_bytes)
        return estimate_world_bytes(settings, settings.belief_count, settings.horizon) + size

    @property
    @override
    def max_steps(self) -> int:
        return self.settings.horizon

    @override
    def reset(self, rows: Indices, options: Mapping[str, Any] | None = None) -> Observation:
        start = self._get_start_handle(options)
        self._reset_family(rows)
        buffer = self._allocate_buffer(len(rows))

        def reset_chunk(first: int, stop: int) -> None:
            self._reset_kernel(start, rows[first:stop])
            self._step_kernel(False, rows[first:stop], buffer[first:stop], 1)

        run_in_threads(reset_chunk, len(rows), self.threads * len(rows) // self.num_worlds)
        self.done[rows] = False
        return self._build_observation(rows, buffer)

    def _reset_family(self, rows: Indices) -> None:
        """Clear the `World.family` state that the reset kernel skips. The options are valid."""

    @override
    def step(self) -> Observation:
        if self.step_output is not None and self.threads == 1 and type(self).step is Flight.step:
            # Write in place: copying the observations adds 10% to a step of eight variants. An
            # override may keep this result, or return another shape or dtype than the kernel's.
            (destination, batch, start, stride), self.step_output = self.step_output, None
            buffer = batch.reshape(-1, *self._buffer_spec[0][1:])
            self._step_kernel(True, self.all_rows, buffer[start:], stride)
            return destination
        buffer = np.empty(*self._buffer_spec)
        if self.threads == 1:
            self._step_kernel(True, self.all_rows, buffer, 1)
        else:
            step_chunk = functools.partial(self._step_chunk, buffer)
            run_in_threads(step_chunk, self.num_worlds, self.threads)
        return self._build_observation(self.all_rows, buffer)

    def _step_chunk(self, buffer: Array, first: int, stop: int) -> None:
        self._step_kernel(True, self.all_rows[first:stop], buffer[first:stop], 1)

    @override
    def observe(self, rows: Indices) -> Observation:
        buffer = self._allocate_buffer(len(rows))
        self._step_kernel(False, rows, buffer, 1)
        return self._build_observation(rows, buffer)

    def _build_observation(self, rows: Indices, buffer: Array) -> Observation:
        array = buffer.reshape(self._observation_shape)
        return self._gather_full_observation(rows) | {"view": array} if self._is_full else array

    def _repeat_per_agent(self, array: Array) -> Array:
        """Broadcast `array` (worlds or 1, ...) to a read-only view (worlds, vehicles, ...)."""
        return np.broadcast_to(array[:, np.newaxis], (*self.world.finds.shape, *array.shape[1:]))

    def _allocate_buffer(self, world_count: int) -> Array:
        shape, dtype = self._buffer_spec
        return np.empty((world_count, *shape[1:]), dtype)

    @functools.cached_property
    def _buffer_spec(self) -> tuple[tuple[int, ...], Any]:
        """The kernel's output shape (worlds, vehicles, ...) and dtype. Pixels are on one axis."""
        encoder = self.make_encoder(self.settings)
        pixels = [math.prod(encoder.shape[1:])] if encoder.shape[1:] else []
        return (self.num_worlds, self.settings.n_agents, encoder.shape[0], *pixels), encoder.dtype

    @functools.cached_property
    def effective_rules(self) -> Rules:
        """`rules`, with the piece that the setting `observation` selects."""
        if self.settings.observation in ("view", "full"):
            return self.rules
        return self.rules._replace(observation=self.make_encoder(self.settings).write)

    def _make_batch(self) -> Batch:
        actions = self.actions.reshape(self.num_worlds, -1)
        rewards = self.rewards.reshape(self.num_worlds, -1)
        return Batch(self.world, self._reports, self.streams, actions, rewards, self.done)

    @functools.cached_property
    def _reset_kernel(self) -> Callable[..., None]:
        batch = Handle(self._make_batch())  # No constants: one compilation serves all sizes.
        reset = specialize_kernel(reset_worlds, batch, self._default_start_handle, self.all_rows)
        return functools.partial(reset, batch)

    @functools.cached_property
    def _step_kernel(self) -> Callable[..., None]:
        tap_count = len(self.standard_sensor.taps(0))
        constants = select_constants(self.world, tap_count, self._constant_axis_names)
        batch = Handle(self._make_batch(), constants)
        examples = (batch, True, self.all_rows, self._allocate_buffer(0), 1)
        step = specialize_kernel(compose_step(self.effective_rules), *examples)
        return functools.partial(step, batch)


class CentralFlight[S: FlightSettings = FlightSettings](Flight[S]):
    """Several UAVs under one controller with one belief. An action has one move per vehicle."""

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        vehicle_count = self.settings.n_agents
        self.declare_actions(spaces.MultiDiscrete([len(self.action_enum)] * vehicle_count))
        return self._make_common_spaces((vehicle_count,))


class SoloFlight[S: FlightSettings = FlightSettings](Flight[S]):
    """One UAV. Its observations have no vehicle axis."""

    rules = Rules(observation=view.write_solo_view)  # It compiles faster than `write_view`.
    view_size = _standard_view_size = view.SOLO_SIZE

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        self.declare_actions(spaces.Discrete(len(self.action_enum)))
        return self._make_common_spaces(())

    @override
    def _get_observation_sources(self) -> dict[str, Array]:
        sources = super()._get_observation_sources()
        return sources | {name: sources[name][:, 0] for name in ("pose", "readings")}


class TeamFlight[S: FlightSettings = FlightSettings](Flight[S]):
    """Several UAVs, each an agent with its own belief, that exchange messages by radio.

    Attributes:
        lost_message_values: The observation keys that messages carry, and their values if lost.
    """

    lost_message_values: ClassVar[dict[str, int]] = LOST_MESSAGE_VALUES

    @override
    def _declare_spaces(self) -> dict[str, spaces.Space[Any]]:
        team_size = self.settings.n_agents
        self.declare_actions(spaces.Discrete(len(self.action_enum)), team_size=team_size)
        return self._make_common_spaces((team_size,)) | {
            "pose": self._make_pose_space(()),
            "team_poses": self._make_pose_space((team_size,)),
            "team_ages": spaces.Box(0, self.settings.horizon, (team_size,), np.int64),
            "index": spaces.Box(0, max(team_size - 1, 1), (1,), np.int64),
        }

    @override
    def _get_observation_sources(self) -> dict[str, Array]:
        """List the keys explicitly, so that a new key of the base class cannot leak to agents."""
        world, sources = self.world, super()._get_observation_sources()
        agents = np.arange(self.settings.n_agents)[:, np.newaxis]
        return {
            **{name: self._repeat_per_agent(sources[name]) for name in LOST_MESSAGE_VALUES},
            "step": self._repeat_per_agent(sources["step"]),
            "counts": world.grid.to_maps(world.counts),
            "pose": world.poses,
            "team_poses": world.heard,
            "team_ages": world.ages,
            "index": np.broadcast_to(agents, (self.num_worlds, *agents.shape)),
        }

    @override
    def get_team_infos(self) -> dict[str, Array]:
        return {"finds": self.world.finds}

    @override
    def _gather_full_observation(self, rows: Indices) -> dict[str, Array]:
        observation = super()._gather_full_observation(rows)
        is_lost = observation["team_ages"].astype(np.bool_)
        for name, value in self.lost_message_values.items():
            observation[name][is_lost] = value
        return observation

    @override
    def make_agent_scene(self, row: int, agent: int = 0) -> Scene:
        """Show teammates as their messages describe them. No message says where a find was."""
        scene = super().make_agent_scene(row, agent)
        if self.settings.n_agents == 1:
            return scene
        if self.settings.reward != "team":  # Only the team reward counts the teammates' finds.
            scene = self._describe_world(row, agent)
        poses, ages = self.world.heard[row, agent].tolist(), self.world.ages[row, agent].tolist()
        vehicles = [
            vehicle if index == agent else self._describe_teammate(vehicle, pose, age == 0)
            for index, (vehicle, pose, age) in enumerate(
                zip(scene.vehicles, poses, ages, strict=True)
            )
        ]
        links = [(sender, receiver) for sender, receiver in scene.links if receiver == agent]
        return dataclasses.replace(scene, vehicles=vehicles, links=links, finds=make_empty_cells())

    def _describe_teammate(self, vehicle: Vehicle, pose: list[int], has_readings: bool) -> Vehicle:
        """Return `vehicle` at its last received `pose`, with its readings if they just arrived."""
        row, column, heading = pose
        teammate = Vehicle((row, column), heading, is_scout=vehicle.is_scout)
        if not has_readings:
            return teammate
        return dataclasses.replace(
            teammate,
            footprint=vehicle.footprint,
            detections=vehicle.detections,
            altitude=vehicle.altitude,
        )
