"""Builds the model that a signature names. PyTorch is imported only for a model that needs it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from croupier.base.arrays import Array
from croupier.errors import InputError, JobFailedError
from croupier.models.base import Model, ModelContext, ModelSetup, ModelUnavailableError
from croupier.models.dense_linear import DenseLinear
from croupier.models.factorization import Factorization
from croupier.models.layers import Layers
from croupier.models.names import parse_model
from croupier.models.own_data import OwnData
from croupier.models.signature import Signature
from croupier.models.sparse_linear import SparseLinear


def make_model(signature: Signature, context: ModelContext, setup: ModelSetup) -> Model:
    if signature.name.family == "fm":
        return Factorization(signature, context)
    if signature.is_linear:
        return (SparseLinear if signature.sparse else DenseLinear)(signature, context)
    if signature.name.family == "mlp":
        return Layers(signature, context)
    _require_pytorch(setup.file_name(signature.name.module))
    from croupier.models.pytorch.model import TorchModel

    return TorchModel(signature, context, setup)


def describe_own_data(name: str, setup: ModelSetup, keywords: Mapping[str, Any]) -> OwnData:
    """Builds a user's data set in this process, and takes its fingerprint."""
    _require_pytorch(setup.file_name(parse_model(name).module))
    from croupier.models.pytorch.items import describe

    with borrowed_process(name):
        try:
            return describe(name, setup, keywords)
        except JobFailedError as error:  # no job has begun
            raise InputError(str(error)) from error


def make_module(
    signature: Signature,
    context: ModelContext,
    setup: ModelSetup,
    tensors: Mapping[str, Array],
    left_out: Mapping[str, str],
    scaling: bool,
) -> tuple[Any, str]:
    """As `pytorch.building.trained_module`."""
    _require_pytorch(setup.file_name(signature.name.module))
    from croupier.models.pytorch.building import trained_module

    with borrowed_process(signature.model):
        return trained_module(signature, context, setup, tensors, left_out, scaling)


def _require_pytorch(file_name: str) -> None:
    if not find_spec("torch"):
        raise ModelUnavailableError(
            f"{file_name} needs PyTorch, which is not installed. Install Croupier's extra `torch`"
        )


def preload_pytorch() -> None:
    with suppress(Exception):  # `make_model` meets the same error, and reports it with its job
        import_module("croupier.models.pytorch.model")


def borrowed_process(model: str) -> AbstractContextManager[None]:
    """Goes around the use of a model in the user's own process, and leaves that as it was."""
    if not model.startswith("torch:") or not find_spec("torch"):
        return nullcontext()
    from croupier.models.pytorch.runtime import borrowed

    return borrowed()
