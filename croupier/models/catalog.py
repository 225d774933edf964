"""Builds the model that a signature names."""

from croupier.models.base import Equipment, Model, ModelUnavailableError
from croupier.models.layers import Layers
from croupier.models.signature import Signature


def make_model(signature: Signature, seed: int, equipment: Equipment) -> Model:
    if signature.name.family == "torch":
        raise ModelUnavailableError(f"{signature.model} is not installed here")
    return Layers(signature, seed)
