"""Finds columns by name: exactly if possible, else whatever their case and punctuation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from croupier.base.wording import listed, quoted
from croupier.errors import InputError


def tidy(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).strip())


@lru_cache(maxsize=1 << 10)  # as every part of a table has the same
def loose(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def positions(wanted: Sequence[str], columns: Sequence[str], source: str) -> list[int | None]:
    exact, similar = defaultdict(list), defaultdict(list)
    claimed = set(wanted)
    for position, name in enumerate(columns):
        exact[name].append(position)
        if name not in claimed:
            similar[loose(name)].append(position)
    found: list[int | None] = []
    for name in wanted:
        matches = exact[name] or similar[loose(name)]
        if len(matches) > 1:
            raise InputError(f"{source}: {len(matches)} columns are named {quoted(name)}")
        found.append(matches[0] if matches else None)
    return found


def chosen(option: str, choice: str | int, columns: Sequence[str], source: str) -> str:
    """The column that an option means. A name wins over a position."""
    if isinstance(choice, str) and tidy(choice) in columns:
        return tidy(choice)
    if re.fullmatch(r"-?[0-9]{1,9}", str(choice)):
        if not -len(columns) <= int(choice) < len(columns):
            raise InputError(
                f"{option} {choice}: positions in {source} run from 0 to {len(columns) - 1}, "
                "or back from -1"
            )
        return columns[int(choice)]
    (position,) = positions([tidy(choice)], columns, source)
    if position is None:
        raise InputError(
            f"{option}: {source} has no column {quoted(str(choice))}; "
            f"it has {listed(filter(None, columns), 40)}"
        )
    return columns[position]
