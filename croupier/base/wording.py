"""Formats text and numbers for output, alike in the readers, the master and the terminal.

Every process imports this before `tune_process`, so it imports nothing heavy.
"""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby, islice


def one_line(text: str) -> str:
    """Escapes control characters, so that untrusted text cannot forge a line or drive a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def printable(text: str) -> str:
    """As `one_line`, but it keeps its line breaks."""
    return "\n".join(map(one_line, text.splitlines()))


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def quoted(text: str) -> str:
    """Short, and with control characters escaped, since it is bound for a terminal."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listed(texts: Iterable[str], most: int = 8) -> str:
    shown = [quoted(text) for text in islice(texts, most + 1)]
    return ", ".join([*shown[:most], "…"] if len(shown) > most else shown)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number_as_text(number: float) -> str:
    """Text labels are matched against this, so it is part of a stored model's meaning."""
    return str(int(number)) if number.is_integer() else repr(number)


def local_time(timestamp: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(timestamp).isoformat(" ", timespec)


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


def size(count: int) -> str:
    """A number of bytes, in MiB or GiB."""
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def ranges(numbers: Sequence[int]) -> str:
    """As in "0-3,6"."""
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def finite_or_none(value: float | None) -> float | None:
    """For JSON and CSV, which have no NaN or infinity."""
    return value if value is not None and math.isfinite(value) else None


def name_words(name: str) -> list[str]:
    """Of `userId`, `user_id` or `User ID`: "user" and "id"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
