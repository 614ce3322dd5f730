"""Generates the manual's tables of options from the code: `make reference`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import griffe
import typer

from baselines.benchmark.tables import format_markdown_table
from baselines.cli import app as bench_app
from baselines.field.cli import app as plan_app
from baselines.planner import Parameter
from baselines.policies import catalog
from search_envs.config.settings import get_settable_fields
from search_envs.core.built_in_ids import BUILT_IN_ENVS
from search_envs.core.resolver import resolve_settings
from search_envs.utils.files import write_atomically
from train.cli import app as train_app
from train.hyperparameters import ALGORITHMS, read_preset_settings, resolve_hyperparameters

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs/reference"
GENERATED_NOTICE = "<!-- Generated from the code by `make reference`. Do not edit. -->"


def render_pages() -> dict[Path, str]:
    """Return the Markdown of each generated page, by path."""
    renderers: dict[str, Callable[[], Iterator[str]]] = {
        "settings.md": _render_settings,
        "planners.md": _render_planners,
        "hyperparameters.md": _render_hyperparameters,
        "commands.md": _render_commands,
    }
    return {
        REFERENCE_DIRECTORY / name: "\n\n".join([GENERATED_NOTICE, *render_blocks()]) + "\n"
        for name, render_blocks in renderers.items()
    }


def _render_settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Pass a setting as a keyword of `gym.make` or `baselines.evaluate`, as `--set KEY=VALUE`, "
        "or in a scenario file. On the command line, a value is a Python or TOML literal, or else "
        "text. An unknown or invalid setting, or one that would have no effect, is refused."
    )
    for registration in BUILT_IN_ENVS:
        settings = resolve_settings(registration.id, {})
        values = settings.to_json()
        yield f"## {registration.id}"
        yield _format_table(
            ["setting", "default", "description"],
            (
                [f"`{name}`", _format_value(values.get(name)), field.metadata["about"]]
                for name, field in get_settable_fields(settings).items()
            ),
        )


def _render_planners() -> Iterator[str]:
    yield "# Planner parameters"
    yield (
        'Write parameters after the name of a planner: `"robust(alpha=2)"`. The values below apply '
        "otherwise, and were tuned for each id's default settings. A parameter that has no effect "
        "under the settings is not tuned. A value other than its default is then refused if you "
        "type it, and ignored if it comes from a file. [Planners](../planners.md) has the methods."
    )
    for registration in BUILT_IN_ENVS:
        settings = resolve_settings(registration.id, {})
        planners = catalog.list_planners(registration.id, settings)
        tuned = catalog.load_tuned_parameters(registration.id, settings)
        yield f"## {registration.id}"
        yield _format_table(
            ["planner", "description"],
            ([f"`{name}`", _get_summary(planner)] for name, planner in planners.items()),
        )
        rows = []
        for name, planner in planners.items():
            values = catalog.drop_inactive_parameters(planner, settings, tuned.get(name, {}))
            for key, parameter in planner.tunable.items():
                value = _format_value(values.get(key, parameter.default))
                rows.append([f"`{name}`", f"`{key}`", value, _describe_parameter(parameter)])
        yield _format_table(["planner", "parameter", "value", "description"], rows)


def _describe_parameter(parameter: Parameter) -> str:
    return parameter.description + (
        f" (needs {parameter.need.description})" if parameter.need else ""
    )


def _render_hyperparameters() -> Iterator[str]:
    yield "# Hyperparameters"
    yield (
        "Four sources override one another in this order: `train/presets/defaults.toml`, the id's "
        "preset, your `--config` file and `--hyper KEY=VALUE`. In a TOML file, top-level entries "
        "apply to every algorithm, and a table such as `[PPO]` to the one that it names. MAPPO "
        "reads `[PPO]` and then `[MAPPO]`. Names that SB3 also has are passed to it unchanged."
    )
    default_id = BUILT_IN_ENVS[0].id
    for algorithm, schema in ALGORITHMS.items():
        descriptions = _collect_field_descriptions(schema)
        yield f"## {algorithm}"
        yield _format_table(
            ["hyperparameter", f"on `{default_id}`", "description"],
            (
                [f"`{name}`", _format_value(value), descriptions[name]]
                for name, value in resolve_hyperparameters(default_id, algorithm, None, {})
            ),
        )
    yield "## Presets of the other ids"
    yield (
        "These are the differences from the PPO table above. A preset may also change a setting: "
        '`reward="finder"` lets each agent of a team tell what its own actions did, and '
        "`curve.json` and TensorBoard then hold one agent's finds. `--set` or a scenario "
        "overrides it."
    )
    defaults = dict(resolve_hyperparameters(default_id, "PPO", None, {}))
    rows = []
    for registration in BUILT_IN_ENVS[1:]:
        preset = resolve_hyperparameters(registration.id, "PPO", None, {})
        changes = {name: value for name, value in preset if value != defaults[name]}
        settings = read_preset_settings(registration.id)
        rows.append([f"`{registration.id}`", _format_value(changes), _format_value(settings)])
    yield _format_table(["id", "hyperparameters", "settings"], rows)


def _collect_field_descriptions(schema: type) -> dict[str, str]:
    """Return each field's entry under `Attributes`, or else the summary of its declaring class."""
    descriptions: dict[str, str] = {}
    for base in reversed(schema.__mro__):
        if base.__module__ != schema.__module__:
            continue
        descriptions = (
            dict.fromkeys(inspect.get_annotations(base), _get_summary(base)) | descriptions
        )
        for section in griffe.Docstring(base.__doc__ or "").parse("google", warnings=False):
            if isinstance(section, griffe.DocstringSectionAttributes):
                descriptions |= {entry.name: entry.description for entry in section.value}
    return descriptions


def _render_commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`--help` prints the same text. A command never overwrites earlier results: without "
        "`--out` it takes an unused name, so several can run at once. Every file is written "
        "atomically, and reading one imports no module and opens no path that it names."
    )
    apps = {"search-train": train_app, "search-bench": bench_app, "search-plan": plan_app}
    for name, app in apps.items():
        yield from _render_command(name, typer.main.get_command(app), "##")


def _render_command(name: str, command: Any, heading: str) -> Iterator[str]:
    yield f"{heading} {name}"
    # A line that holds only a backspace tells the help formatter not to wrap its paragraph.
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    rows = [
        [f"`{_format_usage(parameter)}`", _describe_option(parameter)]
        for parameter in command.params
        if not parameter.hidden
    ]
    if rows:
        yield _format_table(["option", "description"], rows)
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from _render_command(f"{name} {subcommand_name}", subcommand, f"{heading}#")


def _format_usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    metavar = parameter.metavar or parameter.name.upper()
    return flags if parameter.is_flag else f"{flags} {metavar}"


def _describe_option(parameter: Any) -> str:
    default = parameter.default
    if not parameter.help or default is None or default is False:
        return parameter.help or ""
    text = default.as_posix() if isinstance(default, Path) else default
    return f"{parameter.help} Default: `{text}`."


def _get_summary(documented: Any) -> str:
    """Return the first paragraph of the docstring of `documented`."""
    return (documented.__doc__ or "").split("\n\n")[0]


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    return format_markdown_table(header, cells, prose=True)


def _format_value(value: Any) -> str:
    match value:
        case [dict(), *_]:
            return "; ".join(dict.fromkeys(map(_format_value, value)))
        case dict():
            items = (f"{key} {_format_value(item)}" for key, item in value.items())
            return ", ".join(items) or "none"
        case list():
            return f"`{tuple(value)}`"
        case str():
            return f'`"{value}"`'
    return f"`{value:g}`" if isinstance(value, float) else f"`{value}`"


if __name__ == "__main__":
    for path, content in render_pages().items():
        write_atomically(path, content.encode())
