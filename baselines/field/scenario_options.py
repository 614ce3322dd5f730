"""The arguments of `plan_search` or `score_routes`, from `search-plan`'s options and a scenario.

`search_envs.core.resolver` merges the two. A scenario also serves the envs, so this module decides
what each env setting means for a plan: it is applied, ignored or rejected by name.

A scenario holds the options of `plan_search`, with the prior as `prior_map` and `--flown` as
`routes`. Command-line options override it, and a new prior also replaces the old one's `spread`,
`crs` and `bounds`. The env settings are treated as follows:

- `n_agents` is applied as `drones`.
- `duration` limits `endurance`. A longer one needs `sorties`, or `recharge = false`.
- `n_targets`, `prior_strength`, `truth`, `observation` and `reward` cannot change a plan, and are
  ignored.
- `target_speed`, `stay_weight`, `current` and `drift` are rejected unless they mean no motion. Give
  a drift simulation as the prior instead.
- `recharge` and `climb_cost` are rejected unless they are `false` and 0. With `sorties`, `recharge`
  is ignored.
- Any other, such as `sensor`, `visibility`, `horizon`, `battery` or `motion_weights`, is rejected.

Scoring a flown track also ignores what only limits a flight: the planning options, `duration`,
`recharge`, `horizon`, `battery` and `climb_cost`. A track's timestamps replace the scenario's
`start`.
"""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from baselines.field.inputs.flight_logs import has_timestamps
from baselines.field.plan import Plan
from baselines.field.planners.runner import require_built_in
from baselines.field.planning import plan_search, score_routes
from search_envs.config.checks import require_known_names, validate_bool
from search_envs.core.resolver import merge_settings
from search_envs.geo.cells import validate_seconds

_RENAMED_SETTINGS = {"prior_map": "prior", "n_agents": "drones"}
_IGNORED_SETTINGS = ("n_targets", "prior_strength", "truth", "observation", "reward")
"""Env settings that cannot change a plan or its score."""
_SORTIE_SETTINGS = ("duration", "recharge", "horizon", "battery", "climb_cost")
"""Env settings that limit the flight, so they can change a plan but not a flown track's score."""

_MOTION_HINT = "for a moving subject, give a drift simulation (.nc) as the prior"
_UNSUPPORTED_SETTINGS = {
    **dict.fromkeys(
        ["target_speed", "stay_weight", "motion_weights", "current", "drift"], _MOTION_HINT
    ),
    **dict.fromkeys(["sensor", "visibility"], "give pod and sweep_width instead"),
    **dict.fromkeys(["horizon", "battery"], "give endurance in seconds instead"),
    "recharge": "give sorties, the number of batteries, instead",
    "climb_cost": "climbs take time by the limits of autopilot instead",
}
"""Env settings that would change the result, each with the alternative."""
_NEUTRAL_VALUES: dict[str, list[Any]] = {
    "target_speed": [0],
    "stay_weight": [math.inf, "inf"],
    "current": [[0, 0]],
    "drift": [[0, 0]],
    "recharge": [False],
    "climb_cost": [0],
}
"""The values of those settings that describe what a plan assumes anyway."""


def resolve_arguments(
    options: Mapping[str, Any], scenario: str | None
) -> tuple[Callable[..., Plan], dict[str, Any]]:
    """Merge the command's options over a scenario.

    Args:
        options: The options that the user gave, by parameter name.
        scenario: A TOML file, the name of a shipped scenario, or None.

    Returns:
        `score_routes` if either source has `routes`, else `plan_search`; and its arguments.

    Raises:
        ValueError: If an option has no effect, a required one is missing, or the scenario has an
            unknown setting, names code, or has a setting that a plan cannot apply.
    """
    values = merge_settings(None, {"scenario": scenario, **options})
    label = f"scenario {scenario!r}"
    for setting, name in _RENAMED_SETTINGS.items():
        if setting in values and name in values:
            raise ValueError(f"{label} has both {setting} and {name}; expected one of them")
    values = {_RENAMED_SETTINGS.get(name, name): value for name, value in values.items()}
    function: Callable[..., Plan] = score_routes if "routes" in values else plan_search
    parameters = inspect.signature(function).parameters
    for name in options.keys() - parameters.keys():
        raise ValueError(f"{_format_flag(name)} has no effect with --flown or a scenario's routes")
    ignored = ("recharge",) if "sorties" in values else ()
    _check_settings(values, label, _SORTIE_SETTINGS if "routes" in values else ignored)
    required = [name for name, item in parameters.items() if item.default is item.empty]
    if missing := [_format_flag(name) for name in required if name not in values]:
        raise ValueError(f"missing options: give {', '.join(missing)}")

    if "routes" not in values:
        values["endurance"] = _apply_duration(values, label)
        rivals = values.get("rivals", []) if "planner" not in options else []
        stored = [values["planner"]] if "planner" in values.keys() - options.keys() else []
        for planner in stored + (rivals if isinstance(rivals, list) else [rivals]):
            if not isinstance(planner, os.PathLike):
                require_built_in(planner, f"A run directory is relative to {label}.")
    elif "start" in values.keys() - options.keys() and has_timestamps(values["routes"]):
        del values["start"]  # the planned time of the launch; the track has the actual one
    return function, {name: value for name, value in values.items() if name in parameters}


def _check_settings(values: Mapping[str, Any], label: str, ignored: tuple[str, ...]) -> None:
    """Reject unknown names, such as a misspelt `no_fly`, and unsupported settings not `ignored`."""
    known = [*inspect.signature(plan_search).parameters, "routes", "duration"]
    known += [*_RENAMED_SETTINGS, *_IGNORED_SETTINGS]
    unknown = [name for name in values if name not in _UNSUPPORTED_SETTINGS]
    require_known_names(unknown, known, "setting", f"With {label}, search-plan")
    for name, hint in _UNSUPPORTED_SETTINGS.items():
        if (
            name in values
            and name not in ignored
            and values[name] not in _NEUTRAL_VALUES.get(name, [])
        ):
            raise ValueError(
                f"search-plan cannot apply {name} = {values[name]!r} in {label}: {hint}"
            )


def _apply_duration(values: Mapping[str, Any], label: str) -> float:
    """Return `endurance`, limited to `duration`. If longer, it needs `sorties` or no `recharge`."""
    endurance: float = validate_seconds("endurance", values["endurance"])
    duration: float = validate_seconds("duration", values.get("duration", endurance))
    has_recharge = validate_bool("recharge", values.get("recharge", True))
    if duration > endurance and has_recharge and "sorties" not in values:
        raise ValueError(
            f"search-plan cannot apply duration = {duration:g} in {label}: expected at most "
            f"endurance ({endurance:g}), or recharge = false, or a number of sorties"
        )
    return min(endurance, duration)


def _format_flag(name: str) -> str:
    return {"prior": "PRIOR", "rivals": "--planner"}.get(name, "--" + name.replace("_", "-"))
