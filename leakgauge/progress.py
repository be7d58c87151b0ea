"""Progress bars on standard error. Safe to import anywhere."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def track[T](items: Sequence[T], description: str) -> Iterator[T]:
    """Yield the items under a progress bar, which shows on a terminal only."""
    if not console.is_terminal:
        yield from items
        return
    text = TextColumn("  {task.description}", markup=False)
    columns = text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        yield from progress.track(items, description=description)


def batches(count: int, size: int, description: str) -> Iterator[slice]:
    """Slices that cover `count` items, under a progress bar."""
    return track([slice(start, start + size) for start in range(0, count, size)], description)
