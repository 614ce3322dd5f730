"""Converting a task's per-world arrays to the info formats of Gymnasium, SB3 and PettingZoo."""

from typing import Any

import numpy as np

from search_envs.utils.arrays import Array, Indices

type Infos = dict[str, Any]


def get_running_infos(driver: Any, rows: Indices) -> dict[str, Array]:
    """Return what every step and reset reports.

    Args:
        driver: A `BatchDriver` or `WrappedDriver`.
        rows: World indices, shape (n,).

    Returns:
        Copies of the task's `step_infos` and, if there are masks, an int8 "action_mask". Each has
        shape (n, ...).
    """
    infos = {name: array.take(rows, axis=0) for name, array in driver.task.step_infos().items()}
    if driver.has_masks:
        infos["action_mask"] = driver.action_masks(rows).astype(np.int8)
    return infos


def scatter_infos(values: dict[str, Array], rows: Indices, num_worlds: int) -> Infos:
    """Convert arrays of some worlds to Gymnasium's vector infos.

    Args:
        values: Arrays of shape (n, ...), which the result may keep without copying.
        rows: Their world indices in ascending order, shape (n,).
        num_worlds: The batch size.

    Returns:
        For each name, an array (num_worlds, ...) that is zero outside `rows`, and under "_name" a
        bool mask (num_worlds,) of `rows`.
    """
    infos, mask = {}, np.zeros(num_worlds, np.bool_)
    mask[... if len(rows) == num_worlds else rows] = True
    for name, array in values.items():
        infos[name], infos[f"_{name}"] = array, mask.copy()
        if len(rows) < num_worlds:
            infos[name] = np.zeros((num_worlds, *array.shape[1:]), array.dtype)
            infos[name][rows] = array
    return infos


def scatter_metrics(task: Any, ended: Indices) -> Infos:
    """Return the metrics of the worlds `ended` of `task`, to merge into its running vector infos.

    `episode_info_names` are omitted, because the running infos have them for every world.
    """
    metrics = task.metrics(ended).items()
    values = {name: array for name, array in metrics if name not in task.episode_info_names}
    return scatter_infos(values, ended, task.num_worlds)


def unbatch_infos(
    values: dict[str, Array], num_worlds: int, team_size: int | None = None
) -> list[Infos]:
    """Convert arrays to one dict per world or per agent.

    Args:
        values: Arrays of shape (num_worlds, ...).
        num_worlds: The number of worlds.
        team_size: If set, the second axis of an array is the agent axis, and one-dimensional
            arrays apply to every agent.

    Returns:
        `num_worlds * (team_size or 1)` dicts, in which scalars are Python numbers.
    """
    infos: list[Infos] = [{} for _ in range(num_worlds * (team_size or 1))]
    for name, array in values.items():
        _assign_column(infos, name, expand_to_agents(array, team_size))
    return infos


class InfoUnbatcher:
    """A faster `unbatch_infos` for a task's step infos, whose scalars rarely change.

    It updates only the changed scalars in its own dicts, and returns copies of those dicts.

    Args:
        num_worlds: The number of worlds.
        team_size: As for `unbatch_infos`.
    """

    def __init__(self, num_worlds: int, team_size: int | None) -> None:
        self._team_size = team_size
        self._infos = unbatch_infos({}, num_worlds, team_size)
        self._columns: dict[str, Array] = {}

    def unbatch(self, values: dict[str, Array]) -> list[Infos]:
        """Return the result of `unbatch_infos` for copies of the arrays `values`."""
        infos, columns = self._infos, self._columns
        if values.keys() != columns.keys():
            columns.clear()
            for info in infos:
                info.clear()
        for name, array in values.items():
            column, previous = expand_to_agents(array.copy(), self._team_size), columns.get(name)
            columns[name] = column
            if previous is None or column.ndim > 1 or column.dtype.hasobject:
                _assign_column(infos, name, column)
            elif len(changed := (column != previous).nonzero()[0]):
                for index, value in zip(changed.tolist(), column[changed].tolist(), strict=True):
                    infos[index][name] = value
        return list(map(dict.copy, infos))


def expand_to_agents(array: Array, team_size: int | None) -> Array:
    """Give an info array one entry per agent.

    Args:
        array: Shape (worlds, agents, ...), or (worlds,) for a value that applies to every agent.
        team_size: The number of agents, or None to return `array` as it is.

    Returns:
        An array of shape (worlds * agents, ...), which may be a view.
    """
    if not team_size:
        return array
    return array.reshape(-1, *array.shape[2:]) if array.ndim > 1 else array.repeat(team_size)


def _assign_column(infos: list[Infos], name: str, column: Array) -> None:
    for info, value in zip(infos, column if column.ndim > 1 else column.tolist(), strict=True):
        info[name] = value
