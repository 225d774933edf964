"""What was fitted on a training table: all that is needed to turn a raw row into features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from dataclasses import fields as dataclass_fields
from functools import cached_property
from typing import Any

from croupier.data.readers.storing import VERSION

KIND = "table"
# The parts of a date, each with the names of its values.
CALENDAR = {
    "hour": [f"{hour:02}h" for hour in range(24)],
    "weekday": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(),  # noqa: SIM905
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(),  # noqa: SIM905
}


@dataclass(frozen=True)
class Number:
    """The feature (x − offset) / divisor. A missing cell counts as `fill`."""

    name: str
    offset: float
    divisor: float
    fill: float
    # A second feature is 1 where the cell is missing.
    marks_missing: bool
    # A cell below or above these is wild, and counts as missing.
    low: float | None = None
    high: float | None = None
    unit: str = ""  # which its cells may have beside the number
    # Training's values, if it had just one or two. They do not show whether they are amounts or codes.
    only_values: list[float] = field(default_factory=list)

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: self.width]

    @property
    def width(self) -> int:
        return 1 + self.marks_missing


@dataclass(frozen=True)
class OneHot:
    name: str
    values: list[str]  # sorted; "" stands for a missing cell

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={value}" for value in self.values]

    @property
    def width(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Date:
    """A trend, (seconds since 1970 − offset) / divisor, and then each of `parts` one-hot."""

    name: str
    format: str  # one of those in `dates`
    offset: float
    divisor: float
    # The trend goes no further than these seconds.
    low: float
    high: float
    parts: list[str]  # of CALENDAR

    @property
    def feature_names(self) -> list[str]:
        values = (value for part in self.parts for value in CALENDAR[part])
        return [f"{self.name} trend", *(f"{self.name}={value}" for value in values)]

    @property
    def width(self) -> int:
        return 1 + sum(len(CALENDAR[part]) for part in self.parts)


@dataclass(frozen=True)
class Field:
    """A categorical column, or a part of a date, as one index: see `fields`."""

    name: str
    buckets: int
    size: int


Named = Number | OneHot | Date


@dataclass(frozen=True)
class Encoding:
    """Features come in the order `numbers`, `one_hot`, `dates`, the hashed block, and `added`."""

    # Every column of the training table, used or not, to line up a file that has no header.
    columns: list[str]
    has_header: bool
    label: str
    weight: str | None
    numbers: list[Number]
    one_hot: list[OneHot]
    hashed: list[str]  # columns whose values are hashed, but for those that are one-hot
    hash_bits: int | None
    # The rest came with version 2.
    dates: list[Date] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # columns whose words are hashed
    # What --init met later: values, and parts of the calendar that had not varied.
    added: list[OneHot | Date] = field(default_factory=list)
    units: bool = False  # whether a number may have a currency sign or %
    # To warn by. For each input, its share of missing cells, and a number's median size.
    blank_shares: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    giveaways: list[str] = field(default_factory=list)  # columns that each tell the label
    fields: list[Field] | None = None  # if set, a row holds these and then the numbers

    @property
    def _leading(self) -> list[Named]:
        return [*self.numbers, *self.one_hot, *self.dates]

    @cached_property
    def inputs(self) -> list[str]:
        named = (each.name for each in self._leading)
        return list(dict.fromkeys([*named, *self.hashed, *self.texts]))

    @cached_property
    def categorical(self) -> list[str]:
        added = (each.name for each in self.added if isinstance(each, OneHot))
        return list(dict.fromkeys([*(each.name for each in self.one_hot), *self.hashed, *added]))

    @cached_property
    def buckets(self) -> range:
        """The features of the hashed block."""
        start = sum(each.width for each in self._leading)
        return range(start, start + (1 << self.hash_bits if self.hash_bits else 0))

    @cached_property
    def width(self) -> int:
        return self.buckets.stop + sum(each.width for each in self.added)

    @property
    def row_width(self) -> int:
        if self.fields is None:
            return self.width
        return len(self.fields) + sum(each.width for each in self.numbers) + len(self.dates)

    def named(self) -> Iterator[tuple[Named, int]]:
        """All but the hashed block, each with its first feature."""
        added: list[Named] = [*self.added]
        for group, start in (self._leading, 0), (added, self.buckets.stop):
            for each in group:
                yield each, start
                start += each.width

    @cached_property
    def vocabularies(self) -> dict[str, dict[str, int]]:
        """For each categorical column, the feature of each value that has its own."""
        found: dict[str, dict[str, int]] = {name: {} for name in self.categorical}
        for each, start in self.named():
            if isinstance(each, OneHot):
                found[each.name] |= {value: at for at, value in enumerate(each.values, start)}
        return found

    def feature_names(self) -> list[str]:
        names = [name for each, _ in self.named() for name in each.feature_names]
        start = self.buckets.start
        names[start:start] = (f"hashed {at}" for at in range(len(self.buckets)))
        return names

    def to_dict(self) -> dict[str, Any]:
        """It shares its lists: `asdict` would copy each of a vocabulary's values."""
        stored = {each.name: getattr(self, each.name) for each in dataclass_fields(self)}
        for key in "numbers", "one_hot", "dates", "added", "fields":
            stored[key] = stored[key] and [dict(vars(each)) for each in stored[key]]
        return {"version": VERSION, "kind": KIND, **stored}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Encoding":
        fields = {key: value for key, value in stored.items() if key not in ("version", "kind")}
        kinds = {"numbers": Number, "one_hot": OneHot, "dates": Date}
        for key, kind in kinds.items():
            fields[key] = [kind(**each) for each in fields.get(key, ())]
        fields["added"] = [(Date if "parts" in x else OneHot)(**x) for x in fields.get("added", ())]
        if fields.get("fields") is not None:
            fields["fields"] = [Field(**each) for each in fields["fields"]]
        return Encoding(**fields)
