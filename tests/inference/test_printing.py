import csv
import io

import numpy as np
import pytest

from croupier.inference.printing import csv_blocks


def rows_of(*arguments):
    return list(csv.reader(io.StringIO("".join(csv_blocks(*arguments)))))


@pytest.mark.parametrize("labels", [['a, "b"', "two\nlines"], [1, 10**19], [0.5, 2]])
def test_labels_kept_cells_and_numbers_come_back_exactly(labels):
    shares = np.array([[1 / 3, 2 / 3], [1.0, 5e-324]])
    kept = iter([["id"], [""], ["x,y"]])
    header, *rows = rows_of([(np.array([1, 0]), shares)], labels, kept)
    assert header == ["id", "prediction", *(f"probability_{each}" for each in labels)]
    assert [row[:2] for row in rows] == [["", str(labels[1])], ["x,y", str(labels[0])]]
    assert [list(map(float, row[2:])) for row in rows] == shares.tolist()


def test_a_block_may_hold_much_text():
    labels, rows = ["a" * 2000, "b" * 2000], 10_000
    text = "".join(csv_blocks([(np.arange(rows) % 2, np.full((rows, 2), 0.5))], labels, None))
    assert text.count(f"{labels[1]},0.5,0.5\n") == rows // 2
