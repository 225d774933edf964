"""What a job under `--init` keeps of the job before it."""

from dataclasses import replace

import numpy as np

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.data.dataset import Dataset, Description
from croupier.data.readers import parent_features
from croupier.errors import InputError
from croupier.job.defaults.labels import LabelCensus, label_text
from croupier.job.defaults.lengths import run_length
from croupier.job.defaults.scaling import fit_scaling
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec, PartialSpec
from croupier.models.layers import split_first_layer
from croupier.models.scaling import Scaling
from croupier.models.signature import Signature


def continued(
    spec: JobSpec, train: Dataset, census: LabelCensus, earlier: Plan
) -> tuple[JobSpec, Signature, str]:
    signature, before = earlier.signature, earlier.spec
    if spec.model not in ("auto", signature.model):
        raise InputError(f"--init holds the model {signature.model}, but --model is {spec.model}")
    then, now = signature.description, train.description
    can_grow = then.is_table and now.is_table and signature.name.family != "torch"
    if now.features != then.features + (len(parent_features(then, now)) if can_grow else 0):
        raise InputError(
            f"--init holds a model of {then.features} features, but the data has {now.features}"
        )
    if can_grow or signature.fields is not None:  # whose new values take spare indices
        signature = replace(signature, description=now)
    if signature.classes and len(new := np.setdiff1d(census.values, signature.classes)):
        label = label_text(train, new[0])
        raise InputError(f"--init holds a model without the class {label}, which the data has")
    for name in ("task", "intercept", "scale"):
        given, held = getattr(spec, name), getattr(before, name)
        if given not in (getattr(JobSpec, name), held):
            raise InputError(
                f"--init holds a model with {name} {held}, which cannot become {given}"
            )
    spec = replace(_keep_options(spec, earlier), intercept=before.intercept, scale=before.scale)
    if signature.scaling and not signature.scaling.factor.all():
        # Columns that never varied before had no say in the model, and may have one now.
        old, fresh = signature.scaling, fit_scaling(train, signature.sparse, spec.intercept)
        offset = np.where(old.factor, old.offset, fresh.offset)
        signature = replace(
            signature, scaling=Scaling(offset, np.where(old.factor, old.factor, fresh.factor))
        )
    why = f"Model {signature.model}, going on from an earlier job's weights."
    if before.order == "uploaded" != spec.order:
        why += " That job's own order function is not kept: to use it, give --order again."
    return spec, signature, why


def _keep_options(spec: JobSpec, earlier: Plan) -> JobSpec:
    """What the user chose is kept. What followed from the earlier data follows from the new."""
    before = earlier.spec
    if isinstance(spec, PartialSpec):
        spec = spec.completed(before)
    if spec.optimizer == "auto" and not spec.momentum and spec.can_keep_update(before):
        spec = replace(spec, optimizer=before.optimizer, momentum=before.momentum)
    kept = {
        "l2",
        "clip",
        *(_unusual_lengths(earlier) if earlier.chosen is None else earlier.chosen),
    }
    if (
        spec.optimizer.partition(":")[0] == before.optimizer.partition(":")[0]
        and earlier.optimizer.default_lr
    ):
        if earlier.chosen is None:
            kept.add("lr")  # its default does not depend on the data
    elif any(
        getattr(spec, name) != getattr(before, name)
        for name in ("optimizer", "momentum", "schedule")
    ):
        kept.discard("lr")  # it was chosen for another update
    if not spec.local_steps:
        kept -= {"outer_lr", "outer_momentum"}
    left_out = (name for name in kept if getattr(spec, name) is None)
    return replace(spec, **{name: getattr(before, name) for name in left_out})


def _unusual_lengths(plan: Plan) -> list[str]:
    """For a plan that does not say what the user chose: the lengths that are not the defaults."""
    spec, signature = plan.spec, plan.signature
    usual = {
        "batch_size": run_length(replace(spec, batch_size=None), signature, plan.rows)[0],
        "epochs": run_length(replace(spec, epochs=None), signature, plan.rows)[1],
    }
    return [name for name, length in usual.items() if length != getattr(spec, name)]


def carried_over(
    state: Bundle, description: Description, added_weights: Array | None = None
) -> Bundle:
    """An earlier job's state, as a job on data of this description starts from it.

    The features that a table has gained start at 0, or as the hashed one that their value has shared,
    unless their `added_weights` are given.
    """
    before, tensors, facts = Plan.from_bundle(state), dict(state.tensors), state.facts
    if before.signature.description.features != description.features:
        assert before.blocks
        parents = parent_features(before.signature.description, description)
        for name, start in ({"weights": 0, "outer_velocity": 0} | before.optimizer.slots).items():
            if (vector := tensors.get(name)) is not None:
                first_layer, _ = split_first_layer(before.blocks, vector)
                added = first_layer[parents]
                added[parents < 0] = start
                if name == "weights" and added_weights is not None:
                    added = added_weights
                tensors[name] = np.insert(vector, first_layer.size, added.ravel())
    for name in before.optimizer.counts:
        tensors[name], facts = np.zeros_like(tensors[name]), facts | {"updates": 0}
    return Bundle(tensors, facts)
