"""PyTorch's global state, which every job in a process shares.

User code runs only in a `turn`: alone, under its own job's settings, with the global generators of
PyTorch, NumPy and Python freshly seeded. So neither another job nor an earlier step reaches it.
"""

import os
import random
import re
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from croupier.errors import CroupierError, JobFailedError
from croupier.models.base import ModelUnavailableError
from croupier.randomness import Stream
from croupier.userfiles import printing_to_stderr

_OWN_CODE = str(Path(__file__).parents[2]) + os.sep

_lock = threading.RLock()
# Whose settings are in force, and in which thread: the thread count is kept by thread.
_in_force: tuple["Runtime", int] | None = None


@dataclass(frozen=True)
class Settings:
    """Those that change the bits, and that a model file or its user is likely to have set."""

    threads: int
    deterministic: bool
    warn_only: bool = False
    dtype: torch.dtype = torch.float32
    matmul_precision: str = "highest"
    mkldnn: bool = True
    cudnn_benchmark: bool = False

    @staticmethod
    def current() -> "Settings":
        return Settings(
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
            torch.get_default_dtype(),
            torch.get_float32_matmul_precision(),
            bool(torch.backends.mkldnn.enabled),
            bool(torch.backends.cudnn.benchmark),
        )

    def apply(self) -> None:
        now = Settings.current()
        # Always: threadpoolctl changes the count that PyTorch reports, but not that of its MKL.
        torch.set_num_threads(self.threads)
        if (self.deterministic, self.warn_only) != (now.deterministic, now.warn_only):
            torch.use_deterministic_algorithms(self.deterministic, warn_only=self.warn_only)
        if self.matmul_precision != now.matmul_precision:
            torch.set_float32_matmul_precision(self.matmul_precision)
        torch.set_default_dtype(self.dtype)
        torch.backends.mkldnn.enabled = self.mkldnn  # type: ignore[assignment, unused-ignore]
        torch.backends.cudnn.benchmark = self.cudnn_benchmark


class Runtime:
    def __init__(self, file_name: str, device: str, threads: int) -> None:
        self.device = _find_device(device)
        self.on_gpu = self.device.type == "cuda"
        self._file_name = file_name
        # On several CPU threads too, some operations add in an order that varies.
        self._settings = Settings(threads, deterministic=self.on_gpu or threads > 1)

    @property
    def libraries(self) -> dict[str, str]:
        libraries = {"torch": f"{torch.__version__} {torch.backends.cpu.get_cpu_capability()}"}
        if self.on_gpu:
            libraries["gpu"] = torch.cuda.get_device_name(self.device)
            libraries["cudnn"] = str(torch.backends.cudnn.version())
        return libraries

    def adopt_precision(self) -> None:
        """Keeps, for this job alone, the arithmetic that its file has just chosen."""
        global _in_force
        ours, now = self._settings, Settings.current()
        self._settings = Settings(
            ours.threads, ours.deterministic, False, now.dtype, now.matmul_precision, now.mkldnn
        )
        _in_force = None

    @contextmanager
    def turn(self, source: Stream, doing: str) -> Iterator[None]:
        """An exception in it becomes a JobFailedError that holds the user's traceback."""
        global _in_force
        with _lock, printing_to_stderr():
            if _in_force != (us := (self, threading.get_ident())):
                self._settings.apply()
                _in_force = us
            self._seed(source)
            try:
                yield
            except (CroupierError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                text = f"{self._file_name} failed while {doing}:\n{_users_traceback(error)}"
                raise JobFailedError(text) from error

    def _seed(self, source: Stream) -> None:
        # Not torch.manual_seed, which visits every kind of device and takes as long as a step.
        for_torch, for_python = source.random_raw(2).tolist()
        torch.default_generator.manual_seed(for_torch)
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            torch.cuda.manual_seed(for_torch)
        random.seed(for_python)
        set_bit_generator(source)


def _find_device(name: str) -> torch.device:
    if not (match := re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]{0,2}))?", name)):
        raise ModelUnavailableError(f"--device must be cpu, cuda or cuda:N, not {name!r}")
    if name == "cpu":
        return torch.device(name)
    # cuBLAS is deterministic only with a fixed workspace, which it reads when it starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if (index := int(match[1] or 0)) >= (count := torch.cuda.device_count()):
        raise ModelUnavailableError(
            f"--device {name}: PyTorch {torch.__version__} finds {count} CUDA devices here"
        )
    return torch.device("cuda", index)


def _users_traceback(error: BaseException) -> str:
    """Without the frames through which Croupier called the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@contextmanager
def borrowed() -> Iterator[None]:
    """Shields a job from the modes that its caller is in, and puts back what turns change."""
    global _in_force
    with _lock:
        settings, _in_force = Settings.current(), None
        torch_state, python_state = torch.get_rng_state(), random.getstate()
        gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        numpy_source, numpy_state = get_bit_generator(), np.random.get_state(legacy=False)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        with _lock:
            _in_force = None
            settings.apply()
            torch.set_rng_state(torch_state)
            torch.cuda.set_rng_state_all(gpu_states)
            random.setstate(python_state)
            set_bit_generator(numpy_source)
            np.random.set_state(numpy_state)
