"""Progress of long work. It is drawn only when the command line asks for it, and then only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

wanted: ContextVar[bool] = ContextVar("progress_wanted", default=False)


@contextlib.contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount of work done. Tasks inside it show no bar of their own."""
    if not (wanted.get() and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        identity = bar.add_task(description, total=total)
        shown = wanted.set(False)
        try:
            yield lambda amount: bar.advance(identity, amount)
        finally:
            wanted.reset(shown)
