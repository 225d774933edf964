"""CSV files as people save them: the clean file's data set, or a message that names the cause."""

import csv
import gzip
import re

import pandas as pd
import pytest

from croupier.data.readers.sources import locate
from croupier.data.readers.tables import delimited, spool, table
from croupier.errors import InputError
from tests.data.conftest import dense

HEADER = "size,town,count,label\n"
BODY = "1.5,New York,1200,yes\n-2.25,Oslo,7,no\nNA,Zoë,30,no\n4.5,NA,12,yes\n"
CLEAN = HEADER + BODY
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

VARIANTS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bom": "\ufeff" + CLEAN,
    "joined files": CLEAN.replace("NA,Zoë", HEADER + "NA,Zoë"),
    "joined files with boms": "\ufeff"
    + QUOTED.replace('"NA","Zoë"', "\ufeff" + QUOTED.split("\n")[0] + '\n"NA","Zoë"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "dots for thousands": EUROPEAN.replace("1200", "1.200"),
    "commas for thousands": CLEAN.replace("1200", '"1,200"'),
    "spaces for thousands": CLEAN.replace("1200", "1\u00a0200"),
    "accountants' minus": CLEAN.replace("-2.25", "(2.25)"),
    "quotes": QUOTED,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": QUOTED.replace(",", ", "),
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "comments": "# exported today\n" + CLEAN + "# the end\n",
    "excel's separator line": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "question marks": CLEAN.replace("NA", "?"),
    "empty cells": CLEAN.replace("NA", ""),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
}


@pytest.fixture(params=["whole", "cut", "cut and joined"])
def blocks(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(delimited, "BATCH_BYTES", 7)
    if request.param == "cut":
        monkeypatch.setattr(table, "ENOUGH_BYTES", 0)
        monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 0)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_data_set(reader, blocks, variant):
    clean = reader.train(reader.file("clean.csv", CLEAN))
    path = reader.file("variant.csv", VARIANTS[variant])
    assert reader.train(path).id == clean.id
    assert dense(reader.like(path, clean, labelled=variant == "blank rows")) == dense(clean)


def test_quotes_and_line_breaks_in_cells(reader, blocks):
    text = 'a,label\n"x,\n""y""\nz",1\n5" disk,0\n'
    encoding = reader.train(reader.file("a.csv", text)).description.encoding
    assert encoding["one_hot"][0]["values"] == ['5" disk', 'x,\n"y"\nz']


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (CLEAN + "\n1,Oslo,no\n" + BODY, "line 7: 3 cells, where the other rows have 4"),
        (CLEAN + '1,"Oslo,2,no\n' + BODY, "line 6: a quote"),
        (CLEAN + '1,"Oslo,2,no\n1,"Rome",2,no\n', "line 6: a quote"),
        ("size,town,count\n" + BODY, "line 1: 3 cells"),
        ("a;label\n7;1\n1,234;0\n", "line 3: '1,234' could be a fraction or thousands"),
        ("a;label\n7;1\n1.234;0\n", "line 3: '1.234' could be"),
        ("a,label\n1,1\n2,0\n\n3,oops\n", "line 5: the label 'oops' stands among numbers"),
        ("a,a,label\n1,2,3\n", "2 columns are named 'a'"),
        ("a,label\n1e200,1\n-1e200,0\n", "too large"),
        (CLEAN.encode("latin-1"), "line 4: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a b label\n1 2 3\n", "separated by"),
        (HEADER, "no rows"),
        ("", "no rows"),
    ],
    ids=range(14),
)
def test_faults_are_named(reader, blocks, text, fault):
    with pytest.raises(InputError, match=rf"bad\.csv.*{fault}"):
        reader.train(reader.file("bad.csv", text))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (BODY, ["0", "1", "2", "3"]),
        ("oops,2.5,1\n1,3.5,0\n2,4.5,1\n", ["0", "1", "2"]),
        ("a,x\nb,y\na,y\n", ["0", "1"]),
        ("colour,kind\nb,y\na,x\n", ["colour", "kind"]),
        ("2020,2021,kind\n1.5,2,1\n2.5,3,0\n", ["2020", "2021", "kind"]),
        ("0,1,2\n1.5,2,1\n2.5,3,0\n", ["0", "1", "2"]),
        ("# a,b\n1,2\n3,4\n", ["a", "b"]),
        (",a,b\n0,1,2\n1,3,4\n", ["", "a", "b"]),
    ],
)
def test_the_header_is_told_from_data(reader, text, columns):
    data = reader.train(reader.file("a.csv", text), label=-1)
    encoding = data.description.encoding
    assert encoding["columns"] == columns
    assert len(data) == text.count("\n") - encoding["has_header"]
    assert encoding["has_header"] == (columns[0] != "0" or text.startswith("0,1,2"))


def test_a_stray_word_counts_as_missing_and_is_announced(reader, blocks):
    stray = reader.train(reader.file("a.csv", CLEAN.replace("NA,Zoë", "broken,Zoë")))
    assert "a.csv, line 4: 'broken' in the column 'size'" in reader.said
    assert stray.id == reader.train(reader.file("b.csv", CLEAN)).id


def test_many_words_make_categories_and_are_announced(reader, blocks):
    path = reader.file("a.csv", "rooms,label\n1,0\n2,1\n2,1\n3+,1\n3+,0\n")
    assert reader.train(path).description.encoding["one_hot"][0]["values"] == ["1", "2", "3+"]
    assert re.search(r"mostly numbers.*'3\+'", reader.said)
    assert reader.train(path, numeric=("rooms",)).description.encoding["one_hot"] == []


@pytest.mark.parametrize(
    ("cells", "notice"),
    [(("5 kg", "7 kg"), "unit"), (("a", "A"), "kept apart")],
)
def test_doubtful_categories_are_pointed_out(reader, cells, notice):
    reader.train(reader.file("a.csv", "size,label\n{},0\n{},1\n".format(*cells)))
    assert notice in reader.said


def test_prediction_files(reader):
    named = reader.train(reader.file("a.csv", CLEAN))
    bare = reader.train(reader.file("b.csv", BODY), label=3)
    for text, model in [
        ("Count,extra,TOWN,size\n7,x,Oslo,-2.25\n", named),
        ("-2.25,Oslo,7,no\n", named),
        ("-2.25,Oslo,7\n", named),
        ("-2.25,Oslo,7\n", bare),
        ("size,town,count\n-2.25,Oslo,7\n", bare),
    ]:
        assert dense(reader.like(reader.file("new", text), model)) == dense(named)[1:2]
    with pytest.raises(InputError, match="lacks 'town'"):
        reader.like(reader.file("new", "size,count\n1,2\n"), named)
    with pytest.raises(InputError, match="2 columns"):
        reader.like(reader.file("new", "1,2\n"), bare)


def test_prediction_from_a_lone_column(reader):
    model = reader.train(reader.file("a.csv", "x,label\n1,0\n3,1\n"), scale="none")
    assert dense(reader.like(reader.file("b.csv", 'x\n5\n""\n'), model)) == [[5], [2]]
    assert dense(reader.like(reader.file("b.csv", "x\n0,5\n1,5\n"), model)) == [[0.5], [1.5]]


def test_a_repeated_header_is_reported_and_keeps_the_line_numbers(reader):
    reader.train(reader.file("a.csv", CLEAN + CLEAN + "word,Oslo,1,no\n"))
    assert "skipped 1 row repeating the header" in reader.said
    assert "line 11: 'word'" in reader.said


def test_a_row_like_a_header_of_numbers_is_data(reader):
    assert len(reader.train(reader.file("a.csv", "0,1,2\n5,6,3\n0,1,2\n"), label=-1)) == 2


@pytest.mark.parametrize("totals", ["Total,,1249,\n", " Grand total: ,3.75,1249,\n\n", "SUM,,9,\n"])
def test_a_row_of_totals_is_not_trained_on(reader, totals):
    with pytest.raises(InputError, match="line 6: the last row looks like a row of totals"):
        reader.train(reader.file("a.csv", CLEAN + totals))


@pytest.mark.parametrize(
    "rows", ["total,1,0\npart,2,1\ntotal,3,0\n", "none,1,0\ntotal,2,1\npart,3,0\n"]
)
def test_total_may_be_a_category(reader, rows):
    assert len(reader.train(reader.file("a.csv", "loss,x,label\n" + rows))) == 3


@pytest.mark.parametrize(
    "cells",
    [
        ['"wide screen', "plain", 'size 12"'],
        ['"Hi" she said', 'a "b" c', '"'],
        ['"unclosed', '"so is this', "last"],
    ],
)
@pytest.mark.parametrize("line", ["{0}\t{1}\t{1}\n", "{1}\t{1}\t{0}\n"])
def test_tabbed_text_with_bare_quotes_is_read_line_for_line(reader, blocks, cells, line):
    rows = [line.format(*pair) for pair in (("label", "a"), *enumerate(cells))]
    rows[0] = rows[0].replace("a\ta", "a\tb")
    data = reader.train(reader.file("a.tsv", "".join(rows)))
    assert data.rows.labels.tolist() == [0, 1, 2]
    assert [x["values"] for x in data.description.encoding["one_hot"]] == [sorted(cells)] * 2


def test_tabbed_text_may_be_quoted_too(reader, blocks):
    cells = ["a\tb", "c\nd", 'e "f"', "g"]
    frame = pd.DataFrame({"a": cells, "label": [0, 1, 0, 1], "b": cells})
    for quoting in csv.QUOTE_MINIMAL, csv.QUOTE_ALL:
        path = reader.file("a.tsv", frame.to_csv(sep="\t", index=False, quoting=quoting))
        assert reader.train(path).id == reader.train(frame).id


def test_training_takes_a_named_encoding(reader):
    clean = reader.train(reader.file("clean.csv", CLEAN))
    assert (
        reader.train(reader.file("a.csv", CLEAN.encode("cp1252")), encoding="cp1252").id == clean.id
    )


def test_a_row_that_is_longer_than_arrows_runs_is_read(reader, monkeypatch):
    clean = reader.train(reader.file("clean.csv", CLEAN))
    monkeypatch.setattr(delimited, "_RUN_BYTES", 8)
    monkeypatch.setattr(delimited, "_RUN_BYTES_A_COLUMN", 0)
    for text in CLEAN, QUOTED:
        assert reader.train(reader.file("long.csv", text)).id == clean.id


def test_training_parses_each_block_once_and_leaves_no_spool(reader, blocks, monkeypatch):
    parsed, parse = [], delimited.DelimitedFile._parse
    monkeypatch.setattr(
        delimited.DelimitedFile, "_parse", lambda *x: parsed.append(x[1]) or parse(*x)
    )
    reader.train(reader.file("clean.csv", CLEAN), label="label")
    assert sorted(b"".join(parsed).splitlines()) == sorted(BODY.encode().splitlines())
    assert not list(reader.folder.rglob("*.arrow"))


def test_a_cell_is_placed_by_its_part_and_its_line(reader, blocks):
    numbers = "".join(f"{n}.5,a,{n % 2}\n" for n in range(40))
    reader.file("parts/1.csv", "x,town,label\n" + numbers)
    reader.file("parts/2.csv", 'x,town,label\n1,"two\nlines",0\n\noops,a,1\n')
    reader.train(reader.folder / "parts")
    assert "2.csv, line 5: 'oops' in the column 'x'" in reader.said


def test_long_cells_are_not_joined_into_large_batches(reader, monkeypatch):
    monkeypatch.setattr(table, "ENOUGH_BYTES", 50_000)
    for part in range(20):
        reader.file(f"parts/{part}.csv", "text,label\n" + f"{'word ' * 1000},1\n" * 2)
    batches = table.Table(locate(reader.folder / "parts")).batches(["text"])
    assert list(map(len, batches)) == [10] * 4
