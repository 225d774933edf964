"""Arrays, `.npz` files and samples."""

import io
import zipfile

import numpy as np
import pytest
from scipy import sparse

from croupier.data.readers import pairs, sample_test
from croupier.errors import InputError
from tests.data.conftest import dense

X = np.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 0]])
Y = np.array([1, 2, 1])


def saved(reader, **arrays):
    np.savez_compressed(path := reader.folder / "a.npz", **arrays)
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "stored"), [("uint8", "uint8"), (">f4", "float32"), ("int64", "float64")]
)
def test_images_keep_their_shape_and_type(reader, monkeypatch, dtype, stored, order):
    x = np.arange(120).reshape(10, 1, 3, 4).astype(dtype, order=order)
    in_memory = reader.train((x, np.arange(10)))
    monkeypatch.setattr(pairs, "PIECE_BYTES", 320)
    data = reader.train(saved(reader, X=x, y=np.arange(10)[:, None]))
    assert data.id == in_memory.id
    assert (data.description.row_shape, data.rows.features.dtype) == ((1, 3, 4), stored)
    assert dense(data) == np.arange(120).reshape(10, 12).tolist()


def test_text_labels(reader):
    train = saved(reader, X=X, y=np.array([b"dog", b"cat", b"dog"]))
    data = reader.both(train, (X, ["yak", "dog", "ant"]))
    assert data.train.description.label_names == ("cat", "dog")
    assert data.train.rows.labels.tolist() == [1, 0, 1]
    assert data.test.description.label_names == ("cat", "dog", "yak", "ant")
    assert data.test.rows.labels.tolist() == [2, 1, 3]
    assert "never saw ('yak', 'ant') is on 2 rows" in reader.said
    with pytest.raises(InputError, match="'yak' is new to the model"):
        reader.train((X, ["yak", "dog", "cat"]), like=data.train.description)


def test_a_label_seen_only_in_the_holdout_is_not_fitted(reader):
    data = reader.both((np.ones((40, 1)), [f"c{row:02}" for row in range(40)]), holdout=0.5)
    assert len(data.train.description.label_names) == len(data.train) < 40
    assert data.test.rows.labels.tolist() == list(range(len(data.train), 40))


def test_the_holdout_follows_the_seed_and_not_the_format(reader):
    text = reader.file("a", "".join(f"{row} 1:1\n" for row in range(1000)))
    pair = np.ones((1000, 1)), np.arange(1000)
    held = [
        reader.both(source, holdout=0.2, seed=seed).test.rows.labels.tolist()
        for source, seed in [(text, 1), (pair, 1), (pair, 2)]
    ]
    assert held[0] == held[1] != held[2]
    assert 160 < len(held[0]) < 240


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"holdout": 1.0}, "below 1"),
        ({"holdout": 1e-9}, "none of the 3 rows for testing"),
        ({"holdout": 0.5, "test": (X, Y)}, "choose one"),
    ],
)
def test_a_wrong_holdout(reader, options, fault):
    with pytest.raises(InputError, match=fault):
        reader.both((X, Y), **options)


@pytest.mark.parametrize("training", ["dense", "sparse", "text"])
def test_any_matrix_model_reads_any_matrix(reader, training):
    sources = {
        "dense": (X, Y),
        "sparse": (sparse.coo_array(X), Y),
        "text": reader.file("a", "1 1:1 3:2\n2 2:3\n1 1:4\n"),
        "text from 0": reader.file("b", "1 0:1 2:2\n2 1:3\n1 0:4\n"),
        "npz": saved(reader, X=X),
        "bare": X.tolist(),
    }
    trained = reader.train(sources[training])
    if training == "text":
        del sources["text from 0"]
    for source in sources.values():
        rows = reader.like(source, trained)
        assert dense(rows) == X.tolist()
        assert type(rows.features) is type(trained.rows[:].features)


def test_dense_rows_of_another_shape_are_refused(reader):
    trained = reader.train((np.ones((3, 2, 4)), Y))
    assert len(reader.like(np.ones((5, 8)), trained)) == 5
    for shape in [(5, 7), (5, 4, 2)]:
        with pytest.raises(InputError, match="training rows had"):
            reader.like(np.ones(shape), trained)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ((np.where(X == 3, np.nan, X), Y), r"row 1 .* of X holds NaN"),
        ((X, [1, 2, np.inf]), r"row 2 .* of y"),
        ((X, ["a", None, "b"]), r"row 1 .* missing"),
        ((X, Y[:2]), "one label for each"),
        ((X[0], Y), "rows × features"),
        ((X[:0], Y[:0]), "empty"),
        ((X * 1j, Y), "real numbers"),
        (([[1], [2, 3]], [1, 2]), "not an array"),
        (X, "no labels"),
        (7, "must be a path"),
        ("no/such/file", "no such file"),
        ("sample:mnist", "sample:digits"),
    ],
)
def test_wrong_sources(reader, source, fault):
    with pytest.raises(InputError, match=fault):
        reader.train(source)


def test_wrong_npz_files(reader):
    with pytest.raises(InputError, match="pickled"):
        reader.train(saved(reader, X=X, y=Y.astype(object)))
    with pytest.raises(InputError, match="holds 'images'"):
        reader.train(saved(reader, images=X))
    with pytest.raises(InputError, match="cut short"):
        reader.train(reader.file("b.npz", saved(reader, X=X, y=Y).read_bytes()[:-30]))


@pytest.mark.parametrize(("rows", "fault"), [(10**6, "does not match"), (10**12, "limit")])
def test_a_stated_shape_is_checked_before_it_is_believed(reader, rows, fault):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (rows, 100)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path := reader.folder / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with pytest.raises(InputError, match=fault):
        reader.train(path)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("digits", 1797), ("breast-cancer", 569), ("wine", 178), ("iris", 150), ("diabetes", 442)],
)
def test_samples(reader, name, rows):
    data = reader.both(f"sample:{name}", sample_test(f"sample:{name}"))
    assert len(data.train) + len(data.test) == rows
    assert 0.15 < len(data.test) / rows < 0.25
    assert sample_test(f"sample:{name}:test") is sample_test((X, Y)) is None


def test_masked_values_are_not_read_from_under_the_mask(reader):
    with pytest.raises(InputError, match=r"row 1 .* of X has a masked value"):
        reader.train((np.ma.masked_equal(X, 3), Y))
    with pytest.raises(InputError, match=r"row 1 .* of y has a masked value"):
        reader.train((X, np.ma.masked_equal(Y, 2)))
    assert dense(reader.train((np.ma.array(X), Y))) == X.tolist()
