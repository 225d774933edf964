"""What each kind of column becomes."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from croupier.data.dataset import Description
from croupier.data.readers.tables import cells, dates, survey, typed
from croupier.data.readers.tables.encoding import Encoding
from croupier.errors import InputError
from tests.data.conftest import dense
from tests.inference import pages

ROWS = 400


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(reader, label, **columns):
    text = pd.DataFrame({**columns, "label": label}).to_csv(index=False)
    data = reader.train(reader.file("a.csv", text))
    return data, Encoding.from_dict(data.description.encoding)


def names(group):
    return [each.name for each in group]


def test_whole_numbers_are_codes_too_only_where_that_helps(reader, random):
    store, age, area = (
        random.integers(low, low + n, 2000) for low, n in ((10**4, 30), (20, 50), (0, 300))
    )
    label = (
        random.normal(size=30)[store - 10**4]
        + age / 9
        + (area / 99) ** 2
        + random.normal(size=2000)
    )
    _, encoding = fitted(reader, label, store=store, age=age, area=area, shopId=age[::-1])
    assert names(encoding.numbers) == ["store", "age", "area"]
    assert names(encoding.one_hot) == ["store", "shopId"]


@pytest.mark.parametrize(
    "codes", [["007", "07", "7"], ["1.1", "1.10", "2"], [str(2**62 + x) for x in range(3)]]
)
def test_codes_keep_their_spelling(reader, random, codes):
    chosen = random.integers(0, 3, ROWS)
    assert fitted(reader, chosen % 2, c=np.take(codes, chosen))[1].one_hot[0].values == sorted(
        codes
    )


def test_a_column_in_which_every_row_differs_is_left_out(reader, random):
    counter = np.arange(ROWS)
    columns = {"id": counter, "Unnamed: 0": counter, "token": [f"t{x}" for x in counter]}
    assert fitted(reader, counter % 2, day=counter, **columns)[1].inputs == ["day"]
    with pytest.raises(InputError, match="nothing to learn"):
        fitted(reader, counter % 2, **columns)


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ("$1,234.50", ".", 1234.5),
        ("-$5", ".", -5),
        ("$-5", ".", -5),
        ("($5.00)", ".", -5),
        ("12.5 %", ".", 12.5),
        ("1.234,5\u00a0€", ",", 1234.5),
        ("R$ 3,5", ",", 3.5),
    ],
)
def test_numbers_with_a_unit(text, mark, value):
    assert cells.numbers(pa.array([text]), mark).values.tolist() == [value]
    assert cells.numbers(pa.array([text]), mark, units=False).words.all()


@pytest.mark.parametrize(
    "wild", [[999999], [-9999] * 60, [9997, 9998, 9999] * 10, [1e9, 3e9, -1e7]]
)
@pytest.mark.parametrize("sampled", [ROWS, 64])
def test_wild_values_flatten_nothing(reader, random, monkeypatch, wild, sampled):
    monkeypatch.setattr(survey, "_MOST_ROWS", sampled)
    x = np.append(random.normal(size=ROWS - len(wild)), wild)
    features = np.array(dense(fitted(reader, x > 0, x=x)[0]))[:, 0]
    assert 0.7 < features.std() < 1.3 and not features[-len(wild) :].any()


def test_large_values_that_the_label_follows_are_not_wild(reader, random):
    x = np.append(random.random(ROWS), [500, 900])
    assert fitted(reader, 2 * x + random.random(len(x)), x=x)[1].numbers[0].high is None


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S -0800",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y %H:%M",
        "%d.%m.%Y %H:%M",
        "%B %d, %Y %H:%M",
        "%b %d, %Y at %I:%M %p",
        "%d/%b/%Y:%H:%M:%S +0100",
        "%a %b %d %H:%M:%S PDT %Y",
        "seconds",
    ],
)
def test_any_spelling_of_a_time_gives_the_same_features(reader, random, form):
    seconds = 60 * random.integers(28_000_000, 29_000_000, 60)
    times = pd.to_datetime(seconds, unit="s")
    data, encoding = fitted(
        reader, seconds % 7, at=seconds if form == "seconds" else times.strftime(form)
    )
    assert dense(data) == dense(reader.train(pd.DataFrame({"at": times, "label": seconds % 7})))
    first = {name for name, x in zip(encoding.feature_names(), dense(data)[0], strict=True) if x}
    assert first == {"at trend", *(times[0].strftime(f"at={x}") for x in ("%Hh", "%A", "%b"))}


def test_dates_that_could_be_read_two_ways_are_pointed_out(reader):
    fitted(reader, [0, 1, 0], day=["01/02/2025", "03/04/2025", "05/06/2025"])
    assert "whether the day or the month comes first" in reader.said


def test_times_before_1970_and_cells_that_are_no_dates():
    column = cells.categories(pa.array(["1969-12-31 23:00", "", "soon", "2025-13-01"]))
    found = dates.seconds(column, dates.ISO)
    np.testing.assert_equal(found, [-3600, np.nan, np.inf, np.inf])
    expected = datetime.fromtimestamp(-3600, UTC)
    assert [dates.calendar(found[:1], x)[0] for x in ("hour", "weekday", "month")] == [
        23,
        expected.weekday(),
        11,
    ]


def test_text_becomes_the_documented_words_and_pairs(reader, random):
    texts = [" ".join(random.choice(list("abcdefgh"), 5)) for _ in range(50)]
    data, encoding = fitted(reader, np.arange(50) % 2, note=texts)
    rows = reader.like(pd.DataFrame({"note": ["Not BAD, not bad: é好吃", None]}), data)
    terms = ["not", "bad", "é", "好", "吃", "not bad", "bad not", "bad é", "é 好", "好 吃"]
    bucket, expected = pages.function("data.md", "bucket"), np.zeros((2, encoding.width))
    for term in terms:
        expected[0, bucket("note", term, encoding.hash_bits, ":")] += 2 / len(terms) ** 0.5
    np.testing.assert_allclose(dense(rows), expected)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["EU", "NA", "APAC"], ("APAC", "EU", "NA")),
        (["YES", "NA", "NO"], ("NO", "YES")),
        (["1", "NA", "2"], ()),
    ],
)
def test_na_is_a_class_only_among_short_codes(reader, labels, classes):
    data, _ = fitted(reader, labels, x=[1, 2, 3])
    assert data.description.label_names == classes and len(data) == max(len(classes), 2)
    assert ("NA is a class" if "NA" in classes else "1 row with no label") in reader.said


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
def test_a_frame_that_still_holds_its_labels_is_refused(reader, random, labels):
    frame = pd.DataFrame({"x": random.random(50), "churn": random.choice(labels, 50)})
    with pytest.raises(InputError, match="'churn' is the same as y"):
        reader.train((frame, frame["churn"].to_numpy()))


def test_a_sample_misses_no_rare_category_and_depends_on_no_batch(reader, random, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_ROWS", 100)
    town = ["rare", *random.choice(["a", "b"], 998), "rarer"]
    frame = pd.DataFrame({"town": town, "x": random.random(1000), "label": random.random(1000)})
    whole = reader.train(frame)
    assert whole.description.encoding["one_hot"][0]["values"] == ["a", "b", "rare", "rarer"]
    monkeypatch.setattr(typed, "BATCH_ROWS", 37)
    monkeypatch.setattr("croupier.data.readers.tables.table.ENOUGH_BYTES", 0)
    assert reader.train(frame).id == whole.id


def test_an_encoding_of_version_1_reads_as_it_did_and_can_grow(reader):
    number = {"name": "x", "offset": 1.0, "divisor": 2.0, "fill": 1.0, "marks_missing": True}
    stored = {"version": 1, "kind": "table", "columns": ["x", "c", "y"], "has_header": True}
    stored |= {"label": "y", "weight": None, "hashed": [], "hash_bits": None}
    stored |= {"numbers": [number], "one_hot": [{"name": "c", "values": ["a"]}]}
    path = reader.file("a.csv", "x,c,y\n3,a,0\n$3,b,1\n")
    grown = reader.train(path, like=Description((3,), (), True, stored))
    assert dense(grown) == [[1, 0, 1, 0], [0, 1, 0, 1]]


def test_a_spreadsheets_day_numbers_are_dates(reader):
    days = fitted(reader, [0, 1, 0], date=["2025-01-31", "2025-02-01", "2025-03-09"])[0]
    assert dense(fitted(reader, [0, 1, 0], date=[45688, 45689, 45725])[0]) == dense(days)


@pytest.mark.parametrize("form", ["{} kg", "{}cc", "USD {}", "{} EUR", "{} km/h", "{}°C"])
def test_a_unit_that_all_cells_share_is_dropped(reader, random, form):
    x = random.normal(size=ROWS).round(3)
    data, _ = fitted(reader, x > 0, x=[*map(form.format, x[:-1]), "NA"])
    assert dense(data) == dense(fitted(reader, x > 0, x=[*x[:-1], np.nan])[0])
    with pytest.raises(InputError, match="no cell of the column 'x'"):
        reader.like(pd.DataFrame({"x": ["1 lb", "2 lb", "3 lb"]}), data)


@pytest.mark.parametrize("forms", [("{} kg", "{} g"), ("store {}",), ("C{}",)])
def test_mixed_units_and_numbered_names_are_no_numbers(reader, random, forms):
    texts = [random.choice(forms).format(x) for x in random.integers(0, 40, ROWS)]
    assert not fitted(reader, np.arange(ROWS) % 2, x=texts)[1].numbers


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_a_frequent_remark_among_numbers_counts_as_missing(reader, random, share):
    x, unknown = random.normal(size=ROWS), np.arange(ROWS) < share * ROWS
    data, _ = fitted(reader, x > 0, x=np.where(unknown, "unknown", x.astype(str)))
    assert dense(data) == dense(fitted(reader, x > 0, x=np.where(unknown, np.nan, x))[0])
    assert dense(reader.like(pd.DataFrame({"x": ["unknown"] * 2}), data)) == [[0, 1]] * 2


def test_counts_under_names_like_those_of_row_numbers_are_kept(reader, random):
    counts = dict.fromkeys(["no_views", "key_sales", "row_no", "order_key"], np.arange(ROWS))
    assert fitted(reader, random.random(ROWS), **counts)[1].inputs == ["no_views", "key_sales"]


def test_firsts_of_months_are_not_days_of_january(reader):
    months = pd.date_range("2021-01-01", periods=36, freq="MS")
    iso = dense(fitted(reader, range(36), month=months)[0])
    for form in "%d/%m/%Y", "%m/%d/%Y":
        assert dense(fitted(reader, range(36), month=months.strftime(form))[0]) == iso


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"zip": 1000}, "most values are new"),
        ({"at": "2025-01-05"}, "no time of day"),
        ({"price": [999_999] + [0.5] * 19}, "very far"),
        ({"store": [2050] + [101] * 19}, "very far"),
    ],
)
def test_a_column_that_has_changed_gets_a_warning(reader, random, change, warning):
    frame = pd.DataFrame({"zip": ["01000", "A1"] * 50, "store": [101, 102] * 50})
    frame = frame.assign(at=pd.date_range("2025", periods=100, freq="h"), price=random.random(100))
    data, _ = fitted(reader, random.random(100), **frame)
    reader.like(frame, data)
    assert "Warning" not in reader.said
    reader.like(frame[:20].assign(**change), data)
    assert warning in reader.said


def test_a_tsv_file_of_one_column_is_read_line_for_line(reader):
    lines = ['"the film is good', "the plot is bad", 'very good actor"', '"so-so" at best']
    data, _ = fitted(reader, [0, 1, 0, 1], text=lines)
    read = reader.like(reader.file("a.tsv", "\n".join(["text", *lines])), data)
    assert dense(read) == dense(data)


def test_a_few_remarks_alone_are_refused_only_if_training_seldom_had_them(reader, random):
    x, remarks = random.normal(size=ROWS).astype(str), pd.DataFrame({"x": ["unknown"] * 4})
    seldom, often = (
        fitted(reader, np.arange(ROWS) % 2, x=np.where(np.arange(ROWS) < n, "unknown", x))[0]
        for n in (40, 280)
    )
    assert dense(reader.like(remarks, often)) == [[0, 1]] * 4
    with pytest.raises(InputError, match="no cell of the column 'x'"):
        reader.like(remarks, seldom)
