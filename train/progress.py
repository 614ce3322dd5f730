"""Progress bars for a terminal or a notebook, fed by the runs' files wherever they train."""

import contextlib
import importlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import override

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from baselines.agents.run_directory import LearningCurve, RunMetadata
from baselines.benchmark.tables import escape_control_characters
from train.evaluations import EvaluationLog

_REFRESH_SECONDS = 0.5


class TrainingProgress(Progress):
    """A progress bar for each of `run_directories`. As a context, it draws on a terminal."""

    def __init__(self, run_directories: Sequence[Path]) -> None:
        self._directories: dict[TaskID, Path] = {}
        console = Console(stderr=True)
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:,} steps"),
            TextColumn("{task.fields[status]}"),
            TimeRemainingColumn(),
            console=console,
            refresh_per_second=1 / _REFRESH_SECONDS,
            transient=True,
            disable=not console.is_terminal,
        )
        self._runs = {directory: RunMetadata.read(directory) for directory in run_directories}
        self._directories = {
            self.add_task(
                escape_control_characters(directory.name),
                total=run.planned_steps,
                completed=run.steps,
                status="warming up",
            ): directory
            for directory, run in self._runs.items()
        }

    @override
    def get_renderables(self) -> Iterable[RenderableType]:
        for task, directory in self._directories.items():
            for point in LearningCurve.from_directory(directory).points[-1:]:
                status = (
                    f"return {point.mean_return * self._runs[directory].team_return_factor:.2f}"
                )
                for evaluation in EvaluationLog.from_directory(directory).evaluations[-1:]:
                    status += f", evaluation {evaluation.mean_return:.2f}"
                steps = max(point.steps, self.tasks[task].completed)
                self.update(task, completed=steps, status=status)
        return super().get_renderables()

    def read_final_steps(self) -> None:
        """Advance each bar to its run's saved steps, which may be past the curve's last point."""
        for task, directory in self._directories.items():
            self.update(task, completed=RunMetadata.read(directory).steps)


def show_progress(run_directories: Sequence[Path]) -> contextlib.AbstractContextManager[object]:
    """Return a context that shows the progress of `run_directories` in a terminal or a notebook."""
    progress = TrainingProgress(run_directories)
    return _display_in_notebook(progress) if progress.console.is_jupyter else progress


@contextlib.contextmanager
def _display_in_notebook(progress: TrainingProgress) -> Iterator[None]:
    """Update one output of the current cell. Rich's own live display would need ipywidgets."""
    display = importlib.import_module("IPython.display").display
    handle, stopped = (
        display(progress.make_tasks_table(progress.tasks), display_id=True),
        threading.Event(),
    )

    def refresh_until_stopped() -> None:
        while not stopped.wait(_REFRESH_SECONDS):
            handle.update(*progress.get_renderables())

    thread = threading.Thread(target=refresh_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        progress.read_final_steps()
        handle.update(*progress.get_renderables())
