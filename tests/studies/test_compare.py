import csv
import json
import re
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file

from croupier.cli.commands.compare import _orders
from croupier.errors import InputError
from croupier.launch.engines import Place
from croupier.orders import Geometry, describe_order, make_order
from croupier.studies import compare as compare_module
from croupier.studies.compare import compare
from croupier.studies.figures import drawing, plot_rows_moved, plot_speed_up
from croupier.studies.grid import Grid, share_moved
from croupier.studies.progress import StudyObserver
from croupier.studies.report import ranking
from croupier.studies.trials import open_trials
from tests.support import make_data, run_cli, train_here

HERE = Place(workers=0)
HOSTILE = "=<img src=x onerror=alert(1)>$^$"


class Listener(StudyObserver):
    def __init__(self, stop_at=None):
        super().__init__()
        self.started, self._stop_at = [], stop_at

    def starting(self, done, total, label):
        if done == self._stop_at:
            raise KeyboardInterrupt
        self.started.append(label)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes far longer than these grids do."""
    monkeypatch.setattr(compare_module, "write_report", lambda *_: None)


def hashes(findings):
    return [run.outcome.weights_sha256 for run in findings.comparison.runs]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """From the command line, with an order of the user's whose name is best kept as text."""
    folder = tmp_path_factory.mktemp("compare")
    dump_svmlight_file(*make_data(300, classes=0), str(folder / "<b>.svm"))
    (folder / f"{HOSTILE}.py").write_text(
        "def mine(rows, epoch, rng):\n    return rng.permutation(rows)\n"
    )
    options = ["--orders", f"iid,blocks:10,2,{HOSTILE}.py:mine", "--shards", "1,4", "--seeds", 2]
    options += ["--lr", "0.02,0.1,900", "--epochs", 5, "--holdout", 0.2, "--workers", 0, "--json"]
    done = run_cli("compare", "<b>.svm", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "comparison", json.loads(done.stdout)


def test_the_csv_has_every_run_and_marks_the_best_step_size(report):
    out, summary = report
    with (out / "results.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert {line["order"] for line in lines} == {"iid", "blocks:10,2", f"'{HOSTILE}.py:mine"}
    assert len(lines) == 3 * 2 * 2 * (5 + 5 + 1)
    assert {line["step_size"] for line in lines if line["state"] == "diverged"} == {"900"}
    for result in summary["results"]:
        last = {}
        for line in lines:
            if (line["order"].lstrip("'"), int(line["shards"]), line["epoch"]) == (
                result["order"],
                result["shards"],
                "5",
            ):
                gap = float(line["objective"]) - summary["lowest_objective"]
                last.setdefault((float(line["step_size"]), line["best_step_size"]), []).append(
                    np.log(gap)
                )
        assert min(last, key=lambda each: sum(last[each])) == (result["lr"], "1")


def test_the_page_stands_alone_and_keeps_text_as_text(report):
    out, summary = report
    page = (out / "report.html").read_text()
    assert "<img src=x" not in page and "<b>" not in page and "&lt;img src=x" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert len(summary["verdicts"]) == page.count('class="verdict"') == 2
    for name in "objective", "test-rmse", "gap", "distance", "speed-up", "rows-moved":
        assert ElementTree.parse(out / "figures" / f"{name}.svg").getroot().tag.endswith("svg")
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_browser_shows_every_figure(report):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((report[0] / "report.html").as_uri())
        widths = page.eval_on_selector_all("img", "images => images.map(each => each.naturalWidth)")
        assert len(widths) == 6 and min(widths) > 300
        assert page.title() == "Data orders on <b>.svm"
        assert complaints == []


def test_a_step_size_that_does_harm_is_named(tmp_path, undrawn):
    data, grid = (make_data(200)[0], np.arange(200) % 2), Grid(["global", "iid"], step_sizes=[30.0])
    findings = compare(
        data, out=tmp_path, grid=grid, place=HERE, epochs=2, l2=0, schedule="constant"
    )
    assert "every order ended worse than the untrained model" in findings.verdicts[0].sentence


def test_a_target_met_at_once_is_not_drawn_as_perfect_scaling(tmp_path, undrawn):
    grid = Grid(["global"], [1, 4], seeds=1)
    findings = compare(make_data(200), out=tmp_path, grid=grid, place=HERE, epochs=2, target=9.0)
    axes = Figure().add_subplot()
    plot_speed_up(axes, findings)
    assert [line.get_label() for line in axes.lines] == ["linear"]
    assert "first evaluation" in axes.texts[0].get_text()


def test_a_long_name_leaves_room_for_the_axis_label(tmp_path):
    name = "curriculum.py:first_in_file_order"
    findings = SimpleNamespace(
        orders=[name], comparison=SimpleNamespace(rows_moved={(name, 8): 0.9})
    )
    with drawing(tmp_path, "rows-moved", one_legend=False) as (axes,):
        plot_rows_moved(axes, findings, 8)
        axes.figure.draw_without_rendering()
        assert axes.xaxis.label.get_window_extent().x1 < axes.figure.bbox.x1


def test_each_run_is_the_job_that_train_runs(tmp_path, undrawn):
    data = make_data(200)
    grid = Grid(["global", "balanced"], shards=[4, 1], seeds=2, optimum=False)
    findings = compare(data, out=tmp_path, grid=grid, place=HERE, epochs=3, seed=7)
    assert [[run.seed for run in arm.runs] for arm in findings.arms] == [[7, 8]] * 4
    for run in findings.comparison.runs:
        alone = train_here(
            data, order=run.order, shards=run.shards, seed=run.seed, epochs=3, batch_size=16
        )
        assert run.outcome.weights_sha256 == alone.weights_sha256


def test_the_distance_is_from_the_point_that_training_approaches(tmp_path, undrawn):
    options = {"epochs": 400, "batch_size": 100, "l2": 0.1, "schedule": "constant"}
    grid = Grid(["global", "once"], [1], 2, [0.8])
    findings = compare(make_data(classes=3), out=tmp_path, grid=grid, place=HERE, **options)
    assert findings.arms[0].final("distance") < 1e-16
    assert findings.verdicts[0].winner is None  # whole batches differ by rounding alone


def test_a_network_has_no_optimum_and_no_balanced(tmp_path, undrawn):
    options = {"out": tmp_path, "place": HERE, "model": "mlp:3", "epochs": 1}
    findings = compare(make_data(), grid=Grid(seeds=1), **options)
    assert findings.orders == ["global", "local", "once", "iid", "flipflop"]
    assert not findings.has("distance")
    listener = Listener()
    with pytest.raises(InputError, match="balanced needs"):
        compare(make_data(), grid=Grid(["fixed", "balanced"]), observer=listener, **options)
    assert listener.started == []


def test_the_rows_that_balanced_moves_are_counted_exactly(tmp_path, undrawn):
    data, options = make_data(200), {"epochs": 3, "batch_size": 4}
    findings = compare(data, out=tmp_path, grid=Grid(["balanced"], [3], 1), place=HERE, **options)
    state = train_here(data, order="balanced", shards=3, record_order=True, **options).state
    order = make_order("balanced", Geometry(200, 3, 4), 0, state.tensors["sequences"].__getitem__)
    assert findings.comparison.rows_moved["balanced", 3] == share_moved(order, 3)


def test_an_interrupted_grid_goes_on_and_a_changed_one_does_not(tmp_path, undrawn):
    def run(out, listener, data=None, **options):
        grid = Grid(["global", "iid"], seeds=2)
        return compare(
            data or make_data(),
            out=tmp_path / out,
            grid=grid,
            place=HERE,
            observer=listener,
            epochs=2,
            **options,
        )

    with pytest.raises(KeyboardInterrupt):
        run("a", Listener(stop_at=3))
    next((tmp_path / "a" / "runs").glob("*.json")).write_text("{")
    resumed, other_option, other_data = Listener(), Listener(), Listener()
    assert hashes(run("a", resumed)) == hashes(run("b", Listener()))
    run("a", other_option, l2=0.5)
    run("a", other_data, make_data(seed=1))
    assert [len(each.started) for each in (resumed, other_option, other_data)] == [2, 4, 4]
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["runs"]


def test_a_cluster_gives_the_same_runs_and_is_left_tidy(tmp_path, cluster, undrawn):
    def mine(rows, epoch, generator):
        return generator.permutation(rows)

    cluster.start(workers=1, worker_options=["--no-shared-memory"])  # so that rows travel
    data, grid = make_data(90, classes=0, seed=5), Grid(["balanced", mine], [3], 1, [0.1, 1e4])
    there = Place(address=cluster.address, credentials=cluster.credentials)
    found = [
        compare(data, out=tmp_path, grid=grid, place=place, epochs=3) for place in (there, HERE)
    ]
    assert hashes(found[0]) == hashes(found[1])
    assert [arm.diverged for arm in found[0].tried] == [False, True] * 2
    assert found[0].arms[0].final("megabytes") > 0 == found[1].arms[0].final("megabytes")
    assert not [job for job in cluster.client.jobs() if job.name.startswith("study-")]


def test_a_folder_in_use_or_with_anothers_report_is_refused(tmp_path):
    with (
        open_trials(tmp_path / "busy", HERE, StudyObserver()),
        pytest.raises(InputError, match="another study"),
    ):
        compare(make_data(), out=tmp_path / "busy", place=HERE)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier study"):
        compare(make_data(), out=tmp_path, place=HERE)
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("grid", "complaint"),
    [
        (Grid(["global", "global"]), "names global twice"),
        (Grid(["globl"]), "is not one of"),
        (Grid(shards=[0]), "--shards must be"),
        (Grid(seeds=0), "--seeds must be"),
        (Grid(seeds=10**9), "runs in the grid"),
        (Grid(step_sizes=[0.0]), "--lr must be"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_read(tmp_path, grid, complaint):
    with pytest.raises(InputError, match=complaint):
        compare("absent.csv", out=tmp_path / "out", grid=grid)
    assert not (tmp_path / "out").exists()


def test_commas_part_orders_but_not_the_numbers_of_blocks():
    typed = "global, blocks:8,2,local:blocks:4,3,2nd.py:f", "riffle:3"
    assert _orders(None, None, typed) == [
        "global",
        "blocks:8,2",
        "local:blocks:4,3",
        "2nd.py:f",
        "riffle:3",
    ]


@pytest.mark.slow
def test_local_steps_and_compression_are_compared_by_rows_bytes_and_time(tmp_path, running_cluster):
    dump_svmlight_file(*make_data(300, 40), str(tmp_path / "rows.svm"))
    options = ["--local-steps", "0,epoch", "--compress", "none,int8", "--seeds", 1, "--epochs", 4]
    done = run_cli(
        "compare", "rows.svm", *options, "--json", *running_cluster.options, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    results.sort(key=lambda each: -each["bytes_exchanged"])
    assert {each["order"] for each in results} == {"global"}
    ways = [(each["local_steps"], each["compress"]) for each in results]
    assert ways[0] == (0, "none") and ways[-1] == ("epoch", "int8") and len(set(ways)) == 4
    figure = (tmp_path / "comparison/figures/objective.svg").read_text()
    for label in ("Rows trained on", "MB exchanged", "Seconds in steps", "global H=epoch int8"):
        assert label in figure


def test_the_report_can_be_read_without_the_docs(tmp_path):
    findings = compare("sample:digits", out=tmp_path, place=Place(0), epochs=5)
    table, page = ranking(findings), (tmp_path / "report.html").read_text()
    columns = dict(zip(table.header, zip(*table.rows, strict=True), strict=True))
    assert len(set(columns["Above the minimum"])) == len(set(columns["Objective"])) == 6
    assert all(each.startswith("±") for each in columns["Spread"])
    assert columns["Result"][0] == "lowest" and {"unsettled", "beaten"} == set(
        columns["Result"][1:]
    )
    assert (
        page.index("No clear winner") < page.index("Next, keep the default") < page.index("<table")
    )
    assert all(describe_order(order)[:20] in page for order in ("global", "once", "iid"))
