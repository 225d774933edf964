"""What a table's label column holds: numbers, or the names of classes."""

import re
from dataclasses import replace

import numpy as np

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.wording import quoted
from croupier.data.readers.tables import cells
from croupier.data.readers.tables.cells import Batch, Cell
from croupier.errors import InputError, LimitError

NA = "NA"
_SHORT_CODE = re.compile(r"(?!(YES|NO|TRUE|FALSE|POS|NEG|OK|BAD|GOOD|LOW|HIGH)$)[A-Z]{2,5}")


class Label:
    def __init__(self, name: str, numeric: bool | None) -> None:
        """`numeric` is the user's choice, if there is one."""
        self.name, self._chosen = name, numeric
        self._numbers = self._words = 0
        self._first_word: Cell | None = None
        self._values: set[str] = set()  # complete only up to `limits.CLASSES`

    def take(self, batch: Batch, chosen: Array) -> Array:
        """Looks at the marked rows of the batch's first column, and marks those that have a label."""
        batch = replace(batch, columns=batch.columns[:1]).only(chosen)
        coded = cells.categories(column := batch.columns[0], keep_na=True)
        if len(self._values) <= limits.CLASSES + 2:
            self._values.update(coded.texts.to_pylist())
        found = cells.numbers(column, batch.decimal_mark, truth_words=False)
        self._numbers += int(np.count_nonzero(~np.isnan(found.values)))
        self._words += int(np.count_nonzero(found.words))
        if self._words and not self._first_word:
            self._first_word = batch.cell(column, int(found.words.argmax()))
        labelled = chosen.copy()
        labelled[chosen] = ~(coded.missing() | coded.equal(NA))
        return labelled

    def names(self, source: str) -> tuple[str, ...]:
        """The classes, sorted. Empty for numbers."""
        is_numeric = cells.are_numbers(self._numbers, self._words)
        if is_numeric if self._chosen is None else self._chosen:
            if word := self._first_word:
                raise InputError(
                    f"{word.where}: the label {quoted(word.text)} stands among numbers; correct it, "
                    f"or read all labels as text with --categorical {quoted(self.name)}"
                )
            return ()
        names = self._values - {"", NA}
        if len(names) > limits.CLASSES:
            raise LimitError(
                f"{source}: the label {quoted(self.name)} is text with more than the limit of "
                f"{limits.CLASSES:,} different values; is it the right column?"
            )
        # Beside EU and APAC it is North America, and beside YES and NO it is a missing label.
        if 2 * sum(map(bool, map(_SHORT_CODE.fullmatch, names))) > len(names):
            names |= self._values & {NA}
        return tuple(sorted(names))
