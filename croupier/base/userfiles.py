"""The user's own Python files, named as FILE.py:NAME. No path of one ever travels in a request."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from croupier.base.stores import as_address
from croupier.errors import InputError


def split_reference(option: str, text: str) -> tuple[Path, str] | None:
    """The file and the name, or None if `text` is not of that form."""
    if address := as_address(text):
        if address.name.partition(":")[0].endswith(".py"):
            raise InputError(f"{option}: code is never run from object storage. Download {address}")
        return None
    file, _, name = text.rpartition(":")
    if text.endswith(".py"):
        raise InputError(f"{option}: name a function in the file too, as in {text}:NAME")
    if not file.endswith(".py"):
        return None
    if not Path(file).is_file():
        raise InputError(f"{option}: there is no file {file}")
    return Path(file).absolute(), name


def run_file(path: Path) -> tuple[ModuleType, str]:
    """The file as a fresh module, and the SHA-256 of the very bytes that ran."""
    source = path.read_bytes()
    digest = hashlib.sha256(source).hexdigest()
    module = ModuleType(f"croupier_user_{digest[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module, digest


def printing_to_stderr() -> AbstractContextManager[object]:
    """For the user's code, since standard output is the command's own, and may be JSON."""
    return redirect_stdout(sys.stderr)


def function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{Path(str(module.__file__)).name} has no function named {name!r}")
    return function


class Neighbours:
    """While entered, lets a file import the modules beside it, as a script can.

    On exit they leave `sys.modules`, so that the next job imports its own, even of the same name.
    """

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._digests: dict[str, str] = {}

    def __enter__(self) -> None:
        self._earlier = set(sys.modules)
        self._was_on_path = str(self._folder) in sys.path
        if not self._was_on_path:
            sys.path.append(str(self._folder))  # last, so that they hide no library
        # Python takes a .pyc for current after an edit of the same size within the same second.
        self._wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        invalidate_caches()

    def __exit__(self, *_: object) -> None:
        sys.dont_write_bytecode = self._wrote_no_bytecode
        new = [name for name in list(sys.modules) if name.partition(".")[0] not in self._earlier]
        for name in sorted(filter(self.holds, new)):
            if file := getattr(sys.modules.pop(name), "__file__", None):
                self._digests[name] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
        if not self._was_on_path:
            sys.path[:] = [each for each in sys.path if each != str(self._folder)]

    def holds(self, name: str | None) -> bool:
        """Whether this module has been imported from beside the file."""
        package = sys.modules.get((name or "").partition(".")[0])
        if (spec := getattr(package, "__spec__", None)) is None:
            return False
        places = spec.submodule_search_locations or [spec.origin or ""]
        return any(Path(place).parent == self._folder for place in places)

    def version(self, digest: str) -> str:
        """The file's own digest, or one that covers the neighbours that it imported too."""
        if not self._digests:
            return digest
        return hashlib.sha256(json.dumps([digest, self._digests]).encode()).hexdigest()
