"""Turns what a user gives as a model or a data set into a name, and the setup that resolves it.

Only the name goes into a job. Files and objects stay in this process, or with its local workers.
"""

import ast
import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from croupier.base.userfiles import split_reference
from croupier.errors import InputError
from croupier.models.base import ModelSetup, ModelUnavailableError
from croupier.models.names import LINEAR, OBJECTS, ModelName, parse_model

# What `croupier.train` takes as objects. Those whose names scripts use for nothing else are also
# looked for beside the model's definition, as in a file.
_FOUND_BESIDE = ("collate", "batch_loss", "batch_metrics", "total_metrics")
FUNCTIONS = ("loss", *_FOUND_BESIDE)
DATA_OBJECTS = {
    "train_data": "the data set",
    "test_data": "the test data",
    "validation_data": "the validation data",
}


def _is_from(value: object, module: str) -> bool:
    """Without importing that module."""
    return any(kind.__module__.startswith(module) for kind in type(value).__mro__)


def family_of(model: str, setup: ModelSetup) -> str:
    """What a table is read for: see `ReadOptions`."""
    if model == "auto" or model in LINEAR:
        return "linear"
    name = parse_model(model)
    wants_fields = name.family == "torch" and asks_for_fields(_parameters_of(name, setup))
    return "fields" if wants_fields else name.family


def name_model(model: Any, functions: Mapping[str, Any]) -> tuple[Any, ModelSetup]:
    """Anything that is neither FILE.py:NAME nor callable comes back as it is."""
    if callable(model):
        name = getattr(model, "__name__", "")
        name = name if name.isidentifier() else "model"
        build = (lambda: deepcopy(model)) if _is_from(model, "torch.nn.") else model
        method = getattr(model, "forward", model)
        beside = getattr(method, "__globals__", {})
        found = {each: beside[each] for each in _FOUND_BESIDE if callable(beside.get(each))}
        return f"torch:{OBJECTS}.{name}", ModelSetup(objects={**found, **functions, name: build})
    if functions:
        raise InputError(
            f"the option {min(functions)} goes with a model that is given as an object. A model "
            "file defines it by that name"
        )
    if reference := split_reference("--model", str(model)):
        return _name_of(*reference), ModelSetup((reference[0],))
    return model, ModelSetup()


def asks_for_fields(parameters: Sequence[str]) -> bool:
    """Whether a model's function takes a table's categories as indices, and its numbers beside them."""
    return list(parameters[:2]) == ["categories", "numbers"]


def _parameters_of(name: ModelName, setup: ModelSetup) -> list[str]:
    """The names of the function's parameters, if they show without running its file."""
    with suppress(
        ModelUnavailableError, OSError, SyntaxError, ValueError
    ):  # for a worker to report
        if (path := setup.file(name.module)) is None:
            return list(inspect.signature(setup.objects[name.function]).parameters)
        found = _defined(ast.parse(path.read_bytes()), name.function)
        if is_class := isinstance(found, ast.ClassDef):
            found = _defined(found, "__init__")
        if isinstance(found, ast.FunctionDef):
            return [each.arg for each in (*found.args.posonlyargs, *found.args.args)][is_class:]
    return []


def _defined(scope: Any, name: str) -> ast.stmt | None:
    return next((x for x in scope.body[::-1] if getattr(x, "name", "") == name), None)


def name_data(source: Any, role: str, setup: ModelSetup) -> tuple[str, ModelSetup]:
    """The name is empty unless `source` is a user's own data set. `role` names its split."""
    if isinstance(source, str | os.PathLike):
        if not (reference := split_reference("the data", os.fsdecode(source))):
            return "", setup
        path, files = reference[0], setup.model_files
        if any(each.stem == path.stem and not each.samefile(path) for each in files):
            raise InputError(f"two different files are named {path.name}: rename one")
        known = any(each.stem == path.stem for each in files)
        return _name_of(*reference), setup if known else replace(setup, model_files=(*files, path))
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    is_plain = isinstance(source, tuple | list | bytes | Mapping) or hasattr(source, "shape")
    is_items = isinstance(source, list) and isinstance(next(iter(source), None), tuple | Mapping)
    if (
        is_items
        or _is_from(source, "torch.utils.data")
        or (is_indexed and not is_plain and not _is_frame(source))
    ):
        name = f"{role}_data"
        return f"torch:{OBJECTS}.{name}", replace(
            setup, objects={**setup.objects, name: lambda: source}
        )
    return "", setup


def _is_frame(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "__array__")


def _name_of(path: Path, function: str) -> str:
    parse_model(name := f"torch:{path.stem}.{function}")
    return name


def refuse_objects(setup: ModelSetup) -> None:
    """For a job that other processes compute."""
    if not setup.objects:
        return
    things = [
        DATA_OBJECTS.get(name, name if name in FUNCTIONS else "the model") for name in setup.objects
    ]
    raise InputError(
        f"other processes cannot be handed objects, and no code travels to them. Move {', '.join(things)} "
        "into a file, with a function that returns each model or data set, and name those: "
        'train("job.py:data", model="job.py:build"). Or train in this process, with workers=0'
    )
