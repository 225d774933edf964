"""Judges several workers' answers to one task.

A majority alone proves nothing, since code that keeps state between batches can make two workers agree
by chance. Such code seldom gives the same answer twice running, though. So an answer wins only if some
worker has repeated it, and has never given another. State that is set once is left to the model's own
replays, which fail the job.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from croupier.base.wording import listed

MOST_WORKERS, MOST_ANSWERS_EACH = 3, 2


class Identity(NamedTuple):
    """A worker, over all its connections."""

    name: str
    instance: int


# The checksums of each worker's answers.
Answers = Mapping[Identity, Sequence[int]]


def differ(answers: Answers) -> bool:
    return len({checksum for each in answers.values() for checksum in each}) > 1


def support(answers: Answers, checksum: int) -> int:
    return sum(checksum in each for each in answers.values())


def is_complete(answers: Answers) -> bool:
    return all(len(each) >= MOST_ANSWERS_EACH for each in answers.values())


def _repeated(answers: Answers) -> set[int]:
    return {each[0] for each in answers.values() if len(each) > 1 and len(set(each)) == 1}


def at_fault(answers: Answers) -> list[Identity]:
    """Empty unless the answers prove it."""
    repeated = _repeated(answers)
    right = [each for each in repeated if support(answers, each) > 1]
    if not right and is_complete(answers):  # the others each contradict themselves
        right = list(repeated)
    if len(right) != 1:
        return []
    return [worker for worker, each in answers.items() if set(each) != set(right)]


def points_to_the_code(answers: Answers) -> bool:
    """Of answers that differ, and prove nothing against any worker."""
    return len(answers) >= MOST_WORKERS or (len(answers) > 1 and not _repeated(answers))


def describe_doubt(answers: Answers, where: str, runs_user_code: bool) -> str:
    """For answers that differ, and prove nothing against any worker."""
    names, state = listed(each.name for each in answers), "code keeps state between batches"
    if points_to_the_code(answers):
        cause = f"The model's {state}" if runs_user_code else "Several of them compute wrongly"
        return f"no two of the workers {names} agree on {where}. {cause}"
    if len(answers) > 1:
        return (
            f"the workers {names} differ on {where}, and there is no third of their arithmetic class "
            "to decide"
        )
    cause = "It computes wrongly" + (f", or the model's {state}" if runs_user_code else "")
    return f"the worker {names} gave two answers for {where}, and no other could check it. {cause}"
