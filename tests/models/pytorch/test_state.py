"""What a module does to itself or to PyTorch in one batch reaches no other batch, job or caller."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent, indent
from threading import Event

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import croupier
from croupier import JobFailedError
from croupier.base import tensorfile
from tests.inference import pages
from tests.models.pytorch import zoo
from tests.models.pytorch.reference import ZOO
from tests.support import make_data, train_here

DATA = make_data(rows=49, classes=3)  # the last batch has one row
RUN = {"shards": 2, "batch_size": 4, "epochs": 3, "optimizer": "sgd", "lr": 0.1}
SOURCE = """
import copy, os, signal, numpy, torch
from torch import nn
{top}
class Net(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.a, self.norm, self.b = nn.Linear(features, 6), nn.BatchNorm1d(6), nn.Linear(6, outputs)
{init}
    def forward(self, x):
{forward}
        return self.b(self.norm(self.a(x)).tanh())
{rest}
"""


@pytest.fixture
def write(tmp_path):
    def write(forward="", init="", top="", rest="", name="Net"):
        forward, init = (indent(dedent(each), " " * 8) for each in (forward, init))
        source = SOURCE.format(forward=forward, init=init, top=top, rest=rest)
        (tmp_path / "mine.py").write_text(source)
        return f"{tmp_path / 'mine.py'}:{name}"

    return write


@pytest.fixture
def train(write):
    return lambda *parts, **named: train_here(DATA, model=write(*parts, **named), **RUN)


def outcome(result):
    scores = [each["objective"] for each in result.metrics]
    return result.weights_sha256, scores, result.model.probabilities(DATA).tolist()


CLAMP = "self.a.weight.data.clamp_(-0.2, 0.2)"
# What `flatten_parameters` does on a GPU.
FLATTEN = """
flat = nn.utils.parameters_to_vector(self.parameters()).detach()
nn.utils.vector_to_parameters(flat, self.parameters())
"""
CLAMPED = "self.a.weight.detach().clamp(-0.2, 0.2)"


@pytest.mark.parametrize(
    ("forward", "same_as"),
    [
        (f"self.a.weight.data = {CLAMPED}", CLAMP),
        (f"with torch.no_grad(): self.a.weight.set_({CLAMPED})", CLAMP),
        (FLATTEN, ""),
        ("self.double().float()", ""),
        ("self.to(x.device)", ""),
        ("self.norm.running_mean.data = self.norm.running_mean.clone()", ""),
        ("self.norm.num_batches_tracked.data = self.norm.num_batches_tracked.clone()", ""),
        ("if not self.training: self.requires_grad_(False)", ""),
        ("if not self.training: self.a.weight = nn.Parameter(self.a.weight.clone())", ""),
        ("if not self.training: self.a = copy.deepcopy(self.a)", ""),
        ("if not self.training: self.norm.running_var = self.norm.running_var.clone()", ""),
        ("self.last, self.rows, self.act = self.a(x), len(x), nn.ReLU()", ""),
        ("self.calls = getattr(self, 'calls', 0) + 1", ""),
    ],
)  # fmt: skip
def test_a_module_that_moves_its_tensors_still_gets_the_weights(train, forward, same_as):
    assert outcome(train(forward)) == outcome(train(same_as))


def test_a_module_may_compute_in_double_precision(train):
    double, single = train("self.double(); x = x.double()"), train()
    for name, tensor in single.model.tensors.items():
        np.testing.assert_allclose(double.model.tensors[name], tensor, atol=1e-4)


def test_a_view_taken_when_the_module_is_built_follows_the_weights(train):
    held = outcome(train("x = x + self.row", "self.row = self.a.weight.detach()[1]"))
    assert held == outcome(train("x = x + self.a.weight.detach()[1]"))


def test_eval_may_merge_weights(train):
    init = "self.merged = False"
    merge = """
    def train(self, mode=True):
        if self.merged == mode:
            self.a.weight.data *= 0.5 if mode else 2
            self.merged = not mode
        return super().train(mode)
    """
    merging = outcome(train("x = x if self.merged else 2 * x", init, rest=merge))
    assert merging == outcome(train("x = 2 * x"))


def test_autocast_sees_each_steps_weights(train):
    forward = "with torch.autocast('cpu', cache_enabled={}): x = x + self.a(x).float().sum(1, True)"
    assert outcome(train(forward.format(True))) == outcome(train(forward.format(False)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_trains_as_the_module_does(train):
    scripted = train(rest="def net(f, o): return torch.jit.script(Net(f, o))", name="net")
    assert outcome(scripted) == outcome(train())


@pytest.mark.slow
def test_a_compiled_function_survives_replays(train):
    top = "@torch.compile(backend='eager')\ndef double(x): return 2 * x"
    assert outcome(train("x = double(x)", top=top)) == outcome(train("x = 2 * x"))


COUNT = "self.n += 1; x = x * (1 + (self.n > 37))"


@pytest.mark.parametrize(
    ("forward", "init", "message"),
    [
        (f"self.a.weight = nn.Parameter({CLAMPED})", "", "a.weight is created or replaced"),
        ("self.a = nn.Linear(12, 6)", "", "a.weight is created or replaced"),
        ("self.c = self.c or nn.Linear(12, 12); x = self.c(x)", "self.c = None", "c.weight is crea"),
        ("self.a.requires_grad_()", "self.a.requires_grad_(False)", "a.weight is frozen when"),
        ("self.a.bias.data = self.a.bias.data[:1]", "", r"shape of a.bias from \(6,\) to \(1,\)"),
        ("if x.min() < 0: self.k.data += 1", "self.register_buffer('k', torch.ones(1))", "buffer k"),
        (COUNT, "self.n = 0", r"keeps state between batches \(n\)"),
        (COUNT, "self.register_buffer('n', torch.tensor(0), persistent=False)", r"batches \(n\)"),
        ("global n; n += 1; x = x * (1 + (n > 37))", "global n; n = 0", r"batches \(n\)"),
        ("self.s = x.std() if self.s is None else self.s; x = x / self.s", "self.s = None", r"\(s\)"),
        ("self.m.lerp_(x.mean(0), 0.1); x = x - self.m", "self.m = torch.zeros(12)", r"\(m\)"),
        ("x = x + torch.rand(12, generator=self.g)", "self.g = torch.Generator()", "of its own"),
        ("x = x + self.g.normal()", "self.g = numpy.random.default_rng(0)", "of its own"),
        (
            "if not self.training: x = x + self.kept.setdefault(0, self.a.weight[0].clone())",
            "self.kept = {}",
            r"an evaluation changes .* \(kept.0\)",
        ),
    ],
)  # fmt: skip
def test_what_would_give_a_wrong_model_fails_the_job(train, forward, init, message):
    with pytest.raises(JobFailedError, match=message):
        train(forward, init)


SETTINGS = [
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'bf16'",
    "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.backends.cudnn.allow_tf32 = False; torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_flush_denormal(True); torch.autograd.set_detect_anomaly(True)",
    "torch.set_autocast_enabled('cpu', True); torch.set_grad_enabled(False)",
    "torch.backends.cuda.enable_flash_sdp(False); torch.backends.mha.set_fastpath_enabled(False)",
    "torch.backends.cudnn.enabled = False; torch.set_num_interop_threads(1)",
    "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False",
]
READINGS = """
    backends.fp32_precision  backends.cuda.matmul.fp32_precision  backends.cuda.matmul.allow_tf32
    backends.mkldnn.matmul.fp32_precision  backends.cudnn.conv.fp32_precision  is_grad_enabled()
    backends.cudnn.allow_tf32  get_float32_matmul_precision()  tensor(1e-40).item()
    is_anomaly_enabled()  is_autocast_enabled('cpu')  backends.cuda.flash_sdp_enabled()
    backends.mha.get_fastpath_enabled()  backends.cudnn.enabled  get_num_interop_threads()
    backends.cuda.matmul.allow_bf16_reduced_precision_reduction  get_default_device()
"""


def readings():
    found = {}
    for each in READINGS.split():
        try:
            found[each] = eval(f"torch.{each}")
        except RuntimeError:  # the old API refuses to read some settings of the new
            found[each] = "mixed"
    return found


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_files_settings_last_for_its_job_alone(train, setting):
    before, plain = readings(), outcome(train())
    probe = f"from {__name__} import readings"
    same = "assert readings() | {'is_grad_enabled()': 0} == chosen"
    chosen = f"{probe}\n{setting}\nchosen = readings() | {{'is_grad_enabled()': 0}}"
    train(same, top=chosen).model.predict(DATA)
    assert readings() == before
    assert outcome(train()) == plain


def test_the_callers_new_style_precision_is_kept_from_the_job_and_put_back(train):
    try:
        torch.backends.fp32_precision = "tf32"
        before = readings()
        train("assert torch.backends.cuda.matmul.fp32_precision == 'none'")
        assert readings() == before
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"  # it still inherits


def test_overlapping_jobs_leave_the_callers_settings():
    from croupier.models.pytorch.runtime import borrowed

    before, entered, left = readings(), Event(), Event()

    def second():
        with borrowed():
            entered.set()
            left.wait()

    with ThreadPoolExecutor(1) as pool:
        with borrowed():
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            pool.submit(second)
            entered.wait()
        left.set()
    assert readings() == before


@pytest.mark.slow
def test_a_worker_gives_the_same_bits(write):
    forward = (
        f"self.a.weight.data = {CLAMPED}\nwith torch.autocast('cpu'): x = x + self.a(x)[:, :1]"
    )
    model = write(forward, top="\n".join(SETTINGS[:3] + SETTINGS[6:7]))
    there = croupier.train(DATA, model=model, workers=2, progress=False, **RUN)
    assert outcome(there) == outcome(train_here(DATA, model=model, **RUN))


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "GeneratorExit", "BaseException"])
def test_any_exception_of_the_models_fails_the_job(train, error):
    with pytest.raises(JobFailedError, match=f"(?s)step 0.*in forward.*{error}"):
        train(f"raise {error}")


@pytest.mark.parametrize(
    ("handler", "error"),
    [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: sys.exit(143), SystemExit)],
)
def test_a_signal_during_the_models_code_is_no_failure_of_the_job(train, handler, error):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error):
            train(f"os.kill({os.getpid()}, signal.SIGUSR1)")
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_the_documented_code_reads_a_model_in_format_2(tmp_path, monkeypatch):
    monkeypatch.setattr(tensorfile, "_HEADER_BYTES", 100)
    result = train_here(DATA, model=f"{ZOO}:normed", out=tmp_path, **RUN)
    predict = pages.function("pytorch.md", "predict")
    found = predict(tmp_path / "model.safetensors", zoo.normed, DATA[0])
    assert found == result.model.predict(DATA).tolist()


@pytest.mark.slow
def test_state_that_is_set_once_fails_on_workers_too(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    spread = None\n"
        "    def forward(self, rows):\n"
        "        self.spread = self.spread or float(rows.std())\n"
        "        return super().forward(rows / self.spread)\n"
    )
    with pytest.raises(croupier.JobFailedError, match="keeps state between batches"):
        croupier.train(
            make_data(), model=f"{tmp_path}/net.py:Net", epochs=4, spread="always", progress=False
        )
