"""Ways to shuffle. Each turns a random stream and a count into a uint32 permutation."""

from collections.abc import Callable

from croupier.arrays import Array
from croupier.randomness import Stream

Shuffle = Callable[[Stream, int], Array]


def parse_shuffle(text: str) -> Shuffle | None:
    """The shuffle that `text` names, or None. A known name with bad numbers is an InputError."""
    return None
