"""Loops that Numba compiles. Numba is slow to import, so that waits until a kernel is first needed.

Each kernel has one signature, so it is compiled once and then loaded from Numba's cache. Fast-math
stays off: it would let the compiler reorder sums. No kernel checks bounds.
"""

from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from croupier.base.intrinsics import import_numba

F = TypeVar("F", bound=Callable[..., Any])
_SUBROUTINES: list[Callable[..., Any]] = []  # that Numba has not yet been told of
_SETTING_UP = Lock()


def _vector(dtype: str, *, readonly: bool = True) -> str:
    return f"Array({dtype}, 1, 'C', readonly={readonly})"


INT, WORD, REAL, FLAG = "int64", "uint64", "float64", "boolean"
INT_PAIR, REAL_PAIR = "UniTuple(int64, 2)", "UniTuple(float64, 2)"
REALS, OFFSETS, INDICES = _vector("float64"), _vector("int64"), _vector("int32")
ROW_NUMBERS = _vector("uint32")
WORDS, WORDS_OUT = _vector("uint64"), _vector("uint64", readonly=False)
REALS_OUT, INDICES_OUT = _vector("float64", readonly=False), _vector("int32", readonly=False)
SINGLES, SINGLES_OUT = _vector("float32"), _vector("float32", readonly=False)
BYTES, BYTES_OUT = _vector("uint8"), _vector("uint8", readonly=False)
index = np.uint64  # spares each look-up Numba's check for a negative index


def subroutine(function: F) -> F:
    """A plain function that kernels may call too."""
    _SUBROUTINES.append(function)
    return function


class Kernel:
    def __init__(self, types: tuple[str, ...], function: Callable[..., Any]) -> None:
        self._signature = f"({', '.join(types)},)"
        self._function = function
        KERNELS.append(self)

    @cached_property
    def compiled(self) -> Any:
        with _SETTING_UP:
            numba = import_numba()
            while _SUBROUTINES:
                numba.extending.register_jitable(error_model="numpy")(_SUBROUTINES.pop())
        compiler = partial(numba.njit, [self._signature], nogil=True, error_model="numpy")
        try:
            return compiler(cache=True)(self._function)
        except Exception:
            # No folder is writable, the disk is full, or the cache is damaged. Numba raises
            # another type for each, and a fault in the kernel itself is raised again here.
            return compiler()(self._function)

    # A call then runs no Python code on its way, which a small step would feel.
    __call__: Any = property(attrgetter("compiled"))


KERNELS: list[Kernel] = []


def function(result: str, *types: str) -> str:
    """The type of an argument that is itself a kernel, passed as its `compiled`."""
    return f"FunctionType({result}({', '.join(types)}))"


def kernel(*types: str) -> Callable[[Callable[..., Any]], Kernel]:
    return partial(Kernel, types)


def has_compiler() -> bool:
    """Whether this process has loaded Numba, so that one more kernel costs little."""
    return bool(import_numba.cache_info().currsize)


def compile_now(*kernels: Kernel | None) -> None:
    """While a job loads, so that its first step does not wait."""
    for each in filter(None, kernels):
        each.compiled  # noqa: B018
