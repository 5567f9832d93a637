"""One line on a terminal's standard error, which shows that a long command is at work."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from detbench.base import parallel

QUIET_SECONDS, _TICK_SECONDS = 1.5, 0.2
_CLEAR = "\r\x1b[K"
_writing = threading.Lock()


class _Line:
    def __init__(self) -> None:
        self.start, self.ended = time.monotonic(), threading.Event()
        self.step, self.is_drawn = "working", False

    def counted(self, outcomes: Iterable[Any], total: int, label: str) -> Iterator[Any]:
        outer, self.step = self.step, f"{label}: 0 of {total:,}"
        for done, outcome in enumerate(outcomes, 1):
            self.step = f"{label}: {done:,} of {total:,}"
            yield outcome
        self.step = outer

    def draw(self, text: str = "") -> None:
        """Draw the text. The cursor stays at the start, so that any other writer overwrites it."""
        if text or self.is_drawn:
            with suppress(OSError):
                print(f"{_CLEAR}{text}\r", end="", file=sys.stderr, flush=True)
        self.is_drawn = bool(text)

    def run(self) -> None:
        wait = QUIET_SECONDS
        while not self.ended.wait(wait):
            with _writing:
                self.draw(f"{self.step}, {time.monotonic() - self.start:.0f} s")
            wait = _TICK_SECONDS
        self.draw()


_lines: list[_Line] = []


@contextmanager
def shown() -> Iterator[None]:
    """Draw the line for as long as this block lasts, once it has proved to be long."""
    if not sys.stderr or not sys.stderr.isatty():
        yield
        return
    _lines.append(line := _Line())
    token = parallel.progress.set(line.counted)
    drawing = threading.Thread(target=line.run)
    drawing.start()
    try:
        yield
    finally:
        _lines.pop().ended.set()
        drawing.join()
        parallel.progress.reset(token)


def say(message: str | bytes, **options: Any) -> None:
    """`click.echo`, after taking the line away."""
    with _writing:
        for line in _lines:
            line.draw()
        click.echo(message, **options)
