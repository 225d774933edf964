"""Checks the options of a job, before any data is read."""

import difflib
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np

from croupier.base import stores
from croupier.base.stores import Address
from croupier.base.tensorfile import Bundle
from croupier.base.userfiles import split_reference
from croupier.client.result import Result
from croupier.data.reading import ReadOptions, Source
from croupier.data.splits import Split
from croupier.errors import InputError
from croupier.job.keywords import as_keywords, keywords_text, refuse_paths
from croupier.job.plan import Plan
from croupier.job.scheduling import Scheduling
from croupier.job.spec import JobSpec, PartialSpec, parse_local_steps
from croupier.models.base import ModelSetup
from croupier.models.references import (
    DATA_OBJECTS,
    FUNCTIONS,
    family_of,
    name_data,
    name_model,
    refuse_objects,
)
from croupier.orders.custom import OrderFunction, load_order
from croupier.training.attachments import read_state
from croupier.training.folder import STATE

_SPEC_OPTIONS = {each.name for each in fields(JobSpec)} - {"sequences", "reference", "cutoffs"}
_READ_OPTIONS = {each.name for each in fields(ReadOptions) if not each.kw_only}
_SCHEDULING_OPTIONS = {each.name for each in fields(Scheduling)}
_PLAIN_OPTIONS = _SPEC_OPTIONS | _READ_OPTIONS | _SCHEDULING_OPTIONS
JOB_OPTIONS = {"betas", "weight_decay", *FUNCTIONS, *_PLAIN_OPTIONS}
# Only `croupier.train` has these, and it takes them out first.
_PLACE_OPTIONS = {"workers", "address", "credentials", "shared_memory", "device", "wait_s"}
_PLACE_OPTIONS |= {"out", "overwrite", "resume", "progress"}
_COLUMN_LISTS = {"ignore", "categorical", "numeric", "text"}


@dataclass(frozen=True)
class Request:
    """The options, checked. Making one reads no data, so a wrong option is refused at once."""

    spec: JobSpec
    reading: ReadOptions
    setup: ModelSetup = field(default_factory=ModelSetup)  # the user's code, which stays here
    order_function: OrderFunction | None = None
    init: Path | Bundle | None = None  # an earlier job's state, or its file
    earlier: Plan | None = None  # from `init`
    order_file: Path | None = None  # of `order_function`
    scheduling: Scheduling = field(default_factory=Scheduling)
    own_data: dict[Split, str] = field(default_factory=dict)  # the names of the user's data sets

    def for_data(self, data: Source, test: Source | None) -> "Request":
        """With the code of data sets that are the user's own. It runs none of it."""
        setup, names = self.setup, {}
        for split, source in zip(Split, (data, test, self.reading.validation_source), strict=True):
            if source is not None:
                names[split], setup = name_data(source, split.name.lower(), setup)
        if (is_own := any(names.values())) != all(names.values()):
            raise InputError(
                "the training, test and validation data must all be data sets of your own, or none"
            )
        model = (self.earlier.spec if self.earlier else self.spec).model
        if is_own and not model.startswith("torch:"):
            raise InputError(
                "a data set of your own needs a PyTorch model: give --model FILE.py:NAME"
            )
        return replace(self, setup=setup, own_data=names if is_own else {})

    def check_for_cluster(self) -> None:
        refuse_objects(self.setup)
        refuse_paths(self.spec.set)


def parse_options(options: dict[str, Any]) -> Request:
    """Takes the options of `croupier train` that go with the job. None stands for the default."""
    given = {key: x.item() if isinstance(x, np.generic) else x for key, x in options.items()}
    given = {
        name: each for name, each in given.items() if each is not None or name not in FUNCTIONS
    }
    functions = {name: given.pop(name) for name in FUNCTIONS if name in given}
    given["model"], setup = name_model(given.get("model"), functions)
    _expand_shorthands(given)
    for name in given.keys() - _PLAIN_OPTIONS:
        if name in _PLACE_OPTIONS:
            raise InputError(f"the option {name!r} is for croupier.train, and not for this call")
        close = difflib.get_close_matches(name, JOB_OPTIONS | _PLACE_OPTIONS, 1)
        hint = f". Is it {close[0]!r}?" if close else ""
        raise InputError(f"there is no option {name!r}{hint}")
    given = {name: each for name, each in given.items() if each is not None}
    _check_types(given)
    if isinstance(steps := given.get("local_steps"), str):
        given["local_steps"] = parse_local_steps(steps)
    scheduling = Scheduling(**{x: given.pop(x) for x in _SCHEDULING_OPTIONS & given.keys()})
    reading = {name: given.pop(name) for name in _READ_OPTIONS & given.keys()}
    for name in reading.keys() & _COLUMN_LISTS:
        columns = reading[name]
        reading[name] = (columns,) if isinstance(columns, str | int) else tuple(columns)
    order_function = order_file = None
    if callable(given.get("order")):
        order_function = given.pop("order")
    elif order := split_reference("--order", str(given.get("order", ""))):
        order_function, order_file = load_order(*order), order[0]
        del given["order"]
    init = _find_state(result := given.pop("init", None))
    spec, earlier = JobSpec(**given), None
    if init:
        earlier = Plan.from_bundle(init if isinstance(init, Bundle) else read_state(init))
        # Here and not only in the master, since the holdout and an order function need the seed.
        spec = PartialSpec(**given).completed(earlier.spec)
    if isinstance(result, Result) and "model" not in given:
        kept = {
            name: each for name, each in result.setup.objects.items() if name not in DATA_OBJECTS
        }
        setup = replace(result.setup, objects=kept)
    model = earlier.spec.model if earlier else spec.model
    read = ReadOptions(**reading, seed=spec.seed, scale=spec.scale, family=family_of(model, setup))
    read.holdout_rule()
    spec.check_validation(read.validation is not None)
    return Request(spec, read, setup, order_function, init, earlier, order_file, scheduling)


def _find_state(init: Result | str | os.PathLike[str] | Address | None) -> Path | Bundle | None:
    if init is None or isinstance(init, Result):
        return init.state if init else None
    if not (file := stores.location(init) / STATE).is_file():
        raise InputError(f"--init takes the --out folder of a finished job, but there is no {file}")
    if isinstance(file, Path):
        return file
    with stores.reading(file) as copy:
        return read_state(copy)


def _expand_shorthands(given: dict[str, Any]) -> None:
    """Turns the options that the spec has in another form into that form."""
    if (decay := given.pop("weight_decay", None)) is not None:
        if given.get("l2") is not None:
            raise InputError("--weight-decay is another name for --l2: give one")
        given["l2"] = decay
    if (betas := given.pop("betas", None)) is not None:
        if given.get("optimizer") not in (None, "auto", "adamw"):
            raise InputError(f"--betas belongs to --optimizer adamw, not {given['optimizer']}")
        is_listed = isinstance(betas, Iterable) and not isinstance(betas, str)
        given["optimizer"] = f"adamw:{','.join(map(str, betas)) if is_listed else betas}"
    if keywords := given.pop("set", None):
        given["set"] = keywords_text(as_keywords(keywords))


def _check_types(given: dict[str, Any]) -> None:
    wanted: dict[str, Any] = get_type_hints(JobSpec) | get_type_hints(ReadOptions)
    wanted |= get_type_hints(Scheduling)
    wanted |= dict.fromkeys(_COLUMN_LISTS, str | int | Collection)
    wanted |= {
        "order": str | Callable,
        "init": str | os.PathLike | Address | Result,
        "validation": object,
    }
    for name, value in given.items():
        kinds = get_args(wanted[name]) or (wanted[name],)
        if not isinstance(value, (*kinds, int) if float in kinds else kinds):
            named = " or ".join(kind.__name__ for kind in kinds if kind is not type(None))
            raise InputError(f"the option {name} must be {named}, not {type(value).__name__}")
