"""`search-bench list`: prints the available envs, policies, settings and parameters."""

import importlib
from typing import Annotated, Any

import typer

from baselines.benchmark.tables import print_table
from baselines.cli import common


def list_components(
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="Show this env's settings and parameters.")
    ] = None,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
) -> None:
    """List the envs, policies, scenarios and studies; or one env's settings and policies."""
    if not (env or assignments or scenario):
        _print_overview()
    else:
        _print_env_details(
            common.EnvOptions.from_arguments(env or common.DEFAULT_ENV, assignments, scenario)
        )


def _print_overview() -> None:
    from baselines.benchmark import studies
    from baselines.policies import catalog
    from search_envs.config.scenario import list_shipped_scenarios
    from search_envs.core.registration import ENVS
    from search_envs.core.resolver import resolve_settings

    envs = [
        [
            name,
            registration.summary,
            ", ".join(catalog.list_policy_names(name, resolve_settings(name, {}))),
        ]
        for name, registration in ENVS.items()
    ]
    print_table("Environments (--env)", ["id", "task", "policies"], envs, prose=True)
    rows = [
        [name, _get_summary(importlib.import_module(f"{studies.__name__}.{name}"))]
        for name in studies.list_studies()
    ]
    print_table("Studies (reproduce)", ["name", "what it reruns"], rows, prose=True)
    common.print_message(f"Scenarios (--scenario): {', '.join(list_shipped_scenarios())}")
    common.print_message(
        "For an env's settings and its planners' parameters: search-bench list --env ID"
    )


def _print_env_details(options: common.EnvOptions) -> None:
    from baselines.policies import catalog
    from baselines.policies.assignment import PolicyAssignment
    from search_envs.config.settings import get_settable_fields

    env_id, settings = options.env_id, options.resolve_settings()
    values = settings.to_json()
    rows = [
        [name, _abbreviate_value(values.get(name)), field.metadata["about"]]
        for name, field in get_settable_fields(settings).items()
    ]
    print_table(f"Settings of {env_id} (--set)", ["setting", "value", "meaning"], rows, prose=True)

    rows = []
    for name, planner in catalog.list_planners(env_id, settings).items():
        rows.append([name, "", _get_summary(planner)])
        if active := planner.get_active_parameters(settings):
            # These are the tuned values that `evaluate` uses, which may differ from the defaults.
            tuned = PolicyAssignment.resolve(name, env_id, None, options.overrides).parameters
            rows += [
                ["", f"{key}={tuned[key]!r}", parameter.description]
                for key, parameter in active.items()
            ]
    if catalog.SHIPPED_AGENT_NAME in catalog.list_policy_names(env_id, settings):
        rows.append(
            [catalog.SHIPPED_AGENT_NAME, "", "The trained agent that comes with the package."]
        )
        rows.append(["", "index=0", "which of its training seeds"])
    print_table("Policies (--policy)", ["name", "parameter", "meaning"], rows, prose=True)


def _get_summary(documented: Any) -> str:
    """Return the first paragraph of the docstring of `documented`, on one line."""
    return " ".join((documented.__doc__ or "").split("\n\n")[0].split())


def _abbreviate_value(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 120 else text[:40] + "…"
