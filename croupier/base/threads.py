"""Iterators that work ahead on other threads. They pay where Arrow, NumPy or a kernel does the work."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from itertools import chain
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each holds a batch in memory, and more would only wait for the one that takes their results.
THREADS = min(os.cpu_count() or 1, 4)


def read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Makes the next item on another thread while the caller works on this one. None is no item."""
    with closing(items), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """As `map`, with results and errors in the same order. A lone item starts no thread."""
    rest, failure = iter(items), list[Exception]()

    def until_failure() -> Generator[T, None, None]:
        try:
            yield from rest
        except Exception as error:
            failure.append(error)

    sound = until_failure()
    with closing(sound):
        first = [item for _, item in zip(range(2), sound, strict=False)]
        if len(first) < 2:
            yield from map(function, first)
        else:
            yield from _on_threads(function, chain(first, sound))
    if failure:
        raise failure[0]


def _on_threads(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Each call has the caller's context, which holds NumPy's `errstate`."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
