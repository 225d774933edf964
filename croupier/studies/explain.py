"""`croupier explain`: which columns and values move a model's predictions most."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import hypot
from pathlib import Path

import numpy as np
import pyarrow as pa

from croupier.base.arrays import Array
from croupier.base.tensorfile import replacing
from croupier.base.wording import listed, one_line, quoted
from croupier.data.readers import read_like
from croupier.data.readers.sources import locate
from croupier.data.readers.tables import cells, words
from croupier.data.readers.tables.dates import DAY_S
from croupier.data.readers.tables.encoding import CALENDAR, Date, Encoding, Number, OneHot
from croupier.data.readers.tables.features import Categories, Text
from croupier.data.readers.tables.selection import match_columns
from croupier.data.readers.tables.table import Table
from croupier.data.reading import Notify, Source
from croupier.data.rows import as_sparse
from croupier.errors import InputError
from croupier.inference.predictor import Predictor
from croupier.studies.effects import PER_UNIT, Column, Effect, Part, Weights
from croupier.studies.figures import as_label

_VALUES_COUNTED = 100_000
_PER_DAY, _MISSING = "per day", "missing"


@dataclass
class Explanation:
    unit: str  # of the effects
    columns: list[Column]  # the most important first
    notes: list[str] = field(default_factory=list)


def explain(
    model: Predictor,
    data: Source | None,
    top: int,
    notify: Notify,
    file_encoding: str | None = None,
) -> Explanation:
    """`data` shows how much each column varies. Without it, that is taken from the encoding."""
    signature, notes = model.signature, []
    if signature.is_network:
        raise InputError(
            f"explain reads a linear or a factorization model's weights, and {signature.model} is neither"
        )
    weights, stored = Weights(model), signature.description.encoding
    means, spreads = (None, None) if data is None else _moments(model, data, notify, file_encoding)
    if signature.description.is_table:
        encoding = Encoding.from_dict(stored)
        parts = [*_amounts(encoding, means, spreads), *_one_hot(encoding, means)]
        if data is not None:
            parts += _hashed(encoding, data, file_encoding)
        elif hashed := [*encoding.hashed, *encoding.texts]:
            notes.append(f"Only the data has the hashed values of {listed(hashed)}. Give DATA.")
        if not encoding.has_header:
            parts = [replace(each, name=f"column {each.name}") for each in parts]
        columns = [*_joined(list(weights.columns(parts))), *weights.pairs(parts)]
    else:
        if means is None or spreads is None:
            means = signature.scaling.offset if signature.scaling else np.zeros(signature.features)
            spreads = np.ones(signature.features)
        columns = list(weights.features(means, spreads**2, stored.get("first_index") or 0, top))
    if data is None:
        notes.append(
            "Without DATA, a column's categories count alike, and an unscaled number as if it varied by 1."
        )
    if signature.name.rank:
        notes.append(
            "A column's effects are those with all other columns at their means. A pair's come on top."
        )
    columns.sort(key=lambda each: -each.importance)
    return Explanation(_unit(model), columns[:top], notes)


def _unit(model: Predictor) -> str:
    label = model.signature.description.encoding.get("label")
    subject = quoted(label) if label else "the label"
    if not model.labels:
        return f"the logarithm of {subject}" if model.signature.loss.log_link else subject
    if len(model.labels) == 2:
        return f"the log-odds of {quoted(str(model.labels[1]))}"
    return "a class's log-odds, against the mean of all classes"


def _counted(
    name: str, values: list[str], features: Array, counts: Array, rows: int | None = None
) -> Part:
    """Categories, or with `rows` a text's words."""
    shares = counts / (rows or counts.sum() or 1)
    names = [quoted(each) if each else _MISSING for each in values]
    return Part(name, names, features, shares, shares, are_categories=not rows)


def _moments(
    model: Predictor, data: Source, notify: Notify, file_encoding: str | None
) -> tuple[Array, Array]:
    """Each feature's mean and standard deviation."""
    description = model.signature.description
    (sums, squares), count, centre = np.zeros((2, description.features)), 0, None
    for rows in read_like(data, description, notify, labelled=False, encoding=file_encoding):
        count += len(rows)
        if isinstance(rows.features, np.ndarray):
            # From the first row, since the squares of timestamps would drown their spread.
            centre = rows.features[0].astype(np.float64) if centre is None else centre
            sums += (rows.features - centre).sum(axis=0)
            squares += np.square(rows.features - centre).sum(axis=0)
        else:
            entries = as_sparse(rows.features)
            np.add.at(sums, entries.indices, entries.values)
            np.add.at(squares, entries.indices, np.square(entries.values))
    spreads = np.sqrt(np.maximum(squares / count - np.square(sums / count), 0))
    return sums / count + (0 if centre is None else centre), spreads


def _amounts(encoding: Encoding, means: Array | None, spreads: Array | None) -> Iterator[Part]:
    for each, start in encoding.named():
        if isinstance(each, OneHot):
            continue
        unit, per = (_PER_DAY, DAY_S) if isinstance(each, Date) else (PER_UNIT, 1)
        count = 1 + (isinstance(each, Number) and each.marks_missing)
        features, units = np.arange(start, start + count), np.array([per / each.divisor, 1])
        mean = np.zeros(count) if means is None else means[features]
        spread = np.array([1.0, 0.0][:count]) if spreads is None else spreads[features]
        yield Part(
            each.name, [unit, _MISSING][:count], features, mean, spread**2, False, units[:count]
        )


def _one_hot(encoding: Encoding, means: Array | None) -> Iterator[Part]:
    """Without the data's `means`, those of a hashed column too."""
    groups = [
        (name, known)
        for name, known in encoding.vocabularies.items()
        if known and (means is None or name not in encoding.hashed)
    ]
    for each, start in encoding.named():
        for part in each.parts if isinstance(each, Date) else ():
            groups.append((each.name, {x: at for at, x in enumerate(CALENDAR[part], start + 1)}))
            start += len(CALENDAR[part])
    for name, known in groups:
        places = np.array(list(known.values()))
        counts = np.ones(len(places)) if means is None else means[places]
        yield _counted(name, list(known), places, counts)


def _hashed(encoding: Encoding, data: Source, file_encoding: str | None) -> Iterator[Part]:
    """Their values are in the data alone."""
    if not encoding.hash_bits:
        return
    located = locate(data, table_expected=True, encoding=file_encoding)
    table = Table(replace(located, labels=None), encoding)
    offered, rows = match_columns(table, encoding, labelled=False), 0
    counters = {(name, False): Counter[str]() for name in encoding.hashed}
    counters |= {(name, True): Counter[str]() for name in encoding.texts}
    for batch in table.batches([offered[name] for name, _ in counters]):
        rows += len(batch)
        for key, column in zip(counters, batch.columns, strict=True):
            coded, (_, is_text) = cells.categories(column), key
            found, shares = (
                (terms := words.terms(coded), terms.values) if is_text else (coded, None)
            )
            counts = np.bincount(found.places, shares, len(found.texts))
            for text, count in zip(found.texts.to_pylist(), counts.tolist(), strict=True):
                counters[key][text] += count
            if len(counters[key]) > 2 * _VALUES_COUNTED:
                counters[key] = Counter(dict(counters[key].most_common(_VALUES_COUNTED)))
    for (name, is_text), counter in counters.items():
        features = (Text if is_text else Categories)(name, encoding).features(
            pa.array(counter, pa.string())
        )
        counts = np.array(list(counter.values()))
        yield _counted(name, list(counter), features, counts, rows if is_text else None)


def _joined(parts: list[Column]) -> Iterator[Column]:
    """A column may be an amount and a category, or have several parts of the calendar."""
    by_name: dict[str, list[Column]] = {}
    for each in sorted(parts, key=lambda each: -each.importance):
        by_name.setdefault(each.name, []).append(each)
    for name, own in by_name.items():
        effects = [effect for each in own for effect in each.effects]
        yield Column(name, hypot(*(each.importance for each in own)), effects)


def _describe(effect: Effect) -> str:
    text = f"{effect.value}: {effect.effect:+.3g}"
    return f"{text} for {effect.label}" if effect.label else text


def draw_explanation(explanation: Explanation, path: Path) -> None:
    from matplotlib.figure import Figure

    columns = explanation.columns[::-1]
    figure = Figure((9, 1.2 + 0.42 * len(columns)), dpi=120, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(columns)), [each.importance for each in columns], color="#0072B2", height=0.6
    )
    texts = [one_line(_describe(each.effects[0])) for each in columns]
    axes.bar_label(bars, texts, padding=4, fontsize=9, parse_math=False)
    axes.set_yticks(range(len(columns)), [as_label(each.name) for each in columns])
    axes.set_xlabel(
        f"How far each column typically moves {one_line(explanation.unit)}", parse_math=False
    )
    axes.margins(x=0.45)
    axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix.removeprefix(".").lower())
