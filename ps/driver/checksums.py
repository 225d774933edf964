"""An audit compares answers by the CRC-32 of all in them that can reach the weights."""

import json
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from croupier.base.tensorfile import Bundle
from croupier.step.exchange import FirstWeights, Gradient, Push, Scores, Summary


def of_push(push: Push) -> int:
    """Take it before the push is added, which overwrites it."""
    return _checksum(part for each in push.sums for part in _parts(each))


def of_lease(state: Bundle) -> int:
    facts = [state.facts[name] for name in ("step", "phase", "selection")]
    return _checksum([facts, *(state.tensors[name] for name in sorted(state.tensors))])


def _parts(value: Gradient | Scores | Summary | FirstWeights) -> Iterator[Any]:
    match value:
        case Gradient():
            yield from (value.values, value.indices, value.derivatives, *value.slots, value.decay)
        case Scores():
            for sums in value.by_split.values():
                yield from (sums.sums, *sums.ranked, *(sums.terms[x] for x in sorted(sums.terms)))
        case Summary():
            yield value.metrics
        case FirstWeights():
            yield from (value.weights, *value.frozen.values())


def _checksum(parts: Iterable[Any]) -> int:
    checksum = 0
    for part in parts:
        if isinstance(part, np.ndarray):
            checksum = zlib.crc32(part.reshape(-1).view(np.uint8).data, checksum)
        else:
            checksum = zlib.crc32(json.dumps(part, sort_keys=True).encode(), checksum)
    return checksum
