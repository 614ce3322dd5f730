"""The conformance checks: first those of one world, then those of a batch.

Each takes the `EnvFactory` under test, and raises `CheckFailure` if its rule is violated.
"""

import copy
import io
import json
import pickle
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from search_envs.checker.scripted_env import (
    MAX_CHECKED_STEPS,
    EnvFactory,
    ScriptedEnv,
    is_equal,
    make_scripted_actions,
    require,
)
from search_envs.core.factory import make_task
from search_envs.core.operations import seed_worlds, set_actions
from search_envs.core.registry import get_registration
from search_envs.core.snapshots import copy_state
from search_envs.core.task import Task
from search_envs.utils.arrays import Indices, index_batch, list_arrays

_SEEDS = [11, 12, 13]
_INDEPENDENCE_HINT = "Read and write only the given rows, and let no world depend on another."
_RANDOMNESS_HINT = (
    "Draw every random number from the world's own stream, as NumpyTask.uniform does."
)


def check_spaces(factory: EnvFactory) -> None:
    """Observations, states and masks match their spaces, and rewards are finite."""
    scripted = factory.make_env()
    task = scripted.task
    for seed in range(3):
        for step, result in enumerate(scripted.run_episode(seed)):
            for observation in scripted.list_observations(result):
                _require_in_space(f"observation {step}", observation, task.observation_space)
            reward = result[1] if step else 0
            rewards = list(reward.values()) if isinstance(reward, dict) else reward
            require(np.isfinite(rewards).all(), f"the reward of step {step} is {reward}.")
        _require_in_space("the state", scripted.env.state(), task.state_space)
    if task.has_masks:
        scripted.reset(0)
        masks = task.action_masks(task.all_rows)
        shape = (*task.rewards.shape, int(task.action_limits.sum()))
        is_valid = masks.shape == shape and masks.dtype == np.bool_
        require(is_valid, f"action_masks gave {masks.dtype} {masks.shape}, not bool {shape}.")


def _require_in_space(name: str, value: Any, space: spaces.Space[Any]) -> None:
    if isinstance(space, spaces.Dict):
        has_same_keys = isinstance(value, dict) and value.keys() == space.keys()
        require(has_same_keys, f"{name} must be a dict of {', '.join(space)}.")
        for key, subspace in space.items():
            _require_in_space(f"{key!r} in {name}", value[key], subspace)
    elif value not in space:
        array = np.asarray(value)
        actual = f"{array.dtype} {array.shape} from {array.min()} to {array.max()}"
        require(False, f"{name} is outside its space: it is {actual}, and the space is {space}.")


def check_termination(factory: EnvFactory) -> None:
    """An episode ends within `max_steps`, with one number per metric under an unreserved name."""
    scripted = factory.make_env()
    scripted.run_episode(0)
    task = scripted.task
    require(
        scripted.has_ended or task.max_steps > MAX_CHECKED_STEPS,
        f"the episode is still running after max_steps, which is {task.max_steps}.",
    )
    for name, values in task.metrics(task.all_rows).items():
        require(np.shape(values) == (1,), f"the metric {name!r} must have one number per world.")
        require(
            name not in ("return", "length"),
            f"the metric {name!r} has a name that evaluation reserves. Rename it.",
        )


def check_determinism(factory: EnvFactory) -> None:
    """A seed determines the episode, even while another env is stepped in between."""
    expected = factory.make_env().run_episode(5)
    scripted, other = factory.make_env(), factory.make_env()
    results, _ = [scripted.reset(5)], other.reset(6)
    while len(results) < len(expected) and not scripted.has_ended:
        other.reset() if other.has_ended else other.step()
        results.append(scripted.step())
    message = f"one seed gave two different episodes. {_RANDOMNESS_HINT}"
    require(is_equal(results, expected), message)


def check_episode_variety(factory: EnvFactory) -> None:
    """Successive episodes differ, and so do those of different seeds."""
    scripted = factory.make_env()

    def record_episode(seed: int | None) -> list[Any]:
        return [scripted.run_episode(seed), scripted.env.state()]

    first = record_episode(0)
    for seeds, label in [([None] * 8, "successive episodes"), (range(1, 9), "different seeds")]:
        differs = any(not is_equal(record_episode(seed), first) for seed in seeds)
        require(differs, f"{label} are all alike. {_RANDOMNESS_HINT}")


def check_reset_clears_state(factory: EnvFactory) -> None:
    """No state survives a seeded reset."""
    used = factory.make_env()
    used.run_partial_episode(1)
    require(
        is_equal(used.run_episode(2), factory.make_env().run_episode(2)),
        "a used env and a new one give different episodes from one seed. A reset must set "
        "every array that an episode changes.",
    )


def check_outputs_are_copies(factory: EnvFactory) -> None:
    """Outputs share no memory with the env or with each other."""
    envs = [factory.make_env() for _ in range(2)]
    outputs, copies = [], []
    for step in range(20):
        result, edited = (
            env.reset(step) if env.has_ended or not step else env.step() for env in envs
        )
        outputs.append(result)
        copies.append(copy.deepcopy(result))
        require(is_equal(outputs, copies), "a later step changed an earlier output. Return copies.")
        require(is_equal(result, edited), "editing an output changed the env. Return copies.")
        for array in list_arrays(edited):
            array[...] = 0


def check_copies(factory: EnvFactory) -> None:
    """A deep copy and a pickle continue the episode identically."""
    for clone in (copy.deepcopy, _copy_by_pickling):
        scripted = factory.make_env()
        scripted.run_partial_episode(3)
        require(
            is_equal(_record_future(clone(scripted)), _record_future(scripted)),
            "a copy continues differently from its original. Keep all state in attributes of "
            "the task, and no view of one array in another attribute.",
        )


def _copy_by_pickling(scripted: ScriptedEnv) -> Any:
    """Return a pickled and loaded copy that shares the classes of `scripted`.

    Loading a class that cloudpickle stored by value would overwrite the original's attributes with
    copies, after which a dataclass cannot be subclassed and methods see stale globals.
    """
    cloudpickle.dumps(scripted)  # Worker processes need the classes to be picklable too.
    classes: dict[int, type] = {}

    def get_persistent_id(value: Any) -> int | None:
        if not isinstance(value, type):
            return None
        classes[id(value)] = value
        return id(value)

    stream = io.BytesIO()
    pickler = cloudpickle.Pickler(stream)
    pickler.persistent_id = get_persistent_id
    pickler.dump(scripted)
    unpickler: Any = pickle.Unpickler(io.BytesIO(stream.getvalue()))
    unpickler.persistent_load = classes.__getitem__
    return unpickler.load()


def _record_future(scripted: ScriptedEnv) -> list[Any]:
    """Return the results of the rest of this episode and of the next one."""
    return [scripted.continue_episode(), scripted.run_episode()]


def check_snapshots(factory: EnvFactory) -> None:
    """A snapshot continues identically, in another env or its own, however often it is used."""
    scripted, other = factory.make_env(), factory.make_env()
    scripted.run_partial_episode(3)
    saved, step_count = scripted.env.snapshot(), scripted.step_count
    expected = _record_future(scripted)
    other.reset(4)
    for target in (other, scripted, other):
        target.env.restore(saved)
        target.step_count, target.has_ended = step_count, False
        require(
            is_equal(_record_future(target), expected),
            "a restored snapshot continues differently. world_arrays must give all that an "
            "episode changes: by default, the array attributes with one entry per world.",
        )


def check_reseeding(factory: EnvFactory) -> None:
    """`reseed` keeps the current state, and its seed determines the rest of the episode."""
    envs = [factory.make_env() for _ in range(2)]
    if type(envs[0].task).rekey is Task.rekey:
        return
    for scripted in envs:
        scripted.run_partial_episode(3)
        before = [scripted.env.state(), scripted.task.observe(scripted.task.all_rows)]
        scripted.env.reseed(7)
        after = [scripted.env.state(), scripted.task.observe(scripted.task.all_rows)]
        require(is_equal(after, before), "reseed changed the state or the observation.")
    futures = [scripted.continue_episode() for scripted in envs]
    require(is_equal(*futures), "one new seed gave two different futures.")


def check_rendering(factory: EnvFactory) -> None:
    """Frames are not blank, and rendering does not change the episode."""
    rendered = factory.make_env(render_mode="rgb_array")
    results = [rendered.reset(0)]
    for last_step in (1, MAX_CHECKED_STEPS):
        require(rendered.env.render().std() > 10, "the frame is blank.")
        results += rendered.continue_episode(last_step)
    require(is_equal(results, factory.make_env().run_episode(0)), "scene changed the episode.")


def check_settings_round_trip(factory: EnvFactory) -> None:
    """Settings that were stored as JSON give the same episodes."""
    scripted = factory.make_env()
    stored = json.loads(json.dumps(scripted.task.settings.to_json(), allow_nan=False))
    require(
        is_equal(ScriptedEnv(factory.env_id, **stored).run_episode(0), scripted.run_episode(0)),
        "the settings give another episode once stored as JSON. Each validator must accept its "
        "own result, with lists for tuples and arrays.",
    )


def check_gymnasium_api(factory: EnvFactory) -> None:
    """Gymnasium's own checker accepts a single-agent env."""
    scripted = factory.make_env()
    if scripted.api == "gymnasium":
        check_env(scripted.env, skip_render_check=True)


def check_world_independence(factory: EnvFactory) -> None:
    """Each world of a batch equals a task of one world, while others are done or being reset."""
    batch, singles = _start_task(factory, _SEEDS), [_start_task(factory, [s]) for s in _SEEDS]
    for step in range(_count_steps(batch)):
        actions, rewards, done = make_scripted_actions(batch, step), batch.rewards, batch.done
        set_actions(batch, actions)
        observations = batch.step()
        require(
            rewards is batch.rewards and done is batch.done,
            "step replaced rewards or done. Write into them, as in self.done[:] = ….",
        )
        for index, single in enumerate(singles):
            set_actions(single, actions[[index]])
            rows = batch.all_rows[[index]]
            require(
                is_equal(index_batch(observations, rows), single.step())
                and is_equal(_list_outputs(batch, rows), _list_outputs(single, single.all_rows)),
                f"at step {step + 1}, world {index} of a batch differs from a single world. "
                + _INDEPENDENCE_HINT,
            )
            if step == 2 * index or (batch.done[index] and step % 3 == 0):
                require(
                    is_equal(batch.reset(rows), single.reset(single.all_rows)),
                    f"world {index} resets differently from a single world. {_INDEPENDENCE_HINT}",
                )


def _start_task(factory: EnvFactory, seeds: list[int]) -> Task:
    """Return a task with one world per seed, already reset."""
    task = make_task(factory.env_id, len(seeds), factory.settings)
    seed_worlds(task, seeds)
    task.reset(task.all_rows)
    return task


def _count_steps(task: Task) -> int:
    """Return a number of steps that spans two episodes."""
    return min(2 * task.max_steps + 8, MAX_CHECKED_STEPS)


def _list_outputs(task: Task, rows: Indices) -> list[Any]:
    masks = task.action_masks(rows) if task.has_masks else None
    return [task.rewards[rows], task.done[rows], task.state(rows), task.metrics(rows), masks]


def check_ended_worlds(factory: EnvFactory) -> None:
    """A step leaves a world that is done unchanged, with reward 0."""
    task = _start_task(factory, _SEEDS[:2])
    for step in range(min(task.max_steps, MAX_CHECKED_STEPS) + 2):
        ended = np.flatnonzero(task.done)
        before = copy_state(task, ended)
        set_actions(task, make_scripted_actions(task, step))
        task.step()
        require(not task.rewards[ended].any(), "a world that is done must get reward 0.")
        after = copy_state(task, ended)
        # Objects in an array may compare by identity, which their copies never share.
        names = [name for name, array in after.items() if not array.dtype.hasobject]
        is_unchanged = all(np.array_equal(after[name], before[name]) for name in names)
        require(is_unchanged, "step must leave a world that is done unchanged.")


def check_autoreset_modes(factory: EnvFactory) -> None:
    """In each autoreset mode, the native vector env equals a `SyncVectorEnv`."""
    env_id, count = factory.env_id, len(_SEEDS)
    if get_registration(env_id).api != "gymnasium":
        return
    for mode in AutoresetMode:
        options: dict[str, Any] = {"autoreset_mode": mode}
        native: Any = gymnasium.make_vec(env_id, count, None, **options, **factory.settings)
        sync: Any = gymnasium.make_vec(env_id, count, "sync", options, **factory.settings)
        message = (
            f"in {mode.value} mode, the batch differs from a SyncVectorEnv. {_INDEPENDENCE_HINT}"
        )
        require(is_equal(native.reset(seed=_SEEDS), sync.reset(seed=_SEEDS)), message)
        for step in range(_count_steps(native.task)):
            actions = make_scripted_actions(native.task, step)
            result = native.step(actions)
            require(is_equal(result, sync.step(actions)), message)
            if mode is AutoresetMode.DISABLED and result[2].any():
                resets = [env.reset(options={"reset_mask": result[2]}) for env in (native, sync)]
                require(is_equal(*resets), message)


CHECKS = (
    check_spaces,
    check_termination,
    check_determinism,
    check_episode_variety,
    check_reset_clears_state,
    check_outputs_are_copies,
    check_copies,
    check_snapshots,
    check_reseeding,
    check_rendering,
    check_settings_round_trip,
    check_gymnasium_api,
    check_world_independence,
    check_ended_worlds,
    check_autoreset_modes,
)
