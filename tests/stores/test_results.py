"""Results in a store: every command takes them, and a failed upload loses nothing."""

import json
import re

import pytest

import croupier
from croupier import load
from croupier.base.stores import as_address, buckets, uploads
from croupier.errors import AccessError, InputError, StorageError
from tests.faults.relay import UP, Relay
from tests.stores.server import SECRET, USER
from tests.stores.test_reading import csv_text, through
from tests.support import Notes, make_data, run_cli, train_here

pytestmark = pytest.mark.slow

RESULT = {"model.safetensors", "state.safetensors", "job.json", "metrics.csv", "curves.png"}


def weights_in(contents):
    return json.loads(contents["job.json"])["weights_sha256"]


def test_the_commands_work_on_a_store_and_keep_its_credentials(bucket, reader, monkeypatch):
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY":
        monkeypatch.setenv(f"AWS_{name}", "wrong")
    path = reader.file("t.csv", csv_text(80))
    bucket.put("t.csv", path.read_bytes())
    said = []

    def at(key):
        return f"s3://{USER}:{SECRET}@{bucket.name}/{key}?region=us-east-1"

    def run(*arguments, status=0):
        done = run_cli(*arguments, cwd=reader.folder)
        said.append(done.stdout + done.stderr)
        assert done.returncode == status, done.stderr
        return done.stdout

    local = train_here(path, validation=path, epochs=2, out=reader.folder / "local")
    run("train", at("t.csv"), "--validation", at("t.csv"), "--epochs", 2, "--out", at("run"))
    stored = bucket.contents("run")
    assert stored.keys() == RESULT
    assert stored["model.safetensors"] == (reader.folder / "local/model.safetensors").read_bytes()
    assert json.loads(stored["job.json"])["sources"]["data"] == (
        f"{bucket.url}/t.csv?region=us-east-1"
    )
    predicted = run("predict", at("run"), at("t.csv"), "--keep", "a").splitlines()[1:]
    assert [float(x.split(",")[1]) for x in predicted] == local.model.predict(path).tolist()
    scores = json.loads(run("evaluate", at("run/model.safetensors"), at("t.csv"), "--json"))
    assert scores["test_accuracy"] == local.scores["validation_accuracy"]
    run("extend", at("run"), "--epochs", 1, "--workers", 0, "--out", at("run"), "--overwrite")
    run("explain", at("run"))
    run("export", at("run"))
    assert bucket.contents("run").keys() == RESULT | {"explanation.png", "model.onnx"}
    run("export", at("run"), status=2)
    run("predict", at("run"), at("t.csv"), at("extra"), status=2)
    run("predict", at("run"), at("t.csv"), "--model-file", at("net.py"), status=2)
    everything = "".join(said).encode() + b"".join(bucket.contents("run").values())
    assert not any(each.encode() in everything for each in (USER, *re.split("[/@+]", SECRET)[:2]))
    assert {each.name for each in reader.folder.iterdir()} == {"t.csv", "local", "temporary"}


def test_going_on_in_the_same_folder_gives_the_local_bits(bucket, reader, temporary):
    path, here = reader.file("t.csv", csv_text(80)), reader.folder / "run"
    url, out = bucket.put("data/t.csv", path.read_bytes()), f"{bucket.url}/run"
    bucket.put("run/notes.txt", b"mine")
    for data, folder in (path, here), (url, out):
        train_here(data, epochs=1, out=folder, record_order=True)
        with pytest.raises(InputError, match="already holds a model"):
            train_here(data, out=folder)
        train_here(data, epochs=1, init=folder, out=folder, overwrite=True)
        croupier.extend(folder, 1, out=folder, overwrite=True, workers=0, progress=False)
    stored = bucket.contents("run")
    assert stored.keys() == RESULT | {"notes.txt"}
    assert stored["model.safetensors"] == (here / "model.safetensors").read_bytes()
    assert load(out).predict(url).tolist() == load(here).predict(path).tolist()
    assert not list(temporary.iterdir())


def test_a_bad_out_is_refused_before_training(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES_S", ())
    url = bucket.put("data/metrics.csv", csv_text(20).encode())
    cases = [
        (url, f"{bucket.url}/data", "would replace the data file"),
        (f"{bucket.url}/data", f"{bucket.url}/data/run", "inside the data folder"),
        ("missing.csv", "s3://no-bucket/run", "^s3://no-bucket/run.*NO_SUCH_BUCKET"),
    ]
    for data, out, fault in cases:
        with pytest.raises(InputError, match=fault):
            train_here(data, out=out, overwrite=True)
    with pytest.raises(AccessError):
        train_here("missing.csv", out=f"s3://someone:wrong@{bucket.name}/run")
    bucket.put("run/model.safetensors", b"not a model")
    with pytest.raises(InputError, match=f"^{bucket.url}/run/model.safetensors is damaged"):
        load(f"{bucket.url}/run")


def test_an_upload_that_breaks_keeps_the_old_result_and_the_new(bucket, temporary, monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES_S", ())
    data, options = make_data(40, 30_000), {"epochs": 1, "lr": 0.001, "overwrite": True}
    train_here(make_data(), epochs=1, out=f"{bucket.url}/run")
    old = bucket.contents("run")
    with Relay(bucket.endpoint) as relay:
        out = through(relay, f"{bucket.url}/run")
        relay.breaks[UP] = [400_000] * 10_000
        with pytest.raises(StorageError, match="which is unchanged") as failure:
            train_here(data, out=out, **options)
        assert {x: bucket.contents("run")[x] for x in RESULT} == old
        (kept,) = temporary.glob("croupier-result-*")
        assert str(kept) in failure.value.__notes__[0] and "--resume" in failure.value.__notes__[1]
        # Now it breaks only once, which an upload outlasts.
        monkeypatch.setattr(buckets, "PAUSES_S", (0.01, 0.01))
        relay.breaks[UP] = [relay.moved[UP] + 400_000]
        notes = Notes()
        croupier.train(data, out=out, resume=True, workers=0, progress=notes, **options)
        assert not relay.breaks[UP] and "Resuming" in notes.text
    assert {x: bucket.contents("run")[x] for x in RESULT if x != "job.json"} == {
        x: (kept / x).read_bytes() for x in RESULT if x != "job.json"
    }


@pytest.mark.parametrize("largest_copy", [uploads.LARGEST_COPY_BYTES, 0])
def test_a_kill_at_any_call_leaves_a_whole_result(bucket, monkeypatch, largest_copy):
    monkeypatch.setattr(uploads, "LARGEST_COPY_BYTES", largest_copy)
    monkeypatch.setattr(uploads, "_ABANDONED_AFTER_S", -1)
    monkeypatch.setattr("croupier.client.result.curves_png", lambda *_: b"")
    old = train_here(make_data(), epochs=1, record_order=True)
    new, call, outcomes = train_here(make_data(), epochs=2), buckets.Bucket.call, []
    for result, key in (old, "old"), (new, "new"):
        result.save(f"{bucket.url}/{key}")
    whole = [bucket.contents("old"), bucket.contents("new")]
    left = None

    def counted(*arguments):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return call(*arguments)

    for calls in range(0, 200, 1 if largest_copy else 5):
        for name, content in whole[0].items():
            bucket.put(f"run/{name}", content)
        left = [None] * calls
        with monkeypatch.context() as patch:
            patch.setattr(buckets.Bucket, "call", counted)
            try:
                new.save(f"{bucket.url}/run", overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        model = bucket.contents("run")["model.safetensors"]
        assert model in [each["model.safetensors"] for each in whole]
        uploads.finish_publishing(as_address(f"{bucket.url}/run"))
        outcomes.append(whole.index(bucket.contents("run")))
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}
    assert bucket.contents("run") == whole[1]


def test_fetch_saves_to_a_store_and_no_address_reaches_the_master(bucket, running_cluster):
    url = bucket.put("private/t.csv", csv_text(80).encode())
    job = running_cluster.client.submit(f"{url}?region=us-east-1", epochs=1)
    finished = running_cluster.client.wait(job.name)
    done = run_cli("fetch", job.name, "--out", f"{bucket.url}/run", *running_cluster.options)
    assert done.returncode == 0, done.stderr
    assert weights_in(bucket.contents("run")) == finished.weights_sha256
    held = [each.read_bytes() for each in running_cluster.state_dir.rglob("*") if each.is_file()]
    assert not any(text in each for each in held for text in (bucket.name.encode(), b"us-east"))


def test_a_study_goes_on_from_the_runs_in_a_store(bucket, temporary):
    pytest.importorskip("optuna")
    from croupier.launch.engines import Place
    from croupier.studies.tune import tune

    url, out = bucket.put("t.csv", csv_text(200).encode()), f"{bucket.url}/tuning"
    tune(url, out=out, trials=2, epochs=1, place=Place(0))
    first = bucket.contents("tuning")
    assert first.keys() > RESULT | {"report.html", "trials.csv"} and not list(temporary.iterdir())
    tune(url, out=out, trials=3, epochs=1, place=Place(0))
    second = bucket.contents("tuning")
    runs = {name: each for name, each in first.items() if name.startswith("runs/")}
    assert runs.items() < second.items() and len(second) == len(first) + 1
    refused = run_cli("compare", url, "--out", out, "--workers", 0)
    assert f"{out} holds another kind of study" in refused.stderr
