"""Runs the user's files, and finds and calls the functions in them."""

import hashlib
import inspect
import re
import symtable
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from croupier.base.randomness import Purpose, stream
from croupier.base.userfiles import Neighbours, run_file
from croupier.errors import InputError
from croupier.models.base import ModelContext, ModelSetup, ModelUnavailableError
from croupier.models.names import OBJECTS
from croupier.models.pytorch.fields import SplitFields, field_sizes
from croupier.models.pytorch.runtime import Runtime
from croupier.models.pytorch.tables import paging_tables
from croupier.models.references import asks_for_fields
from croupier.models.signature import Signature

Function = Callable[..., Any]
_COUNTS_OUTPUTS = re.compile(
    r"(^|_)(n|num)?(out|outputs?|class|classes|labels|targets)(_|$)", re.IGNORECASE
)


@dataclass
class UserFile:
    module: ModuleType
    path: Path | None = None  # None for objects
    neighbours: Neighbours | None = None
    version: str = ""  # complete once the file is closed
    keywords_taken: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.path.name if self.path else "your code"

    def function(self, name: str) -> Function:
        found: Any = getattr(self.module, name, None)
        # A job may call what the operator wrote, but not whatever that happens to import.
        home = getattr(found, "__module__", None)
        is_own = home == self.module.__name__ or not self.neighbours or self.neighbours.holds(home)
        if not (callable(found) and (is_own or isinstance(found, partial))):
            raise ModelUnavailableError(f"{self.name} defines no function named {name!r}")
        return found  # type: ignore[no-any-return]

    def call(self, name: str, keywords: Mapping[str, Any], *positional: Any) -> Any:
        """Hands it those of the keywords that it takes."""
        function = self.function(name)
        parameters = inspect.signature(function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        taken = {key: each for key, each in keywords.items() if takes_all or key in parameters}
        self.keywords_taken.update(taken)
        try:
            inspect.signature(function).bind(*positional, **taken)
        except TypeError as error:
            raise InputError(
                f"{self.name}: cannot call {name}: {error}. Give its arguments defaults, or --set them"
            ) from None
        return function(*positional, **taken)

    def uses(self, name: str) -> bool:
        """Whether the file's own code refers to this global."""
        if self.path is None:
            return False
        scopes = [symtable.symtable(decode_source(self.path.read_bytes()), self.name, "exec")]
        for scope in scopes:
            scopes += scope.get_children()
        symbols = [each.lookup(name) for each in scopes if name in each.get_identifiers()]
        return any(each.is_global() and each.is_referenced() for each in symbols)


@contextmanager
def open_file(name: str, setup: ModelSetup, runtime: Runtime, seed: int) -> Iterator[UserFile]:
    """Runs the file of that name. While it is open, it may import the modules beside it."""
    path = setup.file(name)
    # PyTorch allows this call once in a process, and has no way to undo it.
    ignoring_interop = patch.object(torch, "set_num_interop_threads")
    with runtime.turn(stream(seed, Purpose.INITIAL_WEIGHTS, step=1), "loading"), ignoring_interop:
        if path is None:
            module = ModuleType(OBJECTS)
            vars(module).update(setup.objects)
            yield UserFile(module, version=_version_of(setup.objects))
            return
        with (neighbours := Neighbours(path)):
            module, digest = run_file(path)
            runtime.adopt_settings()
            yield (file := UserFile(module, path, neighbours))
        file.version = neighbours.version(digest)


def _version_of(objects: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for _, each in sorted(objects.items()):
        with suppress(OSError, TypeError):  # typed at a prompt, or no function
            digest.update(inspect.getsource(each).encode())
    return digest.hexdigest()


def build_module(
    file: UserFile,
    signature: Signature,
    context: ModelContext,
    runtime: Runtime,
    pages_tables: bool = True,
) -> nn.Module:
    name = signature.name.function
    sizes = sizes_for(file, signature, context.keywords)
    # Seeded anew, so that a torch.manual_seed at the top of the file does not defeat --seed.
    with runtime.turn(stream(context.module_seed, Purpose.INITIAL_WEIGHTS), "building the module"):
        with paging_tables() if pages_tables else nullcontext():
            module = file.call(name, context.keywords, *sizes)
        runtime.adopt_settings()
    if not isinstance(module, nn.Module):
        kind = type(module).__name__
        raise InputError(f"{file.name}: {name} must return a torch.nn.Module, not {kind}")
    if signature.fields is not None:
        module.register_forward_pre_hook(SplitFields(len(signature.fields)))
    return module


def sizes_for(file: UserFile, signature: Signature, keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """The numbers of features and outputs, if the model's function asks for them."""
    name = signature.name.function
    every = inspect.signature(file.function(name)).parameters.values()
    free = [x for x in every if x.kind <= x.POSITIONAL_OR_KEYWORD and x.name not in keywords]
    if asks_for_fields([each.name for each in free]):
        return field_sizes(signature, file.name)
    required = sum(each.default is each.empty for each in free)
    if signature.own_data:
        if required >= 2 and not (signature.features and signature.outputs):
            raise InputError(
                f"{file.name}: {name} takes the numbers of features and outputs, which only pairs "
                "of arrays have. Give its arguments defaults, or --set them"
            )
        wanted = required >= 2
    else:  # as in `net(features=784, classes=10)`, but not `net(width=64, depth=2)`
        named = len(free) >= 2 and (required or _COUNTS_OUTPUTS.search(free[1].name))
        wanted = bool(named) or any(each.kind is each.VAR_POSITIONAL for each in every)
    return (signature.features, signature.outputs) if wanted else ()


@dataclass
class Functions:
    """What a model file may define beside its model. docs/own-data.md says what each takes."""

    collate: Function | None = None
    transform: Function | None = None
    loss: Function | None = None
    batch_loss: Function | None = None
    batch_metrics: Function | None = None
    total_metrics: Function | None = None
    names: dict[str, str] = field(default_factory=dict)  # of each in its file

    @staticmethod
    def of(file: UserFile, signature: Signature) -> "Functions":
        found = Functions()
        for kind in (each.name for each in fields(Functions) if each.name != "names"):
            own = f"{signature.name.function}_{kind}"
            name = own if hasattr(file.module, own) else kind
            if callable(function := getattr(file.module, name, None)):
                setattr(found, kind, function)
                found.names[kind] = name
        if found.batch_loss:
            found.drop("loss")
        if not signature.own_data:
            found.drop("collate")
        # It is also the usual name for what a data set or a module applies by itself.
        if found.names.get("transform") == "transform" and (
            signature.own_data or file.uses("transform")
        ):
            found.drop("transform")
        return found

    def drop(self, kind: str) -> None:
        setattr(self, kind, None)
        self.names.pop(kind, None)
