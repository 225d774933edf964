import numpy as np
import pytest

from croupier.models.renumbering import renumber


@pytest.mark.parametrize(
    ("entries", "features"), [(0, 5), (1, 1), (500, 40), (500, 501), (999, 1 << 20)]
)
def test_columns_become_places_among_the_touched_features(entries, features):
    random = np.random.default_rng(0)
    given = random.choice(random.integers(features, size=300), entries).astype(np.int32)
    columns, values, factor = given.copy(), np.ones(entries), random.random(features)
    touched = renumber(columns, values, factor, features)
    assert sorted(touched) == sorted(set(given))
    assert (touched[columns] == given).all() and (values == factor[given]).all()
