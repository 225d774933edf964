"""The user's own Python files, named as FILE.py:NAME. No path of one ever travels in a request."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from croupier.errors import InputError


def split_reference(option: str, text: str) -> tuple[Path, str] | None:
    """The file and the name, or None if `text` is not of that form."""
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


def function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{Path(str(module.__file__)).name} has no function named {name!r}")
    found: Callable[..., Any] = function
    return found
