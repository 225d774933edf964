import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from croupier import InputError
from croupier.studies.explain import explain
from tests.support import make_data, run_cli, train_here

GENERATOR = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "area": GENERATOR.normal(1000, 300, 2000),
        "rooms": GENERATOR.normal(3, 1, 2000),
        "town": GENERATOR.choice(["$north$", "south"], 2000, p=[0.25, 0.75]),
        "noise": GENERATOR.normal(size=2000),
    }
)
HOMES["price"] = 0.1 * HOMES.area + 5 * HOMES.rooms + 40 * (HOMES.town == "$north$")


@pytest.mark.parametrize("options", [{}, {"hash_bits": 10}])
def test_effects_are_in_the_files_own_units(tmp_path, options):
    HOMES.to_csv(tmp_path / "homes.csv", index=False)
    train_here(tmp_path / "homes.csv", label="price", epochs=20, out=tmp_path / "run", **options)
    columns = json.loads(run_cli("explain", tmp_path / "run", "--json").stdout)["columns"]
    assert [each["name"] for each in columns] == ["area", "town", "rooms", "noise"]
    assert [each["importance"] for each in columns[:3]] == pytest.approx([30, 17.3, 5], rel=0.05)
    assert [each["effects"][0]["effect"] for each in columns[:3]] == pytest.approx(
        [0.1, 30, 5], rel=0.05
    )
    assert "$north$" in columns[1]["effects"][0]["value"]
    assert imread(tmp_path / "run" / "explanation.png").std() > 0


def test_a_model_is_explained_without_its_data():
    found = explain(train_here(HOMES, label="price", epochs=5).model, None, 2, print)
    assert [each.name for each in found.columns] == ["area", "town"] and found.notes


def test_arrays_are_ranked_by_their_spread_and_classes_are_named():
    X, _ = make_data(500, 3)
    y = np.array(["low", "middle", "high"])[np.digitize(X[:, 1], [-1, 1])]
    X[:, 1] = 1e9 + 1000 * X[:, 1]
    (first,) = explain(train_here((X, y), epochs=20).model, X, 1, print).columns
    assert first.name == "feature 1"
    assert (first.effects[0].label, first.effects[0].effect > 0) in {("low", False), ("high", True)}
    with pytest.raises(InputError, match="mlp:2 is neither"):
        explain(train_here((X, y), model="mlp:2", epochs=1).model, X, 1, print)
