"""A table's encoding in ONNX. Each kind of column has an input, and gives some of the entries."""

from collections.abc import Iterator

import numpy as np

from croupier.data.readers.tables.dates import DAY_S, calendar
from croupier.data.readers.tables.encoding import CALENDAR, Date, Encoding, Number
from croupier.inference.onnx.entries import Entries
from croupier.inference.onnx.graph import ML_DOMAIN, ROWS, Graph, Port

# After so many hours or days, a part of the calendar repeats.
_CYCLES = {"hour": (3600, 24), "weekday": (DAY_S, 7), "month": (DAY_S, 146_097)}


def table_entries(graph: Graph, encoding: Encoding) -> list[Entries]:
    graph.left_out.append("Parsing the cells.")
    return [x for kind in (_numbers, _categories, _dates, _texts) for x in kind(graph, encoding)]


def _input(graph: Graph, name: str, dtype: str, columns: list[str], meaning: str) -> str:
    return graph.add_input(Port(name, dtype, (ROWS, len(columns)), meaning, tuple(columns)))


def _column(graph: Graph, cells: str, place: int) -> str:
    return graph.apply("Gather", cells, np.array([place]), axis=1)


def _numbers(graph: Graph, encoding: Encoding) -> Iterator[Entries]:
    if not (numbers := encoding.numbers):
        return
    meaning = "Raw numbers, with NaN for a missing one, and 1 and 0 for true and false."
    cells = _input(graph, "numbers", "float64", [each.name for each in numbers], meaning)
    graph.included.append("Filling, marking and scaling the numbers, and setting wild ones aside.")
    offset, divisor, fill, low, high = np.array(
        [[x.offset, x.divisor, x.fill, x.low, x.high] for x in numbers], float
    ).T
    above = graph.apply("GreaterOrEqual", cells, np.nan_to_num(low, nan=-np.inf))
    below = graph.apply("LessOrEqual", cells, np.nan_to_num(high, nan=np.inf))
    usable = graph.apply("And", above, below)  # which NaN is not
    scaled = graph.apply(
        "Div", graph.apply("Sub", graph.apply("Where", usable, cells, fill), offset), divisor
    )
    places = np.array([at for each, at in encoding.named() if isinstance(each, Number)])
    yield Entries(places, scaled)
    if (marked := np.flatnonzero([each.marks_missing for each in numbers])).size:
        marks = graph.apply(
            "Gather", graph.cast(graph.apply("Not", usable), np.float64), marked, axis=1
        )
        yield Entries(places[marked] + 1, marks)


def _categories(graph: Graph, encoding: Encoding) -> Iterator[Entries]:
    if not encoding.categorical:
        return
    graph.left_out.append(
        'Tidying categories: trimmed, in Unicode NFC, "12" for 12.0, and "" if missing.'
    )
    features = {}
    if listed := {name: each for name, each in encoding.vocabularies.items() if each}:
        meaning = 'Categories as text, with "" for a missing one.'
        cells = _input(graph, "categories", "string", list(listed), meaning)
        graph.included.append(
            "One-hot coding of the categories. An unseen one sets no feature, or its bucket's."
        )
        for place, (name, known) in enumerate(listed.items()):
            table = {"keys_strings": list(known), "values_int64s": list(known.values())}
            cell = _column(graph, cells, place)
            features[name] = graph.apply(
                "LabelEncoder", cell, domain=ML_DOMAIN, default_int64=-1, **table
            )
    if encoding.hashed:
        meaning = f"Each cell's bucket, of 2^{encoding.hash_bits}."
        buckets = _input(graph, "buckets", "int64", encoding.hashed, meaning)
        graph.left_out.append(
            f"Hashing the columns of `buckets` to {encoding.hash_bits} bits, as docs/data.md says."
        )
        graph.included.append("Counting the buckets.")
        for place, name in enumerate(encoding.hashed):
            feature = graph.apply(
                "Add", _column(graph, buckets, place), np.array(encoding.buckets.start)
            )
            if own := features.get(name):
                feature = graph.apply("Where", graph.apply("Less", own, np.array(0)), feature, own)
            features[name] = feature
    chosen = graph.apply("Concat", *features.values(), axis=1)
    # An unseen category is −1, and gets the value 0.
    is_known = graph.apply("GreaterOrEqual", chosen, np.array(0))
    yield Entries(chosen, graph.cast(is_known, np.float64), may_repeat=bool(encoding.hashed))


def _dates(graph: Graph, encoding: Encoding) -> Iterator[Entries]:
    if not encoding.dates:
        return
    meaning = (
        "Seconds since 1970 by the clock as written, as if in UTC, with NaN for a missing date."
    )
    names = [each.name for each in encoding.dates]
    cells = _input(graph, "times", "float64", names, meaning)
    graph.included.append("The dates' trends, hours, weekdays and months.")
    dates = [(each, at) for each, at in encoding.named() if isinstance(each, Date)]
    for date, start in dates:
        times = _column(graph, cells, names.index(date.name))
        known = graph.apply("Equal", times, times)
        times = graph.apply("Where", known, times, np.array(date.offset))
        trend = graph.apply(
            "Min", graph.apply("Max", times, np.array(date.low)), np.array(date.high)
        )
        trend = graph.apply(
            "Div", graph.apply("Sub", trend, np.array(date.offset)), np.array(date.divisor)
        )
        yield Entries(np.array([start]), trend)
        start += 1
        for part in date.parts:
            unit_s, cycle = _CYCLES[part]
            units = graph.apply("Floor", graph.apply("Div", times, np.array(float(unit_s))))
            in_cycle = graph.apply("Mod", graph.cast(units, np.int64), np.array(cycle))
            values = calendar(np.arange(cycle) * float(unit_s), part).astype(np.uint8)
            value = graph.cast(graph.apply("Gather", values, in_cycle), np.int64)
            yield Entries(graph.apply("Add", value, np.array(start)), graph.cast(known, np.float64))
            start += len(CALENDAR[part])


def _texts(graph: Graph, encoding: Encoding) -> Iterator[Entries]:
    if not encoding.texts:
        return
    shape, columns = (ROWS, "terms"), tuple(encoding.texts)
    meaning = (
        f"The buckets, of 2^{encoding.hash_bits}, of the words and pairs in all these columns."
    )
    terms = graph.add_input(Port("terms", "int64", shape, meaning, columns))
    values = graph.add_input(
        Port("term_values", "float64", shape, "Their values. Pad short rows with 0.")
    )
    graph.left_out.append(
        "Cutting text into words and pairs and hashing those, as docs/data.md says."
    )
    yield Entries(
        graph.apply("Add", terms, np.array(encoding.buckets.start)), values, may_repeat=True
    )
