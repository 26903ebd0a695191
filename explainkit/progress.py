"""Progress on stderr: a bar in a terminal, an occasional line in a log, nothing by default."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

_shown: ContextVar[bool] = ContextVar("progress_shown", default=False)
_SECONDS_BETWEEN_LINES = 5.0


class Advance(Protocol):
    def __call__(self, amount: float = 1, status: str | None = None) -> None: ...


@contextmanager
def showing_progress(shown: bool = True) -> Iterator[None]:
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def progress(title: str | None, total: float | None, done: float = 0) -> Iterator[Advance]:
    """Yield a function that advances the work. Only the outermost piece of work is shown."""
    if title is None or not _shown.get():
        yield lambda amount=1, status=None: None
        return
    with showing_progress(False):
        if sys.stderr.isatty():
            with _bar(title, total, done) as advance:
                yield advance
        else:
            yield _Lines(title, total, done)


@contextmanager
def _bar(title: str, total: float | None, done: float) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.fields[status]}", markup=False),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(title, total=total, completed=int(done), status="")

        def advance(amount: float = 1, status: str | None = None) -> None:
            display.advance(task, amount)
            if status is not None:
                display.update(task, status=status)

        yield advance


class _Lines:
    def __init__(self, title: str, total: float | None, done: float) -> None:
        self.title, self.total, self.status = title, total, ""
        self.done = self.done_before = done
        self.started = self.printed = time.monotonic()

    def __call__(self, amount: float = 1, status: str | None = None) -> None:
        self.done += amount
        self.status = self.status if status is None else status
        now = time.monotonic()
        if now - self.printed < _SECONDS_BETWEEN_LINES or self.done == self.done_before:
            return
        self.printed = now
        if self.total:
            pace = (now - self.started) / (self.done - self.done_before)
            left = max(self.total - self.done, 0) * pace
            state = f"{self.done / self.total:.0%}, {left:.0f} s left"
        else:
            state = f"{self.done:,.0f} done"
        print(f"{self.title}: {state}  {self.status}".rstrip(), file=sys.stderr, flush=True)
