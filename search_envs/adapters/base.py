"""What all adapters share: seeding, reset options, rendering, and snapshots of one world."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from search_envs.adapters.wrappers import Driver
from search_envs.config.checks import (
    allow_none,
    make_choice_validator,
    raise_invalid_value,
    require_known_names,
    validate_bool,
    validate_seed,
    whole,
)
from search_envs.core.driver import BatchDriver
from search_envs.core.factory import make_task
from search_envs.core.operations import reseed_worlds
from search_envs.core.pickling import ArrayPickleMixin
from search_envs.core.registry import get_registration
from search_envs.core.seeds import generate_seed
from search_envs.core.snapshots import Snapshot, restore_snapshot, take_snapshot
from search_envs.core.variants import Simulation
from search_envs.utils.arrays import Array, Indices, Observation

RENDER_MODES = ["human", "rgb_array", "ansi"]
RENDER_FPS = 8
RENDER_METADATA = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}
SCALAR_INTEGER_TYPES = (int, np.int64)
"""Actions of these exact types are validated without making an array."""

_FACTORY_NAMES = {
    "gymnasium": "gym.make, gym.make_vec or search_envs.make_sb3",
    "parallel": "pettingzoo.make, search_envs.make_team_vec or search_envs.make_sb3",
    "aec": 'pettingzoo.make("aec", …) or search_envs.make_sb3',
}


class Adapter(ArrayPickleMixin):
    """The base of the classes that present a task through a library's interface.

    Attributes:
        task: The worlds, beneath any wrappers.
        driver: Resets and steps them, through any wrappers.
        render_mode: One of `RENDER_MODES`, or None.
        render_agent: The agent whose belief `render` shows, if each agent has its own.
        render_targets: If False, `render` shows only what `render_agent` can know.
    """

    task: Simulation
    driver: Driver
    render_mode: str | None
    render_agent = 0
    render_targets = True

    _is_seeded = False
    _has_started = False

    def _attach_driver(self, driver: Driver, render_mode: str | None, render_targets: bool) -> None:
        validate_mode = allow_none(make_choice_validator(*RENDER_MODES))
        self.render_mode = validate_mode("render_mode", render_mode)
        self.render_targets = validate_bool("render_targets", render_targets)
        self.driver, self.task = driver, driver.task
        self._has_infos = driver.has_masks or bool(self.task.step_infos())

    def _reset_worlds(
        self,
        rows: Indices,
        seed: Any,
        options: Mapping[str, Any] | None,
        seeded_rows: Indices | None = None,
    ) -> Observation:
        """Seed `seeded_rows` (by default `rows`) and reset `rows`. An error changes nothing."""
        if options is not None:
            self._validate_options(options)
        with self._roll_back_on_error(rows) if options else nullcontext():
            self._seed_worlds(seed, rows if seeded_rows is None else seeded_rows)
            observations = self.driver.reset(rows, None, options)
        self._has_started = True
        return observations

    def _seed_worlds(self, seed: Any, rows: Indices) -> None:
        """A missing seed is generated only on first use, so that copies of an unused env differ."""
        if not self._is_seeded and (seed is None or len(rows) < self.task.num_worlds):
            self.driver.seed(self._generate_initial_seed(), self.task.all_rows)
        if seed is not None:
            self.driver.seed(seed, rows)
        self._is_seeded = True

    def _generate_initial_seed(self) -> int:
        return generate_seed()

    def _validate_options(self, options: Any) -> None:
        if not isinstance(options, Mapping):
            raise_invalid_value("options", "a dict", options)
        require_known_names(options, self.task.reset_options, "reset option", self.task.env_id)

    @contextmanager
    def _roll_back_on_error(self, rows: Indices) -> Iterator[None]:
        saved, was_seeded = take_snapshot(self.task, rows), self._is_seeded
        try:
            yield
        except ValueError:
            restore_snapshot(self.task, saved, rows)
            self._is_seeded = was_seeded
            raise

    def _make_reset_error(self) -> ResetNeeded:
        cause = "The episode has ended" if self._has_started else "No episode has begun"
        return ResetNeeded(f"{cause}: call reset() first.")

    def _require_started(self) -> None:
        if not self._has_started:
            raise self._make_reset_error()

    def _render_world(self, world_index: int = 0, mode: str | None = None) -> Any:
        """Return text, an RGB frame, or None after updating the window. Imports are deferred."""
        mode = mode or self.render_mode
        if mode is None:
            raise ValueError(f"render() needs an env made with a render_mode: {RENDER_MODES}")
        self._require_started()
        agent = whole(0, self.task.settings.n_agents - 1)("render_agent", self.render_agent)
        make_scene = self.task.scene if self.render_targets else self.task.make_agent_scene
        scene = make_scene(world_index, agent)
        if mode == "ansi":
            from search_envs.render.text import describe

            return describe(scene)
        from search_envs.render.frame import draw

        if mode == "rgb_array":
            return draw(scene)
        self._window.show(draw(scene))
        return None

    @functools.cached_property
    def _window(self) -> Any:
        """Opened on first use. As a cached property, it is omitted from copies and pickles."""
        from search_envs.render.window import Window

        return Window(RENDER_FPS)

    def _close_window(self) -> None:
        if "_window" in vars(self):
            self.__dict__.pop("_window").close()


class SingleWorldAdapter(Adapter):
    """An adapter of one world. For speed, subclasses step `task` directly.

    Args:
        env_id: A registered id.
        render_mode: One of `RENDER_MODES`, or None.
        render_targets: If False, frames show only what the agent can know.
        settings: Values of the id's settings, by name.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(
        self,
        env_id: str,
        render_mode: str | None,
        render_targets: bool,
        settings: Mapping[str, Any],
    ) -> None:
        task = make_task(env_id, 1, settings)
        self._attach_driver(BatchDriver(task), render_mode, render_targets)
        # An integer action below this is valid. It is 0 for a `MultiDiscrete` space.
        self._scalar_action_limit = 0 if task.action_limits.ndim else int(task.action_limits)
        self._episode_length = 0

    def state(self) -> Array:
        """Return the true state, for critics and oracles, float32 (size,)."""
        self._require_started()
        return np.asarray(self.task.state(self.task.all_rows)[0])

    def snapshot(self) -> Snapshot:
        """Return a copy of the world, which determines its future random numbers too."""
        self._require_started()
        saved = take_snapshot(self.task, self.task.all_rows)
        saved.progress["steps"] = np.array([self._episode_length])
        return saved

    def restore(self, saved: Snapshot) -> None:
        """Return to a snapshot.

        Args:
            saved: A snapshot of one world, from any env of this id and these settings.

        Raises:
            ValueError: If it is of another id, other settings or several worlds.
        """
        restore_snapshot(self.task, saved, self.task.all_rows)
        self._has_started = self._is_seeded = True
        self._episode_length = saved.progress["steps"].item()
        self._resume_episode(saved)

    def _resume_episode(self, saved: Snapshot) -> None:
        """Rebuild the interface's own episode state after `saved` was restored."""

    def reseed(self, seed: int) -> None:
        """Keep the current state, and draw the rest of this and later episodes from `seed`."""
        self._require_started()
        reseed_worlds(self.task, validate_seed("seed", seed))

    def render(self) -> Any:
        """Return a uint8 frame (height, width, 3), text or None, according to `render_mode`."""
        return self._render_world()

    def close(self) -> None:
        """Close the window, if there is one."""
        self._close_window()


def require_api(env_id: str, *apis: str) -> None:
    """Raise `ValueError`, naming the right factory, unless `env_id` has one of the `apis`."""
    if (api := get_registration(env_id).api) not in apis:
        raise ValueError(f"{env_id} is made with {_FACTORY_NAMES[api]}")
