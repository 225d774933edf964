"""A job's state as a lease carries it: the master lends, and a worker borrows and gives back."""

from dataclasses import asdict, replace
from typing import Any

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.models.base import Model
from croupier.training.record import RunRecord
from croupier.training.state import Phase, Training


def lend(training: Training) -> Bundle:
    """The arrays are the live ones."""
    reference = {} if training.reference is None else {"reference": training.reference}
    return _state(training, reference, earlier_updates=training.earlier_updates)


def borrow(training: Training, lent: Bundle, model: Model) -> None:
    """On a worker: takes the place of the master's state, with no metrics so far."""
    if training.phase is Phase.INITIALISE:
        training.hold(model.blocks, lent.tensors["weights"])
        training.traits = model.traits
    training.load(lent)
    training.loss = lent.facts["loss"]
    training.history, training.last_good_evaluation = [], None
    training.reference = lent.tensors.get("reference")
    training.earlier_updates = lent.facts["earlier_updates"]
    training.record = RunRecord(**lent.facts["record"])


def give_back(training: Training) -> Bundle:
    good_step, good = training.last_good_evaluation or (None, None)
    tensors = {} if good is None else {"good": good}
    return _state(training, tensors, history=training.history, good=good_step)


def take_back(training: Training, returned: Bundle) -> None:
    """On the master: goes on from where a lease has ended."""
    record, facts = training.record, returned.facts
    training.load(returned)
    training.loss = facts["loss"]
    record.rounds += 1
    record.first_loss = RunRecord(**facts["record"]).first_loss
    for metrics in facts["history"]:
        costs = {"bytes_moved": record.bytes_moved, "bytes_exchanged": record.bytes_exchanged}
        training.history.append(metrics | costs)
        record.bytes_moved = 0
    if "good" in returned.tensors:
        training.last_good_evaluation = facts["good"], returned.tensors["good"].copy()


def _state(training: Training, tensors: dict[str, Array], **facts: Any) -> Bundle:
    record = asdict(replace(training.record, environments=[], first_answers={}))
    facts |= training.facts() | {"loss": training.loss, "record": record}
    return Bundle(training.arrays() | training.sequences.state() | tensors, facts)
