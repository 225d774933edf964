"""What a job knows of machines that must outlast its checkpoints, since it may go back past them all."""

import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from croupier.base.formats import check_format
from croupier.base.tensorfile import replacing

FORMAT = 1
_MOST_FALLBACKS = 4

log = logging.getLogger(__name__)


@dataclass
class Roster:
    # The workers that an audit has caught: why, by name.
    dropped: dict[str, str] = field(default_factory=dict)
    # Under --one-arithmetic: the class that began the job, and one such machine.
    arithmetic: str = ""
    example: str = ""
    # The `blas_class` of the process that made the plan, if that can have reached the weights.
    planned_with: str = ""

    @staticmethod
    def read(path: Path) -> "Roster":
        try:
            fields = json.loads(path.read_bytes())
            check_format(fields.pop("format"), FORMAT, path)
            return Roster(**fields)
        except FileNotFoundError:
            return Roster()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("%s is damaged, and is passed over: %s", path, error)
            return Roster()

    def write(self, path: Path) -> None:
        if self == Roster():
            path.unlink(missing_ok=True)
            return
        with replacing(path) as partial:
            partial.write_text(json.dumps({"format": FORMAT} | asdict(self)))

    def distrusts(self, workers: Iterable[str]) -> list[str]:
        return [name for name in workers if name in self.dropped]


def fallback_steps(saved: Collection[int], first_answers: Iterable[int]) -> list[int]:
    """The checkpoints to keep in case a worker is caught: the last before each one's first answer.

    Of too many, the one that saves the fewest steps goes first. Its workers fall back on the one before.
    """
    wanted = {max((step for step in saved if step <= first), default=0) for first in first_answers}
    kept = sorted(wanted - {0})
    while len(kept) > _MOST_FALLBACKS:
        kept.remove(min(pairwise([0, *kept]), key=lambda pair: pair[1] - pair[0])[1])
    return kept
