"""Keeps a few new rows, under `--init`, from replacing what many earlier rows have taught the model."""

from dataclasses import replace
from math import sqrt

import numpy as np

from croupier.base.tensorfile import Bundle
from croupier.data.dataset import Dataset
from croupier.job.defaults.continuing import carried_over
from croupier.job.defaults.ladders import Piloted, at_rung, is_lower, shortened
from croupier.job.defaults.pilot import (
    FEWEST_ROWS,
    NetworkPilot,
    Pilot,
    SparsePilot,
    Start,
    sample_size,
)
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec
from croupier.models.signature import Signature
from croupier.optim import parse_optimizer
from croupier.optim.schedules import anneals

_RUNGS = range(-9, 2)
_MOST_EPOCHS = 100


def refine(
    given: JobSpec,
    spec: JobSpec,
    train: Dataset,
    signature: Signature,
    state: Bundle,
    earlier: Plan,
) -> Piloted:
    """`spec` has the step size that would suit the new rows alone. `state` is the earlier job's."""
    share = len(train) / (len(train) + earlier.rows_so_far)
    is_new = train.id != earlier.dataset and train.id not in earlier.trained_rows
    is_built_in = signature.name.family != "torch"
    if given.lr or share >= 0.5 or not (is_new and is_built_in and anneals(spec.schedule)):
        return Piloted(spec)
    assert spec.lr and spec.epochs
    added_weights, known = None, earlier.signature.description.features
    if signature.description.features > known:
        # Steps long enough to learn these would drag the other weights along.
        start = _start(spec, carried_over(state, signature.description))
        prior = (spec.l2 or 0) * earlier.rows
        added_weights = NetworkPilot(train, signature, start).fit_new_features(known, prior)
    optimizer = parse_optimizer(spec.optimizer, spec.momentum)
    is_lazy, is_table = optimizer.is_lazy(spec.l2 or 0), signature.description.is_table
    if signature.name.rank and sample_size(train, signature) < len(train):
        # Its new features have been fitted to the sample, on which no further step would seem to help.
        epochs, lr = spec.epochs, spec.lr * sqrt(share)
    elif len(train) >= FEWEST_ROWS and (is_table if signature.is_network else is_lazy):
        start = _start(spec, carried_over(state, signature.description, added_weights))
        pilot = (NetworkPilot if signature.is_network else SparsePilot)(train, signature, start)
        epochs = given.epochs or min(shortened(spec, pilot).epochs or 1, _MOST_EPOCHS)
        lr = _shortest_step(replace(spec, epochs=epochs), pilot)
    else:
        epochs = given.epochs or min(spec.epochs, earlier.epochs)
        lr = spec.lr * (sqrt(share) if given.epochs else share)
    note = f" The steps are shortened, as these are {share:.1%} of all the model's rows."
    refined = replace(spec, lr=lr, epochs=epochs)
    return Piloted(refined, note if lr < spec.lr else "", added_weights=added_weights)


def _start(spec: JobSpec, state: Bundle) -> Start:
    optimizer = parse_optimizer(spec.optimizer, spec.momentum)
    keeps_slots = optimizer.finds_its_slots(state.tensors)
    slots = [state.tensors[name] for name in optimizer.slots if keeps_slots]
    return Start(state.tensors["weights"], slots, int(state.facts["updates"]) * keeps_slots)


def _shortest_step(spec: JobSpec, pilot: Pilot) -> float:
    """That does not do clearly worse than the best."""
    ladder = [at_rung(spec.lr, rung) for rung in _RUNGS]
    if pilot.signature.is_linear and not parse_optimizer(spec.optimizer, spec.momentum).default_lr:
        ladder.pop()  # SGD's default is the longest that is stable
    losses = [pilot.losses(replace(spec, lr=lr)) for lr in ladder]
    best = min(losses, key=np.mean)
    return next(lr for lr, each in zip(ladder, losses, strict=True) if not is_lower(best, each))
