"""A job's state as a checkpoint holds it. Taking one changes nothing, not even the weights' lazy form."""

from collections.abc import Callable
from dataclasses import asdict, replace

from croupier.base.tensorfile import Bundle
from croupier.models.traits import Traits
from croupier.training.state import Training


def begin_snapshot(training: Training) -> Callable[[], Bundle]:
    """What it returns gives a copy of this moment's state. That may be slow, and steps may go on."""
    live = training.parameters.state()
    tensors = {name: array.copy() for name, array in training.arrays().items() if name not in live}
    tensors |= training.sequences.state()
    copy_parameters = training.parameters.begin_copy()
    # "layout" and "ledger" are format 1's names for the blocks and the record.
    facts = training.facts() | {
        "layout": training.parameters.blocks.to_json(),
        "traits": asdict(training.traits),
        "has_frozen": bool(training.frozen) or training.lacks_frozen,
        "history": list(training.history),
        "ledger": asdict(training.record),
    }
    return lambda: Bundle(copy_parameters() | tensors, facts)


def restore(training: Training, snapshot: Bundle) -> None:
    facts = snapshot.facts
    training.hold(training.stored_blocks(snapshot), snapshot.tensors["weights"])
    training.load(snapshot)
    training.history = list(facts["history"])
    training.traits = Traits.from_dict(facts.get("traits", {}))
    training.loss = training.history[-1]["objective"] if training.history else 0.0
    # Format 1 lacks the rounds, and the first penalty, for which that of these weights stands in.
    training.record = replace(training.record, **{"rounds": training.step} | facts["ledger"])
