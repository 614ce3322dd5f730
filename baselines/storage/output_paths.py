"""Output paths that overwrite nothing, even when two commands choose at once."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock


class InUseError(ValueError):
    """Another process holds the lock on a path."""


@contextlib.contextmanager
def reserve_output_path(
    requested: Path | None,
    default: Path,
    list_files: Callable[[Path], Sequence[Path]] = lambda path: [path],
) -> Iterator[Path]:
    """Choose an output path, and lock it for the duration of the context.

    Args:
        requested: The path that the user gave, if any.
        default: Without `requested`, the first unused of `default`, `default-2`, ... is taken.
        list_files: Given a path, returns the files that will be written, the main file first.

    Yields:
        The path.

    Raises:
        ValueError: If one of the files for `requested` exists or is locked, or the directory is
            not writable.
    """
    for path in _generate_unused_paths(default) if requested is None else [requested]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock_path(list_files(path)[0]))
            except InUseError:
                if requested is None:
                    continue
                raise
            existing = [file for file in list_files(path) if file.exists()]
            if not existing:
                yield path
                return
    raise ValueError(f"{existing[0]} exists already: choose another --out, or remove it")


@contextlib.contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold an exclusive lock for the context. It is released even if the process is killed.

    Args:
        path: The output path. Missing parent directories are created, and removed if left empty.

    Raises:
        InUseError: If another process holds the lock.
        ValueError: If the nearest existing parent is not a writable directory.
    """
    missing = list(itertools.takewhile(lambda parent: not parent.exists(), path.absolute().parents))
    directory = path.absolute().parents[len(missing)]
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise ValueError(f"{directory} is not a writable directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = path.with_name(f".{path.name}.lock")
    try:
        lock = filelock.FileLock(lock_file).acquire(blocking=False)
    except filelock.Timeout:
        raise InUseError(f"another command is writing {path}") from None
    with lock:
        try:
            yield
        finally:
            # `unlink` fails on Windows while the lock is held, and `rmdir` if there is output.
            with contextlib.suppress(OSError):
                lock_file.unlink()
                for parent in missing:
                    parent.rmdir()


def _generate_unused_paths(path: Path) -> Iterator[Path]:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return (candidate for candidate in itertools.chain([path], numbered) if not candidate.exists())
