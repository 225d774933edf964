"""Builds a user's module, and all that goes with it, from the user's files."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, stream
from croupier.base.wording import ranges
from croupier.errors import InputError
from croupier.models.base import ModelContext, ModelSetup
from croupier.models.blocks import check_left_out
from croupier.models.own_data import DATA_SEED
from croupier.models.pytorch import probe
from croupier.models.pytorch.blocks import tensor_sha256
from croupier.models.pytorch.code import Functions, UserFile, build_module, open_file, sizes_for
from croupier.models.pytorch.hooks import add_scaling
from croupier.models.pytorch.items import Items
from croupier.models.pytorch.objective import Objective
from croupier.models.pytorch.runtime import Runtime
from croupier.models.pytorch.tensors import from_array
from croupier.models.signature import Signature
from croupier.models.traits import Traits


class UserModel:
    """The module and its functions, with the signature that they turn out to need."""

    def __init__(
        self, signature: Signature, context: ModelContext, setup: ModelSetup, runtime: Runtime
    ) -> None:
        self.items: Items | None = None
        with ExitStack() as stack:
            self.file = file = _open(stack, signature, context, setup, runtime)
            self.module = build_module(file, signature, context, runtime)
            sizes = sizes_for(file, signature, context.keywords)
            functions = Functions.of(file, signature)
            if context.own_data:
                loading = runtime.for_loading(file.name)
                self.items = Items(file, signature.name.module, setup, context, loading)
                _choose_collate(self.items, functions)
        least, is_settled = context.whole_columns, context.whole_columns is None
        traits = Traits() if least is None else _index_traits(signature, context, setup, least)
        has_loss = bool(functions.loss or functions.batch_loss)
        summarises = bool(functions.total_metrics)
        traits = replace(traits, raw_targets=has_loss and not is_settled, summarises=summarises)
        self.signature = traits.applied_to(signature)
        self.objective = Objective(functions, self.signature)
        self.objective.always_transforms = _preprocesses(functions, self.signature, runtime)
        self.traits = replace(traits, notes=self._notes(sizes))

    def run_on_made_up_rows(self) -> None:
        _run(self.module, self.objective.functions, self.signature, _made_up_inputs(self.signature))

    def made_up_batch(self) -> Any:
        return _with_targets(self.signature, _made_up_inputs(self.signature))

    def _notes(self, sizes: tuple[Any, ...]) -> tuple[str, ...]:
        signature, names = self.signature, dict(self.objective.functions.names)
        if "transform" in names:
            always = "in evaluation and prediction too, since it draws no random numbers"
            names["transform"] += (
                f" ({always if self.objective.always_transforms else 'in training only'})"
            )
        call = f"{signature.name.function}({', '.join(map(str, sizes))})"
        notes = [f"From {self.file.name}, the job uses {', '.join([call, *names.values()])}."]
        if (columns := signature.index_columns) and signature.fields is None:
            which = (
                "its inputs"
                if len(columns) == signature.features
                else f"{'columns' if len(columns) > 1 else 'column'} {ranges(columns)} (from 0)"
            )
            notes.append(
                f"The module uses {which} as indices, so they reach it unscaled, as {signature.input_dtype}."
            )
        return tuple(notes)


def _open(
    stack: ExitStack,
    signature: Signature,
    context: ModelContext,
    setup: ModelSetup,
    runtime: Runtime,
) -> UserFile:
    if not signature.own_data:
        return stack.enter_context(
            open_file(signature.name.module, setup, runtime, context.module_seed)
        )
    # It may make data at its top, so it runs just as it did on the client.
    loading = runtime.for_loading(setup.file_name(signature.name.module))
    file = stack.enter_context(open_file(signature.name.module, setup, loading, DATA_SEED))
    runtime.adopt_settings()
    return file


def _made_up_inputs(signature: Signature) -> torch.Tensor:
    dtype = getattr(torch, signature.input_dtype or "float32")
    rows = torch.rand(probe.MADE_UP_ROWS, signature.description.features).to(dtype)
    rows[:, list(signature.index_columns)] = rows.new_tensor(signature.least_indices)
    return rows.reshape(-1, *signature.description.row_shape)


def _preprocesses(functions: Functions, signature: Signature, runtime: Runtime) -> bool:
    if not (functions.transform and functions.names["transform"] == "transform"):
        return False
    with runtime.turn(stream(DATA_SEED, Purpose.ESTIMATE), "trying the transform"):
        rows = _made_up_inputs(signature)
        rows = rows if signature.index_columns else 200 * rows - 100  # so that clamping shows
        return probe.is_preprocessing(functions.transform, rows)


def _choose_collate(items: Items, functions: Functions) -> None:
    """The model file's, or else that of the data's file."""
    for file in items.files.values():
        if not functions.collate and callable(found := getattr(file.module, "collate", None)):
            functions.collate, functions.names["collate"] = found, f"collate of {file.name}"
    items.collate = functions.collate


def targets_tensor(signature: Signature, targets: Array) -> torch.Tensor:
    if signature.classes or signature.label_kind == "integers":
        return torch.tensor(targets.astype(np.int64, copy=False))
    return torch.tensor(targets.astype(np.float32).reshape(len(targets), -1))


def _run(
    module: nn.Module, functions: Functions, signature: Signature, inputs: torch.Tensor
) -> Any:
    if not functions.batch_loss:
        return module(inputs)
    return functions.batch_loss(module, _with_targets(signature, inputs))


def _with_targets(signature: Signature, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    zeros = np.zeros(
        len(inputs) if signature.has_one_label else (len(inputs), signature.label_columns)
    )
    return inputs, targets_tensor(signature, zeros)


def _index_traits(
    signature: Signature, context: ModelContext, setup: ModelSetup, least: Array
) -> Traits:
    """Tries a module of its own, so that nothing which the trial does can reach the job."""
    if fields := signature.fields:
        return Traits(tuple(range(len(fields))), (0,) * len(fields), "float64")
    if np.isnan(least).all() and not signature.description.scaled:
        return Traits()
    apart = Runtime(setup.file_name(signature.name.module), "cpu", context.threads)
    with ExitStack() as stack:
        file = _open(stack, signature, context, setup, apart)
        module = build_module(file, signature, context, apart)
        functions = Functions.of(file, signature)
    transform = functions.transform or (lambda rows: rows)
    with apart.turn(stream(DATA_SEED, Purpose.ESTIMATE), "trying the module"), torch.enable_grad():
        module.eval()
        columns, dtype = probe.find_indices(
            lambda rows: _run(module, functions, signature, transform(rows)), signature, least
        )
    return Traits(columns, tuple(int(least[each]) for each in columns), dtype)


def trained_module(
    signature: Signature,
    context: ModelContext,
    setup: ModelSetup,
    tensors: Mapping[str, Array],
    left_out: Mapping[str, str],
    scaling: bool,
) -> tuple[nn.Module, str]:
    """A plain module with a model file's tensors, and its file's version.

    `left_out` has the SHA-256 of each frozen tensor that the model file lacks. With `scaling`, hooks do
    what Croupier does around the module.
    """
    runtime = Runtime(setup.file_name(signature.name.module), "cpu", 1)
    with ExitStack() as stack:
        file = _open(stack, signature, context, setup, runtime)
        module = build_module(file, signature, context, runtime, pages_tables=False)
    with runtime.turn(stream(DATA_SEED, Purpose.ESTIMATE), "loading the trained tensors"):
        state = module.train().state_dict(keep_vars=True)
        check_left_out(
            left_out, {name: tensor_sha256(state[name]) for name in left_out.keys() & state}
        )
        own = {id(state[name]) for name in left_out}
        kept = {name: each for name, each in state.items() if id(each) in own}
        try:
            module.load_state_dict(
                kept | {name: from_array(each) for name, each in tensors.items()}
            )
        except RuntimeError as error:
            raise InputError(f"the saved model does not fit its model file: {error}") from None
    if scaling:
        functions = Functions.of(file, signature)
        preprocesses = _preprocesses(functions, signature, runtime)
        add_scaling(module, signature, functions.transform if preprocesses else None)
    return module.eval(), file.version
