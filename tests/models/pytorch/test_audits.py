"""Arithmetic classes and audits of users' own code."""

import platform

import pytest

pytest.importorskip("torch")

from tests.support import Cluster, make_data

pytestmark = pytest.mark.slow
MODELS = """
import os, torch
from torch import nn

def convolutional(features, outputs):
    return nn.Sequential(
        nn.Unflatten(1, (8, 8, 8)), nn.Conv2d(8, 16, 3), nn.Flatten(), nn.Linear(576, outputs)
    )

class Drifting(nn.Linear):
    # It drifts only between two of the worker's own replays, those of its 32nd and its 64th batch.
    def forward(self, rows):
        os.environ["CALLS"] = str(calls := int(os.environ.get("CALLS", 0)) + self.training)
        return super().forward(rows) * (1 + 1e-3 * calls * (40 < calls < 62) * self.training)

def drifting(features, outputs):
    return Drifting(features, outputs)
"""


def start(cluster, *environments):
    (file := cluster.folder / "nets.py").write_text(MODELS)
    cluster.start_master()
    for each in environments:
        cluster.start_worker("--models", file, env=each)
    cluster.await_workers(len(environments))


def train(cluster, data, **options):
    name = cluster.client.submit(data, spread="always", audit=1, batch_size=8, **options).name
    cluster.client.wait(name)
    return cluster.client.fetch(name).job


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it picks an x86 kernel")
def test_a_setting_that_no_name_shows_makes_a_class(tmp_path):
    with Cluster(tmp_path) as cluster:
        start(cluster, {}, {"ONEDNN_MAX_CPU_ISA": "SSE41"})
        job = train(
            cluster, make_data(64, 512), model="torch:nets.convolutional", shards=2, epochs=60
        )
    first, second = job["environments"]
    assert {key for key in first if first[key] != second[key]} == {"arithmetic"}
    assert job["mixed_environments"] and not job["audits"]["doubt"]


def test_code_that_keeps_state_is_named_and_costs_no_worker(tmp_path):
    with Cluster(tmp_path) as cluster:
        start(cluster, {}, {})
        job = train(cluster, make_data(64), model="torch:nets.drifting", shards=2, epochs=10)
    assert not job["audits"]["dropped_workers"]
    assert "cannot be repeated" in job["warnings"][-1]
    assert "keeps state between batches" in job["warnings"][-1]
