"""A table's rows as fields, for a module that asks for them: an index for each category, then the numbers.

In a field, index 0 is a value that training never met. Then come any buckets, and then the values that
have an index of their own. The rest is room for those that `--init` will add.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from croupier.base.arrays import Array
from croupier.base.wording import listed
from croupier.data.readers.tables.encoding import CALENDAR, Date, Encoding, Field, OneHot
from croupier.data.readers.tables.features import Entries
from croupier.errors import InputError

_LEAST_ROOM, _ROOM = 16, 0.25  # indices, and a share of the values


def as_fields(encoding: Encoding, hash_bits: Mapping[str, int], source: str) -> Encoding:
    """`hash_bits` are those that each hashed column would need by itself."""
    if texts := [name for name in encoding.texts if name not in encoding.categorical]:
        raise InputError(
            f"{source}: the module takes one index for each column, and {listed(texts)} holds free "
            "text. Leave it out with --ignore, or name it with --categorical"
        )
    fields = []
    for name, values in encoding.vocabularies.items():
        buckets = 1 << hash_bits[name] if name in hash_bits else 0
        room = _LEAST_ROOM + int(_ROOM * len(values))
        fields.append(Field(name, buckets, 1 + buckets + len(values) + room))
    for date in encoding.dates:
        fields += (Field(f"{date.name} {part}", 0, 1 + len(CALENDAR[part])) for part in date.parts)
    if not fields:
        raise InputError(
            f"{source}: the module takes categories, but no column was read as such. Name them with "
            "--categorical"
        )
    return replace(encoding, fields=fields, texts=[])


def with_room(encoding: Encoding, added: Sequence[OneHot | Date]) -> list[OneHot | Date]:
    """Those of the new values for which their fields have room, as the module's sizes are fixed."""
    known = encoding.vocabularies
    room = {
        x.name: x.size - 1 - x.buckets - len(known.get(x.name, ())) for x in encoding.fields or ()
    }
    values = (each for each in added if isinstance(each, OneHot) and room.get(each.name))
    return [replace(each, values=each.values[: room[each.name]]) for each in values]


class FieldCoder:
    def __init__(self, encoding: Encoding) -> None:
        self._fields, self._buckets = encoding.fields or [], encoding.buckets
        self._indices = np.zeros(encoding.width, np.int32)  # of each feature, in its field
        for field, known in zip(self._fields, encoding.vocabularies.values(), strict=False):
            self._indices[list(known.values())] = 1 + field.buckets + np.arange(len(known))
        for date, start in encoding.named():
            for part in date.parts if isinstance(date, Date) else ():
                count = len(CALENDAR[part])
                self._indices[start + 1 : (start := start + count) + 1] = range(1, count + 1)

    def features(self, entries: list[Entries]) -> Array:
        """Those entries that choose a feature come in the order of the fields."""
        numbers = [each.values for each in entries if isinstance(each.features, int)]
        chosen = [each for each in entries if not isinstance(each.features, int)]
        columns = []
        for field, each in zip(self._fields, chosen, strict=True):
            indices, bucket = self._indices[each.features], each.features - self._buckets.start
            if field.buckets:
                is_hashed = (bucket >= 0) & (bucket < len(self._buckets))
                indices = np.where(is_hashed, 1 + bucket % field.buckets, indices)
            columns.append(indices * each.values)
        return np.column_stack([*columns, *numbers]).astype(np.float64, copy=False)
