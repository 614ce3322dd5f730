"""Tables of plain text, for the terminal and for Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

type Table = tuple[str, list[str], list[list[str]]]
"""A title, a header, and rows of cells."""


def escape_control_characters(text: Any) -> str:
    """Return `str(text)` on one line, with non-printable characters as escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    prose: bool = False,
    file: IO[str] | None = None,
) -> None:
    """Print a table.

    Args:
        title: The line above the table.
        header: The column names.
        rows: The cells, which are converted with `str`.
        prose: Whether to align cells left and wrap them. Otherwise they are aligned right and
            never truncated.
        file: A stream for plain text. By default, styled text goes to standard output.
    """
    from rich import box  # here, so that --help need not load it
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(
            Text(name), justify="left" if prose or not index else "right", overflow="fold"
        )
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    plain: dict[str, Any] = {"file": file, "force_jupyter": False, "color_system": None}
    console = Console(width=None if prose else 1000, **(plain if file else {}))
    console.print(Text(escape_control_characters(title), "bold"), table, "")


def format_markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], *, prose: bool = False
) -> str:
    """Format a table as Markdown.

    Args:
        header: The column names.
        rows: The cells.
        prose: Whether the cells are Markdown already, which must never come from a user. Otherwise
            they are escaped and aligned right.

    Returns:
        The table, without a final newline.
    """
    lines = [[cell if prose else _escape_markdown(cell) for cell in row] for row in [header, *rows]]
    lines.insert(1, ["---", *["---" if prose else "---:"] * (len(header) - 1)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape_markdown(cell: Any) -> str:
    return re.sub(
        r"[\\`*_|\[\]<>&{}]", lambda match: f"&#{ord(match[0])};", escape_control_characters(cell)
    )
