"""What the adapters of many worlds share: variants, wrappers, a time limit and snapshots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from search_envs.adapters.base import Adapter
from search_envs.adapters.wrappers import WrappedDriver, Wrapper, wrap_driver
from search_envs.config.checks import (
    allow_none,
    is_sequence,
    make_sequence_validator,
    raise_invalid_value,
    validate_seed,
    whole,
)
from search_envs.config.settings import Settings
from search_envs.core.driver import BatchDriver
from search_envs.core.factory import make_task
from search_envs.core.operations import reseed_worlds, set_thread_count
from search_envs.core.registry import get_registration
from search_envs.core.resolver import resolve_variants
from search_envs.core.snapshots import Snapshot, restore_snapshot, take_snapshot
from search_envs.core.variants import Simulation, VariantBatch
from search_envs.utils.arrays import Array, Indices, Observation


class BatchAdapter(Adapter):
    """An adapter of many worlds.

    A `rows` parameter selects worlds, never agents: by index, list, slice or mask, and by default
    all. Methods that read the worlds raise `ResetNeeded` before the first reset.

    Args:
        env_id: A registered id.
        num_worlds: The batch size.
        next_step_autoreset: Whether a step resets the worlds that had ended, beneath the wrappers.
        render_mode: One of `RENDER_MODES`, or None.
        render_targets: If False, frames show only what the agent can know.
        threads: The number of threads per step; by default, as many as make it faster.
        max_episode_steps: If set, episodes are truncated after this many steps.
        variants: World i has the dict `variants[i % len(variants)]` as a layer over `settings`.
        wrappers: Gymnasium vector wrappers, innermost first.
        settings: Values of the id's settings, by name.

    Attributes:
        wrappers: The wrapper instances, innermost first.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(
        self,
        env_id: str,
        num_worlds: int,
        next_step_autoreset: bool = False,
        /,
        *,
        render_mode: str | None = None,
        render_targets: bool = True,
        threads: int | None = None,
        max_episode_steps: int | None = None,
        variants: Sequence[Mapping[str, Any]] | None = None,
        wrappers: Sequence[Wrapper] = (),
        **settings: Any,
    ) -> None:
        self._threads = allow_none(whole(1, 1024))("threads", threads)
        time_limit = allow_none(whole(1, 2**62))("max_episode_steps", max_episode_steps)
        # Unpickling the registration teaches a worker process a user's id.
        self._registration, self._common_settings = get_registration(env_id), settings
        task: Simulation
        if variants is None:
            task = make_task(env_id, num_worlds, settings)
        else:
            resolved = resolve_variants(env_id, settings, variants)
            task = VariantBatch(self._registration, resolved, num_worlds)
        set_thread_count(task, self._threads)
        self._inner_driver = BatchDriver(task, time_limit)
        driver = wrap_driver(self._inner_driver, wrappers, next_step_autoreset)
        self._attach_driver(driver, render_mode, render_targets)
        self.wrappers = driver.wrappers

    def set_variants(self, variants: Sequence[Mapping[str, Any]]) -> None:
        """Change the worlds' settings, from each world's next episode on.

        Args:
            variants: World i gets the dict `variants[i % len(variants)]` as a layer over the
                settings that the env was made with.

        Raises:
            ValueError: If a variant is invalid or has other spaces. The env is then unchanged.
        """
        resolved = resolve_variants(self.task.env_id, self._common_settings, variants)
        self._validate_variants(resolved)
        self._inner_driver.set_variants(resolved)
        self.task = self.driver.task
        set_thread_count(self.task, self._threads)

    def _validate_variants(self, variants: Sequence[Settings]) -> None:
        """Raise `ValueError` if the interface cannot change to `variants`."""

    def observe(self) -> Observation:
        """Return the current observations of all worlds, for example after `restore`."""
        self._require_started()
        return self.driver.observe()

    def action_masks(self) -> Array:
        """Return the action masks, bool (worlds, [agents], choices)."""
        self._require_started()
        return self.driver.action_masks(self.task.all_rows)

    def state(self) -> Array:
        """Return the true states, float32 (worlds, size)."""
        self._require_started()
        return self.task.state(self.task.all_rows)

    def snapshot(self, rows: Any = None) -> Snapshot:
        """Return a copy of the worlds `rows`. It excludes the state of wrappers."""
        self._require_started()
        indices = self._parse_rows(rows)
        saved = take_snapshot(self.task, indices)
        saved.progress = self._get_progress(indices)
        return saved

    def restore(self, saved: Snapshot, rows: Any = None) -> None:
        """Restore saved worlds. To the wrappers, they begin new episodes.

        Args:
            saved: A snapshot of as many worlds as `rows` selects, or of one, which is repeated.
            rows: Distinct worlds.

        Raises:
            ValueError: If `rows` is invalid, or the snapshot's id, size or settings do not fit.
        """
        indices = self._parse_rows(rows)
        if len(np.unique(indices)) < len(indices):
            raise_invalid_value("rows", "different from one another", rows)
        if len(indices) < self.task.num_worlds:
            self._require_started()
        restore_snapshot(self.task, saved, indices)
        self._set_progress(saved.progress, indices)
        self._sync_changed_worlds(indices)

    def _sync_changed_worlds(self, rows: Indices) -> None:
        """Update the adapter and its wrappers after the worlds `rows` changed beneath them."""
        if isinstance(self.driver, WrappedDriver):
            self.driver.restart_wrappers(rows)
        self._has_started = self._is_seeded = True

    def reseed(self, seed: Any, rows: Any = None) -> None:
        """Keep the current state of some worlds, and draw their futures from new seeds.

        Args:
            seed: One integer for the batch, or a list with one per selected world.
            rows: The worlds.

        Raises:
            ValueError: If `seed` or `rows` is invalid.
        """
        self._require_started()
        indices = self._parse_rows(rows)
        validate_seeds = make_sequence_validator(validate_seed, len(indices), len(indices))
        validate = validate_seeds if is_sequence(seed) else validate_seed
        reseed_worlds(self.task, validate("seed", seed), indices)

    def _get_progress(self, rows: Indices) -> dict[str, Array]:
        """Return the interface's counters of the episodes `rows`, for a snapshot."""
        return {"steps": self._inner_driver.get_episode_lengths(rows)}

    def _set_progress(self, progress: dict[str, Array], rows: Indices) -> None:
        self._inner_driver.set_episode_lengths(rows, progress["steps"])

    def _parse_rows(self, rows: Any) -> Indices:
        if rows is None:
            return self.task.all_rows
        try:
            indices = np.atleast_1d(self.task.all_rows[list(rows) if type(rows) is tuple else rows])
        except IndexError:
            indices = self.task.all_rows[:0]
        if indices.ndim != 1 or not len(indices):
            expected = f"some of the {self.task.num_worlds} worlds, by index or mask"
            raise_invalid_value("rows", expected, rows)
        return indices
