"""Keeps partition columns from changing what `--label -1` means, or which label is guessed."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from croupier.base.wording import listed, quoted
from croupier.data.dataset import Description
from croupier.data.readers.sources import Located
from croupier.data.readers.tables import names, selection
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.table import Table
from croupier.data.reading import Notify, ReadOptions
from croupier.errors import InputError

_LISTS = ("ignore", "categorical", "numeric", "text")


def for_fitting(data: Located, table: Table, options: ReadOptions, notify: Notify) -> ReadOptions:
    if not table.from_folders:
        return options
    notify(f"{data.name}: read {listed(table.from_folders)} from the folders' names.")
    shifted = _counting_from_files_end(options, table.columns, len(table.from_folders))
    if options.label is not None:
        return shifted
    with suppress(InputError):  # as if the files name one label and the folders another
        if (found := selection.select(table, shifted)).guessed_why == "by its name":
            return shifted

    def in_files(option: str, *choices: str | int | None) -> tuple[str, ...]:
        named = (
            names.chosen(option, x, table.columns, table.name) for x in choices if x is not None
        )
        return tuple(name for name in named if name not in table.from_folders)

    aside = in_files("--ignore", *shifted.ignore) + in_files("--weight", shifted.weight)
    own = Table(replace(data, depth=None))
    found = selection.select(own, ReadOptions(ignore=aside))
    notify(f"{data.name}: took {quoted(found.label)} for the label, {found.guessed_why}.")
    return replace(shifted, label=found.label)


def for_model(data: Located, options: ReadOptions, like: Description) -> ReadOptions:
    """Under `--init`, where positions count in the model's table."""
    if not (data.paths and "=" in str(data.paths[0])):  # which saves opening every part once more
        return options
    encoding = Encoding.from_dict(like.encoding)
    from_folders, own = Table(data, encoding).from_folders, list(encoding.columns)
    while own and own[-1] in from_folders:
        own.pop()
    return _counting_from_files_end(options, encoding.columns, len(encoding.columns) - len(own))


def _counting_from_files_end(options: ReadOptions, columns: list[str], count: int) -> ReadOptions:
    """Positions from the end then count from the files' last column."""

    def shift(choice: Any) -> Any:
        is_position = choice not in columns and re.fullmatch(r"-[1-9][0-9]{0,8}", str(choice))
        return int(choice) - count if is_position else choice

    lists: dict[str, Any] = {name: tuple(map(shift, getattr(options, name))) for name in _LISTS}
    return replace(options, label=shift(options.label), weight=shift(options.weight), **lists)
