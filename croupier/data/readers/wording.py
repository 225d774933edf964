"""How the readers' messages quote the user's text."""

from collections.abc import Iterable
from itertools import islice


def quoted(text: str) -> str:
    """Short, and with control characters escaped, since it is bound for a terminal."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listed(texts: Iterable[str], most: int = 8) -> str:
    shown = [quoted(text) for text in islice(texts, most + 1)]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))
