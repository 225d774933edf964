"""Shows progress, of one job or of a study: a bar on a terminal, and plain lines elsewhere."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any, TextIO

from croupier.base.wording import duration, one_line, printable
from croupier.client.observer import Observer, Progress
from croupier.models.metrics import Metrics, own_metrics

_LINES_PER_JOB = 20
# Even during a long epoch, a log gets a line this often.
_LINE_EVERY_S = 30.0
_TRAIN_METRICS = ("objective", "train_accuracy", "train_rmse")
_SHOWN_METRICS = (*_TRAIN_METRICS, "test_accuracy", "test_log_loss", "test_rmse")


@dataclass
class Screen:
    """An output stream. On a terminal, a progress bar and a footer stay below the printed lines."""

    stream: TextIO
    bar: Any = None  # rich's Progress
    footer: Any = None  # rich's Text
    printed_at: float = 0.0

    def print(self, text: str) -> None:
        self.printed_at, text = monotonic(), printable(text)
        if self.bar:
            self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(text, file=self.stream, flush=True)

    def update_bar(self, **fields: Any) -> None:
        if self.bar:
            self.bar.update(self.bar.task_ids[0], **fields)


@contextmanager
def open_screen(stream: TextIO, time_left: bool = False) -> Iterator[Screen]:
    """With `time_left`, the bar makes its own estimate of that."""
    if not stream.isatty():
        yield Screen(stream, printed_at=monotonic())
        return
    from rich import console, live, progress, text

    terminal, footer = console.Console(file=stream), text.Text(style="dim")
    columns = [progress.BarColumn(24), *([progress.TimeRemainingColumn()] if time_left else [])]
    detail = progress.TextColumn("{task.fields[detail]}", markup=False)
    bar = progress.Progress(
        "{task.description}", *columns, detail, console=terminal, speed_estimate_period=600
    )
    bar.add_task("", total=None, detail="preparing")
    with live.Live(
        get_renderable=lambda: console.Group(bar, footer) if footer.plain else bar,
        console=terminal,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ):
        yield Screen(stream, bar, footer)


class Display(Observer):
    """Shows one job on a screen."""

    # Shorter waits are not reported, since every job waits a little as it starts.
    report_wait_after_s = 2.0

    def __init__(self, screen: Screen, every_evaluation: bool = False) -> None:
        self.screen, self._every_evaluation = screen, every_evaluation
        # The master's own figure, if the caller has it. Otherwise it is measured here.
        self.steps_per_s = 0.0
        self._latest: Progress | None = None
        self._epochs = 0  # as planned. A job that stops early ends with fewer.
        self._first: tuple[float, int] | None = None  # the time and step when it began to advance
        self._status_at, self._printed_step = -math.inf, 0.0
        self._waiting, self._waiting_since = "", math.inf

    def note(self, text: str) -> None:
        self.screen.print(text)

    def status(self, lines: Sequence[str]) -> None:
        """Lines that keep changing: a terminal's footer. A log gets them only now and then."""
        if self.screen.bar:
            self.screen.footer.plain = "\n".join(map(one_line, lines))
        elif lines and self._latest and monotonic() - self._status_at > _LINE_EVERY_S:
            self._status_at = monotonic()
            self.note("\n".join([f"{_epoch(self._latest)}  {self._speed(self._latest)}", *lines]))

    def progress(self, progress: Progress) -> None:
        self._latest, now = progress, monotonic()
        self._epochs = max(self._epochs, _epochs(progress))
        if progress.waiting != self._waiting:
            self._waiting, self._waiting_since = progress.waiting, now
        if progress.waiting and now - self._waiting_since > self.report_wait_after_s:
            self._waiting_since = math.inf
            self.warn(progress.waiting)
        # Time spent waiting must not count towards the speed.
        self._first = None if progress.waiting else self._first or (now, progress.step)
        self.show(progress)

    def show(self, progress: Progress) -> None:
        epoch, speed = _epoch(progress), "waiting" if progress.waiting else self._speed(progress)
        if self.screen.bar:
            done, total = progress.step, progress.steps
            self.screen.update_bar(description=epoch, completed=done, total=total, detail=speed)
        elif monotonic() - self.screen.printed_at > _LINE_EVERY_S and not progress.waiting:
            self.note(f"{epoch}  {speed}")

    def evaluated(self, metrics: Metrics) -> None:
        latest, step = self._latest, metrics["step"]
        assert latest is not None
        # The step falls if an audit has sent the job back.
        is_recent = 0 < step - self._printed_step < latest.steps / _LINES_PER_JOB
        if self._every_evaluation or step == latest.steps or not is_recent:
            self._printed_step = step
            self.note(f"epoch {metrics['epoch']:g}/{self._epochs}  {_describe_scores(metrics)}")

    def _speed(self, progress: Progress) -> str:
        steps_per_s = self.steps_per_s
        if not steps_per_s:
            if self._first is None or progress.step <= self._first[1]:
                return "starting"
            steps_per_s = (progress.step - self._first[1]) / (monotonic() - self._first[0])
        rows_per_s = steps_per_s * progress.rows / progress.steps_per_epoch
        left = duration(max((progress.steps - progress.step) / steps_per_s, 1))
        return f"loss {progress.loss:.4g}  {rows_per_s:,.0f} rows/s  {left} left"


def _describe_scores(metrics: Metrics) -> str:
    names = [name for name in _SHOWN_METRICS if name in metrics]
    part = "test_" if "test_loss" in metrics else "train_"
    if part == "test_" and not metrics.keys() & {"test_log_loss", "test_r2"}:
        names.append("test_loss")
    if "validation_loss" in metrics:
        names.append("validation_loss")
    names += (part + name for name in own_metrics(metrics, part))
    return "  ".join(f"{name.replace('_', ' ')} {metrics[name]:.5g}" for name in names)


def _epochs(progress: Progress) -> int:
    return -(-progress.steps // progress.steps_per_epoch)


def _epoch(progress: Progress) -> str:
    epochs = _epochs(progress)
    return f"epoch {min(progress.step // progress.steps_per_epoch + 1, epochs)}/{epochs}"


@contextmanager
def display(every_evaluation: bool = False, stream: TextIO | None = None) -> Iterator[Display]:
    """On standard error, unless `stream` is given."""
    with open_screen(stream or sys.stderr) as screen:
        yield Display(screen, every_evaluation)
