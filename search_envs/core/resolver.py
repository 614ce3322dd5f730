"""The one place where defaults, scenarios, overrides, variants and real units become settings.

Precedence, lowest first: the settings class's defaults, the caller's `defaults` (such as a training
preset), the scenario, then each layer of overrides. The last layer that names a `scenario` selects
the file, so callers must pass `scenario` on unexpanded until they know all layers.
"""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from search_envs.config.checks import is_sequence, raise_invalid_value
from search_envs.config.scenario import read_scenario
from search_envs.config.settings import Settings, get_settable_fields
from search_envs.core.registry import get_registration
from search_envs.grid_files.local_files import is_position
from search_envs.utils.files import ALLOW_PATHS, is_path

type Values = Mapping[str, Any]

REAL_UNIT_NAMES = (
    *("sweep_width", "speed", "endurance", "duration", "target_speed", "current"),
    *("pod", "drones", "area", "clues", "spread", "crs", "bounds"),
)
"""Settings in metres, seconds and degrees, which are converted to cells and steps."""
PLAN_ONLY_NAMES = (
    *("altitude", "max_altitude", "elevation", "autopilot", "acceleration", "reserve", "sorties"),
    *("swap_time", "start", "max_waypoints", "return_to_base"),
    *("planner", "rivals", "effort", "seed", "routes"),
)
"""Options of `search-plan` that a scenario may hold. Envs ignore them."""

_EQUIVALENT_NAMES = (
    {"prior", "prior_map"},
    {"drones", "n_agents"},
    {"duration", "horizon"},
    {"current", "drift"},
    {"target_speed", "stay_weight"},
    {"pod", "visibility"},
)
"""Pairs that set one quantity. Either name in a later layer replaces both in an earlier one."""


def merge_settings(
    env_id: str | None, *layers: Values, defaults: Values | None = None
) -> dict[str, Any]:
    """Merge layers of values over their scenario, without validating or converting them.

    Nested tables merge by key: overriding `truth.stay_weight` keeps `truth.prior_map`.

    Args:
        env_id: The env that the values are for, or None for `search-plan`.
        layers: Values by name, lowest precedence first. Any of them may have a `scenario`.
        defaults: Values that the scenario overrides too.

    Returns:
        Values by name, without `scenario`.

    Raises:
        ValueError: If `env_id` is unknown or the scenario cannot be read.
    """
    names = get_settable_fields(get_registration(env_id).settings_class) if env_id else {}
    scenario = next((layer["scenario"] for layer in layers[::-1] if "scenario" in layer), None)
    stored = {} if scenario is None else read_scenario(scenario)
    if env_id:
        stored = {k: v for k, v in stored.items() if k in names or k not in PLAN_ONLY_NAMES}
        if "prior" in stored and "prior" not in names:
            stored["prior_map"] = stored.pop("prior")
    overrides = [{k: v for k, v in layer.items() if k != "scenario"} for layer in layers]
    apply_layer = functools.partial(_apply_layer, setting_names=names)
    return functools.reduce(apply_layer, [stored, *overrides], dict(defaults or {}))


def resolve_settings(env_id: str, *layers: Values, defaults: Values | None = None) -> Settings:
    """Merge layers of values, convert real units, and validate the result.

    Args:
        env_id: A registered id.
        layers: As for `merge_settings`.
        defaults: As for `merge_settings`.

    Returns:
        An instance of the env's settings class.

    Raises:
        ValueError: If a name is unknown, a value is invalid or a file cannot be read.
    """
    settings_class = get_registration(env_id).settings_class
    values = merge_settings(env_id, *layers, defaults=defaults)
    names = get_settable_fields(settings_class)
    real_names = [name for name in REAL_UNIT_NAMES if name in values and name not in names]
    if real_names and "prior_map" in names:
        if missing := [n for n in ("prior_map", "sweep_width", "speed") if n not in values]:
            raise ValueError(
                f"{real_names[0]} is in real units, so {env_id} also needs {missing[0]}"
            )
        from search_envs.geo.cells import convert_real_units  # needs the geo extra

        values = convert_real_units(values, settings_class, env_id)
    return settings_class.parse(values, env_id)


def resolve_variants(
    env_id: str, common: Values, variants: Any, *, defaults: Values | None = None
) -> list[Settings]:
    """Resolve each variant as a layer over the common values.

    Args:
        env_id: A registered id.
        common: The values that all variants share, with `scenario` unexpanded.
        variants: A non-empty list of dicts of values.
        defaults: As for `merge_settings`.

    Returns:
        The settings of each variant.

    Raises:
        ValueError: As `resolve_settings` does, with the index of the variant.
    """
    if not (is_sequence(variants) and len(variants)):
        raise_invalid_value("variants", "a list of dicts of settings", variants)
    resolved = []
    for index, variant in enumerate(variants):
        if not isinstance(variant, Mapping):
            raise_invalid_value(f"variants[{index}]", "a dict of settings", variant)
        try:
            resolved.append(resolve_settings(env_id, common, variant, defaults=defaults))
        except ValueError as error:
            raise ValueError(f"variants[{index}]: {error}") from None
    return resolved


def parse_stored_settings(env_id: str, values: Values) -> Settings:
    """Validate settings from a results, run or parameter file, without opening any other file.

    Args:
        env_id: A registered id.
        values: The output of `Settings.to_json`, or part of it.

    Returns:
        An instance of the env's settings class.

    Raises:
        ValueError: If a value is invalid, is a path, or names a scenario.
    """
    with ALLOW_PATHS.set(False):
        return get_registration(env_id).settings_class.parse(values, env_id)


def _apply_layer(base: Values, layer: Values, setting_names: Collection[str]) -> dict[str, Any]:
    """Merge `layer` over `base`, after removing the values of `base` that it supersedes."""
    endurance = {"endurance", "battery" if "battery" in setting_names else "horizon"}
    superseded: set[str] = set()
    for pair in (*_EQUIVALENT_NAMES, endurance):
        # A task that declares both names gives them independent meanings.
        if pair & layer.keys() and not pair <= set(setting_names):
            superseded |= pair - layer.keys()
    if (prior := layer.get("prior_map", layer.get("prior"))) is not None:
        superseded |= _list_superseded_placement(base.get("prior_map", base.get("prior")), prior)
    return _merge_tables({k: v for k, v in base.items() if k not in superseded}, layer)


def _list_superseded_placement(old_prior: Any, new_prior: Any) -> set[str]:
    """Return the options that located `old_prior` and do not apply to `new_prior`."""
    suffix = Path(new_prior).suffix.lower() if is_path(new_prior) else None
    if suffix in (".tif", ".tiff", ".nc"):
        return {"bounds", "crs", "spread"}
    if is_position(new_prior):
        return {"bounds", "crs"}
    names = {"spread"} if is_position(old_prior) or suffix == ".asc" else set()
    if suffix in (".geojson", ".json", ".kml", ".kmz"):
        return names | {"bounds", "crs"}
    return names | {"bounds"} if suffix == ".asc" else names


def _merge_tables(base: Values, overrides: Values) -> dict[str, Any]:
    merged = {**base, **overrides}
    for name, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping):
            merged[name] = _merge_tables(base[name], value)
    return merged
