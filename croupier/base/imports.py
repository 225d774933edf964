"""Keeps libraries from importing large ones only to see whether they are installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident


class _Refusal:
    def __init__(self, module: str) -> None:
        self._module, self._thread = module, get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == self._module and get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Meanwhile the module seems absent to this thread, unless it has been imported already."""
    # New lists, since another thread may be going through the old one.
    sys.meta_path = [refusal := _Refusal(module), *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not refusal]
