"""Turns a job spec into a plan. The result depends on the data and the spec, and on nothing else."""

from dataclasses import replace
from math import inf, log, sqrt

import numpy as np

from croupier import limits
from croupier.base.tensorfile import Bundle
from croupier.base.wording import counted
from croupier.data.dataset import Dataset
from croupier.data.rows import Csr
from croupier.errors import InputError
from croupier.job.defaults import modules
from croupier.job.defaults.continuing import continued
from croupier.job.defaults.labels import (
    LabelCensus,
    check_counts,
    choose_model,
    class_weights,
    take_census,
)
from croupier.job.defaults.ladders import settle
from croupier.job.defaults.lengths import LARGE_ROWS, size_the_run
from croupier.job.defaults.overlap import sample_hashes
from croupier.job.defaults.refining import refine
from croupier.job.defaults.rounds import describe_rounds, resolve_rounds
from croupier.job.defaults.scaling import fit_scaling
from croupier.job.defaults.step_sizes import StepSizes
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec
from croupier.models.layers import layer_blocks
from croupier.models.signature import Signature
from croupier.orders import Geometry, order_kind

# Rows with at most this share of non-zeros reach the model sparse.
_SPARSE_FOR_LINEAR, _SPARSE_FOR_NETWORKS = 0.2, 0.02
_FROM_THE_DATA = ("batch_size", "epochs", "lr", "outer_lr", "outer_momentum")


def resolve(
    spec: JobSpec,
    train: Dataset,
    test: Dataset | None,
    state: Bundle | None = None,
    validation: Dataset | None = None,
) -> Plan:
    """`state` is that of the job that `--init` continues."""
    earlier = Plan.from_bundle(state) if state else None
    census = take_census(train.rows)
    scored = {"test": test, "validation": validation}
    others = {name: each for name, each in scored.items() if each is not None}
    spec.check_validation(validation is not None)
    modules.check_model(spec, train, others, earlier)
    if earlier:
        spec, signature, why = continued(spec, train, census, earlier)
    else:
        signature, why = _fit_signature(spec, train, census)
    _check_fit(spec, signature, train, others)
    signature = replace(signature, class_weights=class_weights(spec, signature, census))
    chosen = tuple(name for name in _FROM_THE_DATA if getattr(spec, name) is not None)
    spec = replace(spec, clip=spec.clip or None)
    mean_weight = 1.0 if train.rows.weights is None else float(train.rows.weights.mean())
    if not 0 < mean_weight < inf:
        raise InputError("--weight: the rows' weights must add up to a finite number above 0")
    task = (
        "classification" if signature.classes else modules.TASKS.get(signature.label_kind, "auto")
    )
    task = "regression" if signature.has_one_label and not signature.classes else task
    given = replace(spec, model=signature.model, task=task)
    spec = size_the_run(given, signature, len(train))
    if spec.eval_rows is None and signature.own_data and len(train) > modules.SCORED_ITEMS:
        spec = replace(spec, eval_rows=modules.SCORED_ITEMS)
    assert spec.batch_size and spec.epochs
    geometry = Geometry(len(train), spec.shards, spec.batch_size)
    steps = spec.epochs * geometry.steps_per_epoch
    evaluations = spec.epochs + (steps // spec.eval_every if spec.eval_every else 0)
    limits.check("evaluations, from --epochs and --eval-every", evaluations, limits.EVALUATIONS)
    divides_by_l2 = spec.schedule == "mishchenko" or (
        spec.schedule == "strongly-convex" and not spec.lr
    )
    if divides_by_l2 and not spec.l2:
        raise InputError(f"--schedule {spec.schedule} needs --l2 above 0")
    step_sizes = StepSizes(train, signature, mean_weight)
    if state and earlier:
        piloted = refine(given, step_sizes.completed(spec), train, signature, state, earlier)
    else:
        piloted = settle(given, spec, train, signature, step_sizes)
    stable_lr = inf if given.lr else step_sizes.stable_locally(piloted.spec)
    spec = resolve_rounds(piloted.spec, geometry, not given.lr, stable_lr)
    plan = Plan(
        spec=spec,
        signature=signature,
        dataset=train.id,
        test_dataset=test.id if test else "",
        rows=len(train),
        test_rows=len(test) if test else 0,
        entries_per_row=train.nonzeros / len(train),
        mean_row_weight=mean_weight,
        commonest_class=_commonest_class(signature, census),
        untrained_loss=_untrained_loss(signature, census, train),
        notes=(why, _describe(spec, geometry) + piloted.note),
        beats_guessing=piloted.beats_guessing,
        added_weights=piloted.added_weights,
        label_entropy=_entropy(signature, census),
        earlier_rows=earlier.rows_so_far - len(train) * (train.id in earlier.trained_rows)
        if earlier
        else 0,
        chosen=chosen,
        validation_dataset=validation.id if validation else "",
        validation_rows=len(validation) if validation else 0,
        trained_rows=sample_hashes(train, earlier.trained_rows if earlier else {}),
    )
    return (
        modules.completed(plan, [train, *others.values()], earlier)
        if signature.name.family == "torch"
        else plan
    )


def _describe(spec: JobSpec, geometry: Geometry) -> str:
    assert spec.epochs
    length = f"{counted(spec.epochs, 'epoch')} of {counted(geometry.steps_per_epoch, 'step')}"
    warmup = f", after {counted(spec.warmup, 'step')} of warm-up" if spec.warmup else ""
    summary = (
        f"{length}, each {counted(spec.shards, 'shard')} × "
        f"{spec.batch_size} rows in {spec.order} order; {spec.optimizer} with lr {spec.lr:.3g} "
        f"({spec.schedule}{warmup}) and L2 {spec.l2:.3g}.{describe_rounds(spec)}"
    )
    if geometry.rows >= LARGE_ROWS:
        summary += " Large data gets bigger batches and fewer epochs."
    if spec.eval_rows and spec.eval_rows < geometry.rows:
        summary += f" Training scores are those of about {counted(spec.eval_rows, 'row')}."
    return summary


def _fit_signature(spec: JobSpec, train: Dataset, census: LabelCensus) -> tuple[Signature, str]:
    if not modules.has_one_label(train):
        return modules.fit_signature(spec, train)
    model, classes, why = choose_model(spec, train, census)
    signature = Signature(model, train.description, classes, spec.intercept, sparse=False)
    if signature.name.family != "torch":
        size = layer_blocks(signature).size * signature.dtype.itemsize
        limits.check(f"bytes in the model {model}", size, limits.MODEL_BYTES)
        density = train.nonzeros / (len(train) * train.description.features)
        threshold = _SPARSE_FOR_LINEAR if signature.is_linear else _SPARSE_FOR_NETWORKS
        is_one_hot = train.description.is_table and isinstance(train.rows.features, Csr)
        is_sparse = density <= threshold or (signature.is_linear and is_one_hot)
        is_sparse |= signature.name.family == "fm"
        signature = replace(signature, sparse=is_sparse)
    if spec.scale == "auto" and not train.description.scaled:
        signature = replace(signature, scaling=fit_scaling(train, signature.sparse, spec.intercept))
    if not census.variance + census.mean * census.mean < inf:
        raise InputError("the labels are too large to square")
    if signature.loss.log_link:  # so that a model of zeros predicts the mean
        scaled = spec.scale == "auto" and spec.intercept and census.mean > 0
        signature = replace(signature, label_scale=census.mean if scaled else 1.0)
    elif spec.scale == "auto" and not classes:
        offset = census.mean if spec.intercept else 0.0
        spread = sqrt(census.variance + np.square(census.mean - offset))
        signature = replace(signature, label_offset=offset, label_scale=spread or 1.0)
    return signature, why


def _check_fit(
    spec: JobSpec, signature: Signature, train: Dataset, others: dict[str, Dataset]
) -> None:
    if order_kind(spec.order).adaptive and not signature.is_linear:
        raise InputError(
            f"--order {spec.order} needs each row's gradient, which only the linear models "
            f"give cheaply, not {signature.model}. Use --order global"
        )
    check_counts(signature, [train, *others.values()])
    for name, data in others.items():
        ours, theirs = train.description, data.description
        if theirs.features != ours.features:
            raise InputError(f"the {name} data has {theirs.features} features, not {ours.features}")
        if theirs.label_names[: len(ours.label_names) or None] != ours.label_names:
            raise InputError(f"the {name} data's label names must start with the training data's")


def _commonest_class(signature: Signature, census: LabelCensus) -> int:
    return (
        signature.classes.index(census.values[census.weights.argmax()]) if signature.classes else 0
    )


def _entropy(signature: Signature, census: LabelCensus) -> float:
    weights = signature.row_weights(census.values, census.weights) if signature.classes else None
    if weights is None:
        return 0.0
    return -sum(each * log(each) for each in (weights / weights.sum()).tolist() if each)


def _untrained_loss(signature: Signature, census: LabelCensus, train: Dataset) -> float:
    if not signature.has_one_label:
        return 0.0  # the first step's loss stands in
    if signature.loss.log_link:
        targets = signature.targets(train.rows.labels)
        return float(signature.loss.evaluate(np.zeros((len(train), 1)), targets)[0].mean())
    if signature.classes:
        return log(len(signature.classes))
    return float(
        (census.variance + (census.mean - signature.label_offset) ** 2)
        / signature.label_scale**2
        / 2
    )
