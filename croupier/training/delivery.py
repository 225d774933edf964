"""Turns a job's weights into the model that it delivers, and the state that another can go on from."""

from dataclasses import replace

import numpy as np

from croupier.base.arithmetic import log
from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.job.keywords import read_keywords
from croupier.models.signature import Signature
from croupier.orders import order_kind
from croupier.training.state import Training


def model_bundle(training: Training) -> Bundle:
    """The model as it stands. It is a copy, which further steps leave alone."""
    return _bundle(training, *training.delivered())


def unfinished_bundle(training: Training, state: str, step: int, weights: Array) -> Bundle:
    """Marked, so that nobody takes it for the job's result."""
    model = _bundle(training, step, weights)
    model.facts["unfinished"] = {"state": state, "step": step, "steps": training.plan.steps}
    return model


def final_state(training: Training) -> Bundle:
    """What `--init` goes on from, and what `--record-order` needs of a held order."""
    plan, parameters = training.plan, training.parameters
    settled = replace(plan, signature=training.signature, whole_columns=None).to_bundle()
    step, weights = training.kept() or (training.step, parameters.iterate())
    tensors = settled.tensors | parameters.slots | {"weights": weights}
    if plan.spec.record_order and order_kind(plan.spec.order).holder:
        epochs = range(-(-training.step // plan.geometry.steps_per_epoch))
        tensors["sequences"] = np.stack([training.sequences(epoch) for epoch in epochs])
    facts = {
        "steps": training.earlier_steps + step,
        "layout": parameters.blocks.to_json(),
        "best": training.kept_metrics,
        "updates": training.earlier_updates + training.step,
    }
    return Bundle(tensors, settled.facts | facts)


def _bundle(training: Training, step: int, weights: Array) -> Bundle:
    plan, blocks, signature = training.plan, training.parameters.blocks, training.signature
    tensors = blocks.unpack(weights, training.earlier_steps + step, training.frozen)
    for name, tensor in tensors.items():
        if np.may_share_memory(tensor, weights):
            tensors[name] = tensor.copy()
    signature = replace(signature, class_weights=())
    if signature.is_linear:
        tensors = _for_raw_rows(signature, tensors["weight"], tensors["bias"])
        signature = replace(signature, scaling=None, label_offset=0.0, label_scale=1.0)
    scaling = signature.scaling
    facts = {
        "signature": signature.to_dict(),
        # Among the facts, so that the tensors are exactly a network's `state_dict`.
        "scaling": scaling and {"offset": scaling.offset, "factor": scaling.factor},
        "labels": signature.labels,
        "commonest_class": plan.commonest_class,
        "model_version": training.record.model_version,
        # A module may draw constants that are not in its state_dict.
        "seed": plan.module_seed,
    }
    if signature.loss.log_link:
        facts["link"] = "log"
    if signature.name.rank:
        facts["rank"] = signature.name.rank
    left_out = {} if training.frozen else {each.name: each.sha256 for each in blocks.frozen}
    if plan.spec.set or left_out or not signature.has_one_label or signature.index_columns:
        facts["module"] = {"set": read_keywords(plan.spec.set), "left_out": left_out}
    return Bundle(tensors, facts)


def _for_raw_rows(signature: Signature, weight: Array, bias: Array) -> dict[str, Array]:
    """Folds the scaling in, so that weight · x + bias is right for anyone who takes the tensors.

    It changes `weight` in place, which may be most of the memory there is.
    """
    if signature.scaling:
        weight *= signature.scaling.factor
        bias = bias - [(each * signature.scaling.offset).sum() for each in weight]
    if signature.loss.log_link:
        return {"weight": weight, "bias": bias + log(signature.label_scale)}
    weight *= (scale := signature.label_scale)
    return {"weight": weight, "bias": bias * scale + signature.label_offset}
