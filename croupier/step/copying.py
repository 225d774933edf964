"""Copies a model's state while steps go on, so that a checkpoint of a large table stalls none of them.

The tables are copied as they happen to be. Each step first logs the rows that it is about to change, and
those are then put back in the copy, newest first.
"""

from collections.abc import Mapping

from croupier.base.arrays import Array
from croupier.models.blocks import Table, put_rows


class BackgroundCopy:
    def __init__(self, arrays: Mapping[str, Array], outside_tables: int) -> None:
        """Begin it between updates. At most the last `outside_tables` values of an array change unlogged."""
        self._arrays = arrays
        self._ends = {name: each[-outside_tables:].copy() for name, each in arrays.items()}
        self._log: list[tuple[Array, Table, Array, Array]] = []
        self.is_finished = False

    def about_to_change(self, array: Array, table: Table, rows: Array) -> None:
        self._log.append((array, table, rows, table.of(array).take(rows, axis=0)))

    def finish(self) -> dict[str, Array]:
        """Slow, and for any thread. Gives the arrays as they were when it began."""
        try:
            copies = {id(each): each.copy() for each in self._arrays.values()}
        finally:
            self.is_finished, log, self._log = True, self._log, []
        for array, table, rows, before in log[::-1]:
            put_rows(table.of(copies[id(array)]), rows, before)
        named = {name: copies[id(each)] for name, each in self._arrays.items()}
        for name, end in self._ends.items():
            named[name][len(named[name]) - len(end) :] = end
        return named
