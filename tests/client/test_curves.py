import sys
import time
from multiprocessing import get_context

import pytest
from matplotlib.image import imread

from croupier.client.curves import curves_figure, curves_png, plotter
from tests.support import make_data, train_here


@pytest.mark.parametrize(
    ("classes", "tested", "epochs", "keys"),
    [
        (3, True, 4, ["objective", "test_log_loss", "train_accuracy", "test_accuracy"]),
        (0, True, 4, ["objective", "test_loss", "train_rmse", "test_rmse"]),
        (2, False, 1, ["objective", "train_accuracy"]),
    ],
)
def test_out_gets_a_picture_of_the_metrics(tmp_path, classes, tested, epochs, keys):
    data = make_data(classes=classes)
    result = train_here(data, data if tested else None, epochs=epochs, out=tmp_path)
    assert imread(tmp_path / "curves.png").std() > 0
    figure = curves_figure(result.metrics, result.job["spec"])
    drawn = [list(line.get_ydata()) for axes in figure.axes for line in axes.lines]
    assert drawn == [[each[key] for each in result.metrics] for key in keys]


def test_a_picture_that_cannot_be_drawn_does_not_cost_the_model(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no fonts")

    train_here(make_data(), epochs=2, out=tmp_path)
    monkeypatch.setattr("croupier.client.curves.curves_png", fail)
    train_here(make_data(), epochs=1, out=tmp_path, overwrite=True)
    assert (tmp_path / "model.safetensors").exists() and not (tmp_path / "curves.png").exists()
    assert "no fonts" in caplog.text


@pytest.mark.slow
def test_another_process_draws_the_same_picture(monkeypatch):
    result = train_here(make_data(), epochs=3)
    history, spec = result.metrics, result.job["spec"]
    expected = curves_png(history, spec)
    monkeypatch.delitem(sys.modules, "matplotlib.figure")
    with plotter() as plot:
        (fork := get_context("fork").Process(target=time.sleep, args=[600], daemon=True)).start()
        assert plot is not curves_png and plot(history, spec) == expected
        fork.kill()
    with plotter() as plot, pytest.raises(RuntimeError, match="KeyError: 'model'"):
        plot(history, {})
