"""What `tune` searches: `NAME=LOW:HIGH` or `NAME=A,B,C`, as Optuna's distributions."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain, combinations, product
from math import inf
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from croupier.client.request import parse_options
from croupier.errors import InputError
from croupier.job.keywords import as_keywords, parse_value
from croupier.job.plan import Plan

Space = dict[str, BaseDistribution]
_SET = "set."
# Options that leave the rows as they were read. The first take fractions.
_REAL = ("lr", "l2", "l1", "weight_decay", "momentum", "clip", "outer_lr", "outer_momentum")
_OTHERS = (
    "batch_size",
    "epochs",
    "warmup",
    "shards",
    "local_steps",
    "average",
    "intercept",
    "model",
    "optimizer",
    "betas",
    "schedule",
    "order",
    "compress",
)
_LOGARITHMIC_FROM = 10  # the ratio of a range's ends


def parse_space(dimensions: Iterable[str], options: Mapping[str, Any]) -> Space:
    """Refuses a value that no job could take, before any data is read."""
    space: Space = {}
    tried: list[list[dict[str, Any]]] = []
    for each in dimensions:
        name, _, text = each.partition("=")
        name = name.lstrip("-").replace("-", "_")
        if not text or name in space or not (name.startswith(_SET) or name in (*_REAL, *_OTHERS)):
            raise InputError(
                f"--search takes NAME=LOW:HIGH or NAME=A,B,C, with each name once, and not {each!r}. "
                f"NAME is set.ARGUMENT, or one of {', '.join((*_REAL, *_OTHERS))}"
            )
        space[name], examples = _parse_dimension(name, text)
        tried.append([{name: value} for value in examples])
    request = parse_options(dict(options))
    is_pytorch = (request.earlier or request).spec.model.startswith("torch:")
    if changes_keywords(space) and not is_pytorch:
        raise InputError("--search set.ARGUMENT is for the functions of a PyTorch model")
    in_pairs = (a | b for ones, others in combinations(tried, 2) for a, b in product(ones, others))
    for values in chain(*tried, in_pairs):
        if parse_options(with_values(options, values)).setup != request.setup:
            raise InputError(
                "--search model: PyTorch models must be in the file that --model names"
            )
    return space


def _parse_dimension(name: str, text: str) -> tuple[BaseDistribution, list[Any]]:
    ends = [parse_value(each) for each in text.split(":")]
    if len(ends) != 2 or not all(type(each) in (int, float) for each in ends):
        # With | between them, choices may hold commas, as mlp:64,32 does.
        choices = [parse_value(each) for each in text.split("|" if "|" in text else ",")]
        return CategoricalDistribution([json.dumps(each) for each in choices]), choices
    low, high = ends
    if not -inf < low < high < inf:
        raise InputError(f"--search {name}: in {text}, LOW must be below HIGH")
    log = low > 0 and high >= _LOGARITHMIC_FROM * low
    whole = name not in _REAL and isinstance(low + high, int)
    return (IntDistribution if whole else FloatDistribution)(low, high, log=log), ends


def values_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """From a trial's. Choices are JSON there, since Optuna takes no lists. Fractions are rounded, so
    that they can be typed again, and so that the last bits of a CPU's `exp` play no part."""
    return {name: _value_of(each) for name, each in parameters.items()}


def _value_of(parameter: Any) -> Any:
    if isinstance(parameter, str):
        return json.loads(parameter)
    return float(f"{parameter:.3g}") if isinstance(parameter, float) else parameter


def default_space(plan: Plan, options: Mapping[str, Any]) -> Space:
    """The step size and λ around their defaults, unless the user has fixed them."""
    space: Space = {}
    if options.get("lr") is None:
        # A linear model's default for SGD is near the largest that is stable.
        is_near_limit = plan.signature.is_linear and not plan.optimizer.default_lr
        space["lr"] = FloatDistribution(
            plan.lr / 30, plan.lr * (2 if is_near_limit else 10), log=True
        )
    # A default of 0 keeps sparse steps cheap.
    if options.get("l2") is None and options.get("weight_decay") is None and plan.l2:
        ends = (
            (1e-3, 3.0) if plan.optimizer.decoupled else (plan.l2 / 100, min(plan.l2 * 1000, 1.0))
        )
        space["l2"] = FloatDistribution(*ends, log=True)
    if not space:
        raise InputError("--lr and --l2 are fixed, so there is nothing to search. Give --search")
    return space


def with_values(options: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one trial."""
    keywords = {
        name.removeprefix(_SET): each for name, each in values.items() if name.startswith(_SET)
    }
    plain = {name: each for name, each in values.items() if not name.startswith(_SET)}
    return {**options, **plain, "set": as_keywords(options.get("set")) | keywords}


def changes_keywords(space: Space) -> bool:
    return any(name.startswith(_SET) for name in space)


def as_options(values: Mapping[str, Any]) -> list[str]:
    """As `croupier train` takes them."""
    words = []
    for name, value in values.items():
        text = (
            ",".join(map(str, value)) if isinstance(value, list) and name == "betas" else str(value)
        )
        if name.startswith(_SET):
            words += ["--set", f"{name.removeprefix(_SET)}={text}"]
        elif isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words += [f"--{name.replace('_', '-')}", text]
    return words
