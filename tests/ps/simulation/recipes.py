"""Small jobs, each with the bits that one undisturbed process gives it."""

import tempfile
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from croupier import algorithm
from croupier.data.readers import read_training
from croupier.data.reading import ReadOptions
from croupier.data.source import WholeData
from croupier.inference import modelfile
from croupier.job.defaults import resolve
from croupier.job.spec import JobSpec
from croupier.models.base import ModelSetup
from croupier.training.attachments import Attachments
from croupier.training.delivery import model_bundle
from croupier.training.state import Training
from tests.support import make_data

_ORDERS = ("global", "local", "once", "fixed", "iid", "flipflop", "balanced", "riffle:2")
_COSTS = ("train_seconds", "bytes_exchanged")
_OPTIMISERS = (
    {"optimizer": "sgd"},
    {"optimizer": "sgd", "momentum": 0.9},
    {"optimizer": "adagrad", "l2": 0.0},
    {"optimizer": "adamw"},
)


@cache
def _data(rows, classes, sparse):
    shape = {"features": 40, "density": 0.1} if sparse else {"features": 5}
    X, y = make_data(rows + 7, classes=classes, **shape)
    with tempfile.TemporaryDirectory() as folder:  # the mappings outlive the files
        pairs = (X[:rows], y[:rows]), (X[rows:], y[rows:])
        return read_training(*pairs, ReadOptions(), Path(folder), lambda _: None)


@dataclass(frozen=True)
class Recipe:
    spec: JobSpec
    rows: int = 64
    classes: int = 2
    sparse: bool = False

    @property
    def data(self):
        data = _data(self.rows, self.classes, self.sparse)
        return replace(data, validation=data.test) if self.spec.selects else data

    @cached_property
    def plan(self):
        plan = resolve(self.spec, self.data.train, self.data.test, validation=self.data.validation)
        lazy = not plan.local_steps or plan.optimizer.is_lazy(plan.l2)
        assert plan.sparse_path == (self.sparse and plan.signature.is_linear and lazy)
        return plan

    @property
    def attachments(self):
        return Attachments(self.data.train)

    @property
    def source(self):
        return WholeData(self.data.by_split)

    @cached_property
    def undisturbed(self):
        training = Training(self.plan, self.attachments)
        model, order = self.plan.model(ModelSetup()), self.plan.order(training.sequences)
        for _ in algorithm.run(training, self.plan.replica(model, order, self.source)):
            pass
        return outcome_of(training)


def outcome_of(training):
    """The model's hash, and the metrics in a form where NaN equals NaN."""
    scores = [
        {name: repr(value) for name, value in metrics.items() if name not in _COSTS}
        for metrics in training.history
    ]
    return modelfile.weights_sha256(model_bundle(training).tensors), scores


def plain(steps, shards=8, sparse=False, **options):
    """A job of so many steps, at 50 to an epoch if there are more than that."""
    epochs = max(1, steps // 50)
    spec = JobSpec(shards=shards, batch_size=1, epochs=epochs, lr=0.1, **options)
    return Recipe(spec, steps // epochs * shards, sparse=sparse)


def draw(random):
    rows, shards = random.choice((3, 13, 21, 32, 47)), random.choice((1, 2, 3, 4, 5, 8, 8, 11, 32))
    classes, network = random.choice((0, 2, 3)), random.random() < 0.2
    options = {"l2": 0.05} | random.choice(_OPTIMISERS)
    if local := random.random() < 0.35:
        options["local_steps"] = random.choice((1, 2, 3, "epoch"))
        options["outer_momentum"] = random.choice((0.0, 0.0, 0.5))
    spec = JobSpec(
        model="mlp:3" if network else {0: "linear", 2: "logistic", 3: "softmax"}[classes],
        task="classification" if classes else "regression",
        order=random.choice(
            [each for each in _ORDERS if each != "balanced" or not (network or local)]
        ),
        shards=shards,
        batch_size=max(random.choice((1, 2, 5)), -(-rows // (8 * shards))),
        epochs=random.randint(2, 3) + 2 * local,
        compress=random.choice(("none", "none", "none", "none", "bf16", "int8")),
        seed=random.randrange(100),
        lr=0.02,
        average=random.random() < 0.4,
        clip=random.choice((None, None, 0.5)),
        eval_every=random.choice((None, None, None, 4)),
        **options,
    )
    return Recipe(spec, rows, classes, sparse=random.random() < 0.45)
