"""What the commands share: options, `--set` parsing, output, progress bars and error reports."""

import codecs
import contextlib
import functools
import io
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from baselines.benchmark.tables import escape_control_characters
from baselines.policies.spec import parse_value
from search_envs.config.settings import Settings
from search_envs.core.registry import resolve_env_id
from search_envs.utils.garbage_collection import configure_garbage_collector

DEFAULT_ENV = "UncertainSearch-v0"

_ASCII_REPLACEMENTS = {
    "±": "+/-",
    "×": "x",
    "÷": "/",
    "−": "-",
    "–": "-",
    "…": "...",
    "µ": "u",
    "λ": "lambda",
    "α": "alpha",
}

Env = Annotated[
    str,
    typer.Option("--env", metavar="ID", help="An env's id, or module:ID for a task of your own."),
]
Envs = Annotated[
    list[str] | None, typer.Option("--env", metavar="ID", help="Only this env. Repeatable.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="An env setting, such as shape=12,20 or truth.stay_weight=2. Repeatable.",
    ),
]
Scenario = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A TOML file of env settings, or a shipped scenario's name."),
]
Wrappers = Annotated[
    list[str] | None,
    typer.Option(
        "--wrapper",
        metavar="MODULE:CLASS",
        help="A Gymnasium vector wrapper around the env. Repeatable, innermost first.",
    ),
]
Network = Annotated[
    str | None,
    typer.Option(metavar="MODULE:CLASS", help="An SB3 features extractor of your own to train."),
]
Networks = Annotated[
    list[str] | None,
    typer.Option(
        "--network",
        metavar="MODULE:CLASS",
        help="The SB3 features extractor that a run directory was trained with. Repeatable.",
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help='A name, a name with parameters such as "robust(alpha=2)", a run directory or '
        "module:attribute. Repeatable.",
    ),
]
Tuned = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Parameters that `search-bench tune` wrote.")
]
Workers = Annotated[
    int | None, typer.Option(help="Processes to use. By default all cores, if that is faster.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")]


def parse_assignments(assignments: Iterable[str] | None, option: str = "--set") -> dict[str, Any]:
    """Parse KEY=VALUE strings.

    Args:
        assignments: The strings. A key with dots, such as `truth.stay_weight`, makes nested dicts.
        option: The option's name, for error messages.

    Returns:
        Values by key, each parsed by `parse_value`.

    Raises:
        ValueError: If a string has no key or no "=", or a key is repeated.
    """
    parsed: dict[str, Any] = {}
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        *parents, name = key.strip().split(".")
        if not (equals and name):
            raise ValueError(f"{option} takes KEY=VALUE, not {assignment!r}")
        table = parsed
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else table
        if not isinstance(table, dict) or name in table:
            raise ValueError(f"{option} gives {key.strip()} twice")
        table[name] = parse_value(text)
    return parsed


def parse_settings(assignments: Iterable[str] | None, scenario: str | None) -> dict[str, Any]:
    """Return an env's keyword arguments from `assignments`, with `scenario` unexpanded."""
    return ({} if scenario is None else {"scenario": scenario}) | parse_assignments(assignments)


def print_message(text: str) -> None:
    """Print `text` on stdout, with control characters escaped."""
    print(escape_control_characters(text), flush=True)


def report_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` to print one line instead of a traceback, and to tolerate any encoding.

    The exit status is then 1 after an exception, and 130 after Ctrl-C.
    """

    @functools.wraps(command)
    def run_command(*arguments: Any, **options: Any) -> None:
        configure_garbage_collector()
        codecs.register_error("ascii_replace", _replace_unencodable)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="ascii_replace")
        try:
            command(*arguments, **options)
        except typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError:
            raise
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr, flush=True)
            raise typer.Exit(130) from None
        except Exception as error:
            print(
                f"Error: {escape_control_characters(_format_error(error))}",
                file=sys.stderr,
                flush=True,
            )
            raise typer.Exit(1) from None

    return run_command


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Substitute ASCII for characters that the output's encoding, such as cp1252, lacks."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    unencodable = error.object[error.start : error.end]
    return "".join(
        _ASCII_REPLACEMENTS.get(char, ascii(char)[1:-1]) for char in unencodable
    ), error.end


def _format_error(error: Exception) -> str:
    """Return the message of a validation error; for any other error, add its type and location."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    frames = traceback.extract_tb(error.__traceback__)
    last_frame = frames[-1]
    is_project_code = {"baselines", "search_envs", "train"} & set(Path(last_frame.filename).parts)
    if is_project_code and isinstance(error, ValueError | OSError):
        return str(error)
    frame = next(
        (frame for frame in reversed(frames) if "site-packages" not in frame.filename), last_frame
    )
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"


@contextlib.contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar during the block, if stderr is a terminal.

    Args:
        label: The text beside the bar.
        total: The amount of work, or None if unknown.

    Yields:
        A function that advances the bar by the given amount.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        yield functools.partial(
            bar.advance, bar.add_task(escape(escape_control_characters(label)), total=total)
        )


@dataclass(frozen=True)
class EnvOptions:
    """An env, as `--env`, `--set`, `--scenario` and `--wrapper` specify it, and `--network`.

    Attributes:
        env_id: A registered id, without a module.
        overrides: The env's keyword arguments, with `scenario` unexpanded.
        wrappers: Each wrapper as "module:Class", innermost first.
        networks: Each features extractor as "module:Class", for the policies that need one.
    """

    env_id: str
    overrides: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        env: str,
        assignments: list[str] | None,
        scenario: str | None,
        wrappers: list[str] | None = None,
        networks: list[str] | None = None,
    ) -> EnvOptions:
        """Parse command-line arguments.

        Args:
            env: An id, or "module:id". The module is imported, so never pass a name from a file.
            assignments: KEY=VALUE strings.
            scenario: A TOML file, or a shipped scenario's name.
            wrappers: The wrappers' names.
            networks: The features extractors' names.

        Returns:
            The options. The settings are not yet validated.

        Raises:
            ValueError: If the env is unknown or an assignment is malformed.
        """
        overrides = parse_settings(assignments, scenario)
        return cls(resolve_env_id(env), overrides, tuple(wrappers or ()), tuple(networks or ()))

    def resolve_settings(self) -> Settings:
        """Return the env's validated settings; raise `ValueError` if they are invalid."""
        from search_envs.core.resolver import resolve_settings

        return resolve_settings(self.env_id, self.overrides)
