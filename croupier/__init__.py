"""Croupier, a parameter server for synchronous SGD.

    result = croupier.train("data.svm", test="test.svm", workers=2)
    result.model.predict("new.svm")

Names load on first use, so that the master and the worker import only what they need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from croupier.errors import CroupierError, InputError, JobFailedError

if TYPE_CHECKING:
    from croupier.client.client import Client
    from croupier.client.observer import Observer
    from croupier.client.result import Result
    from croupier.inference.loading import load
    from croupier.inference.predictor import Predictor
    from croupier.launch.extend import extend
    from croupier.launch.train import train

__all__ = [
    "Client",
    "CroupierError",
    "InputError",
    "JobFailedError",
    "Observer",
    "Predictor",
    "Result",
    "extend",
    "load",
    "train",
]

_HOMES = {
    "Client": "client.client",
    "Observer": "client.observer",
    "Predictor": "inference.predictor",
    "Result": "client.result",
    "extend": "launch.extend",
    "load": "inference.loading",
    "train": "launch.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'croupier' has no attribute {name!r}")
    return getattr(import_module(f"croupier.{_HOMES[name]}"), name)
