"""Atomic file writes, and a guard against following paths in stored files."""

import contextlib
import contextvars
import csv
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

ALLOW_PATHS = contextvars.ContextVar("ALLOW_PATHS", default=True)
"""False while settings from a stored file are parsed. Map readers then reject every path."""

_RETRY_DELAYS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0)
"""Seconds between attempts to access a file that another process has open."""


def is_path(value: Any) -> bool:
    """Return whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


@contextlib.contextmanager
def open_atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Provide a temporary path that replaces `path` atomically if the block succeeds.

    A crash or a full disk leaves the old file intact, and concurrent writers never interleave.

    Args:
        path: The destination. Missing parent directories are created; a symlink is followed.

    Yields:
        The temporary path, in the same directory and with the same suffix.

    Raises:
        OSError: If writing fails. The error names `path`, not the temporary file.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    name = f".{target.stem[:40]}-{secrets.token_hex(4)}.partial{target.suffix}"
    temporary = target.with_name(name)
    try:
        yield temporary
        _call_with_retries(lambda: temporary.replace(target))
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path` with `content`; see `open_atomic_path`."""
    with open_atomic_path(path) as temporary:
        temporary.write_bytes(content)


def write_csv(path: str | os.PathLike[str], rows: Iterable[Iterable[Any]]) -> None:
    """Replace the file at `path` with `rows` as UTF-8 CSV; see `open_atomic_path`."""
    with (
        open_atomic_path(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(rows)


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, retrying while another process replaces the file."""
    return _call_with_retries(path.read_bytes)


def _call_with_retries[Result](operation: Callable[[], Result]) -> Result:
    """Retry on `PermissionError`: Windows cannot replace and read one file concurrently."""
    for delay in _RETRY_DELAYS:
        with contextlib.suppress(PermissionError):
            return operation()
        time.sleep(delay)
    return operation()
