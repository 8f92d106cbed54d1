"""Console output of the commands: messages, tables and progress"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

T = TypeVar("T")


class Display:
    """Prints to stdout. Progress bars are animated only if stdout is a terminal."""

    def __init__(self, quiet: bool = False) -> None:
        # With markup enabled, rich would interpret square brackets in names and paths.
        self._console = Console(markup=False, highlight=False, emoji=False, quiet=quiet)

    def print_message(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def print_tables(self, *tables: Table) -> None:
        self._console.print("", *tables)

    @contextmanager
    def track_training(
        self, budget: int, unit: str, used_budget: int
    ) -> Iterator[Callable[[int], None]]:
        """Show a progress bar, and yield a function that sets the budget used so far."""
        with self._create_progress_bar(unit) as progress:
            task = progress.add_task("Training", total=budget, completed=min(used_budget, budget))
            yield lambda used: progress.update(task, completed=min(used, budget))

    def track_progress(
        self,
        items: Iterable[T],
        total: int,
        description: str = "Evaluating",
        unit: str = "episodes",
    ) -> Iterator[T]:
        """Yield from `items`, which has `total` elements, while showing a progress bar."""
        with self._create_progress_bar(unit) as progress:
            yield from progress.track(items, total, description=description)

    def _create_progress_bar(self, unit: str) -> Progress:
        return Progress(
            "{task.description}",
            BarColumn(bar_width=24),
            "{task.completed:,.0f}/{task.total:,.0f} " + unit,
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=2,
        )
