"""Optimisers and schedules. To add an optimiser, write its file and give it a line in OPTIMIZERS."""

from collections.abc import Callable

from croupier.base.choices import split_choice
from croupier.errors import InputError
from croupier.optim.adagrad import adagrad
from croupier.optim.adamw import adamw
from croupier.optim.base import Optimizer
from croupier.optim.ftrl import ftrl
from croupier.optim.lazy_adagrad import lazy_adagrad
from croupier.optim.rowwise_adagrad import rowwise_adagrad
from croupier.optim.sgd import sgd

# What makes each from `--momentum` and the numbers after its name, and what those numbers are.
OPTIMIZERS: dict[str, tuple[Callable[..., Optimizer], tuple[str, ...]]] = {
    "sgd": (sgd, ()),
    "adagrad": (adagrad, ("INITIAL",)),
    "lazy-adagrad": (lazy_adagrad, ("INITIAL",)),
    "rowwise-adagrad": (rowwise_adagrad, ("INITIAL",)),
    "ftrl": (ftrl, ("INITIAL",)),
    "adamw": (adamw, ("B1", "B2")),
}


def parse_optimizer(text: str, momentum: float = 0.0) -> Optimizer:
    name, numbers = split_choice("--optimizer", text)
    if name not in OPTIMIZERS or len(numbers) > len(OPTIMIZERS[name][1]):
        forms = (f"{key}[:{','.join(n)}]" if n else key for key, (_, n) in OPTIMIZERS.items())
        raise InputError(f"--optimizer: {text!r} is not one of {', '.join(forms)}")
    return OPTIMIZERS[name][0](momentum, *numbers)
