"""Times, shards and events in words, alike in the master's messages and in the terminal."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from croupier.v1.master_pb2 import Event, Share, StepTime, Worker


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def ranges(numbers: Sequence[int]) -> str:
    """As in "0-3,6"."""
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def describe_share(share: "Share | Worker.Holding") -> str:
    return share.reason.partition("\n")[0] or ranges(share.shards)


def describe_step(step: "StepTime") -> str:
    parts = {
        "computing": step.computing,
        "transfer": step.transfer,
        "waiting for the slowest": step.waiting,
        "updating": step.updating,
    }
    total_s = sum(parts.values())
    shares = ", ".join(f"{name} {part / (total_s or 1):.0%}" for name, part in parts.items())
    return f"A step takes {duration(total_s)}: {shares}"


def describe_event(event: "Event") -> str:
    first_line = event.text.partition("\n")[0]
    return f"{datetime.fromtimestamp(event.time):%Y-%m-%d %H:%M:%S}  {first_line}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
