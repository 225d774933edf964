import csv
import json

import numpy as np
import pytest

import croupier
from croupier import InputError
from croupier.launch.engines import Place
from croupier.studies.compare import compare
from croupier.studies.progress import StudyObserver
from croupier.studies.tune import tune
from tests.support import make_data, run_cli, train_here

# With nearly as many features as rows, the default λ overfits.
X, y = make_data(400, 100)
y[::4] ^= 1
DATA, TEST = (X[:200], y[:200]), (X[200:], y[200:])
RUN = {"epochs": 10, "trials": 20, "validation": 0.4}


def outline(tuning):
    return [(each.values, each.state, str(each.score), each.epochs) for each in tuning.trials]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    return tune(DATA, TEST, out=out, place=Place(0), **RUN), out


def test_it_beats_the_defaults_and_prunes(tuned):
    tuning, out = tuned
    assert tuning.trials[0].values == {} and tuning.best.score < tuning.trials[0].score
    assert tuning.result.summary["validation_loss"] == tuning.best.score
    pruned = [each for each in tuning.trials if each.state == "pruned"]
    assert pruned and all(each.epochs < 10 and each.score > tuning.best.score for each in pruned)
    again = train_here(DATA, epochs=10, validation=0.4, keep_best=True, **tuning.best.values)
    assert again.weights_sha256 == tuning.result.weights_sha256
    assert (
        croupier.load(out).evaluate(TEST)["test_accuracy"] == tuning.result.summary["test_accuracy"]
    )
    assert len(list(csv.DictReader((out / "trials.csv").read_text().splitlines()))) == 20
    assert "data:image/svg" in (out / "report.html").read_text()


@pytest.mark.slow
def test_an_interrupted_search_goes_on_elsewhere_to_the_same_end(tuned, running_cluster, tmp_path):
    class Counting(StudyObserver):
        def __init__(self, most):
            self.most, self.trained = most, 0

        def starting(self, done, total, label):
            if self.trained == self.most:
                raise KeyboardInterrupt
            self.trained += 1

    cluster = Place(address=running_cluster.address, credentials=running_cluster.credentials)
    with pytest.raises(KeyboardInterrupt):
        tune(DATA, out=tmp_path, place=Place(0), observer=Counting(7), **RUN)
    tuning = tune(DATA, out=tmp_path, place=cluster, observer=(rest := Counting(99)), **RUN)
    assert rest.trained == 13 and outline(tuning) == outline(tuned[0])
    assert tuning.result.weights_sha256 == tuned[0].result.weights_sha256
    prefix = f"study-{(tmp_path / 'runs' / 'study').read_text()}"
    assert not [job for job in running_cluster.client.jobs() if job.name.startswith(prefix)]


def test_choices_ranges_and_divergence(tmp_path):
    search = ["model=linear|mlp:4,2", "batch-size=2:8", "lr=0.01,1e9"]
    tuning = tune(
        make_data(classes=0),
        out=tmp_path,
        place=Place(0),
        search=search,
        trials=10,
        epochs=3,
        select_by="r2",
    )
    drawn = [each.values for each in tuning.trials[1:]]
    assert {each["model"] for each in drawn} == {"linear", "mlp:4,2"}
    assert all(each["batch_size"] in range(2, 9) for each in drawn)
    assert "diverged" in {each.state for each in tuning.trials}
    assert tuning.best.score == max(
        each.score for each in tuning.trials if each.state == "finished"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": ["label=a,b"]}, "NAME is set.ARGUMENT, or one of lr"),
        ({"search": ["lr=1:0.1"]}, "LOW must be below HIGH"),
        ({"search": ["lr=0:1"]}, "--lr must be"),
        ({"search": ["epochs=1.5:9"]}, "must be int"),
        ({"lr": 0.1, "l2": 0.1}, "nothing to search"),
        ({"trials": 0}, "--trials must be"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tune(DATA, out=tmp_path, place=Place(0), **options)


def test_another_model_is_not_replaced(tmp_path):
    train_here(DATA, epochs=1, out=tmp_path)
    with pytest.raises(InputError, match="already holds a model"):
        tune(DATA, out=tmp_path, place=Place(0))


@pytest.mark.slow
def test_a_modules_arguments_are_searched_by_its_own_metric(tmp_path):
    own = pytest.importorskip("tests.models.pytorch.own", exc_type=ImportError).__file__
    arguments = [
        f"{own}:sentences",
        "--model",
        f"{own}:Net",
        "--validation",
        f"{own}:others",
        "--select-by",
        "max:f1",
    ]
    arguments += [
        "--search",
        "set.width=2:8",
        "--search",
        "set.noise=0.0,0.5",
        "--trials",
        5,
        "--epochs",
        10,
        "--json",
    ]
    there, here = (
        run_cli("tune", *arguments, "--workers", n, "--out", tmp_path / str(n)) for n in (2, 0)
    )
    assert there.returncode == 0, there.stderr
    there, here = json.loads(there.stdout), json.loads(here.stdout)
    assert (there["trials"], there["weights_sha256"]) == (here["trials"], here["weights_sha256"])
    assert there["validation_f1"] == max(each["score"] for each in there["trials"])
    assert len({each["score"] for each in there["trials"]}) > 1


def test_models_with_different_losses_are_ranked_by_rmse(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    data = x, np.random.default_rng(1).poisson(100 + 80 * x[:, 0])
    run = {"search": ["model=poisson,linear"], "trials": 4, "epochs": 5, "task": "regression"}
    tuning = tune(data, out=tmp_path, place=Place(0), **run)
    assert tuning.result.summary["model"] == "linear" and tuning.criterion.name == "rmse"
    with pytest.raises(InputError, match="different units"):
        tune(data, out=tmp_path, place=Place(0), select_by="loss", **run)


def test_it_replaces_no_other_study_and_no_model_of_other_rows(tmp_path):
    run = {"out": tmp_path, "place": Place(0), "epochs": 1}
    tune(DATA, trials=1, **run)
    with pytest.raises(InputError, match="another kind of study"):
        compare(DATA, **run)
    with pytest.raises(InputError, match="a model of other rows"):
        tune(TEST, trials=1, **run)
    assert tune(TEST, trials=1, overwrite=True, **run).best.number == 1


@pytest.mark.parametrize("search", [["optimizer=sgd,adamw", "momentum=0.1:0.9"], ["set.width=1,2"]])
def test_a_search_that_cannot_work_is_refused_before_the_data_is_read(search, tmp_path):
    with pytest.raises(InputError, match=r"--momentum belongs|PyTorch"):
        tune("absent.csv", out=tmp_path, place=Place(0), search=search)
