"""The types of arguments that name a path or an address in object storage."""

from pathlib import Path
from typing import Any

import click

from croupier.base.stores import as_address


class _Location(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return as_address(value) or super().convert(value, param, ctx)


FOLDER = _Location(file_okay=False, path_type=Path)
FILE = _Location(dir_okay=False, path_type=Path)
FILE_OR_FOLDER = _Location(path_type=Path)
