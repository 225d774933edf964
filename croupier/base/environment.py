"""What, besides the job, can change a model's bits: the kind of CPU, and the libraries."""

import platform
import re
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, stream, uniform

CLASS_DIGITS = 8
# Rows, inner length and columns. Each is too small for a BLAS to use several threads.
_PRODUCTS = ((1, 523, 13), (7, 1031, 1), (5, 19, 3), (16, 777, 17), (33, 65, 67))


def describe_environment(device: str) -> dict[str, str]:
    return {
        "cpu": f"{_cpu_name()} ({platform.machine()})",
        "device": device,
        "python": platform.python_version(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "blas": _blas_name(),
        "blas_class": blas_class(),
        "numpy": np.__version__,
        **{name: version(name) for name in ("croupier", "numba", "scipy")},
    }


@cache
def blas_class() -> str:
    """A digest of some matrix products, which shows a BLAS's order of additions whoever made it."""
    source, digest = stream(0, Purpose.ESTIMATE), sha256()
    for rows, inner, columns in _PRODUCTS:
        left = uniform(source, rows * inner).reshape(rows, inner) - 0.5
        right = uniform(source, inner * columns).reshape(inner, columns) - 0.5
        for dtype in (np.float32, np.float64):
            first: Array = left.astype(dtype)
            second: Array = right.astype(dtype)
            digest.update((product := first @ second).tobytes())
            digest.update((first.T @ product).tobytes() + (product @ second.T).tobytes())
    return digest.hexdigest()[:CLASS_DIGITS]


def _blas_name() -> str:
    """That of NumPy's wheels knows its kernel. Of any other, NumPy knows what it was built on."""
    pools = [each for each in threadpool_info() if "numpy" in each["filepath"]]
    built = np.show_config("dicts")["Build Dependencies"]["blas"]
    own = (f"{x['internal_api']} {x['version']} {x.get('architecture')}" for x in pools)
    return ", ".join(own) or f"{built['name']} {built.get('version', '')}".strip()


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    first_core = cpuinfo.read_text().split("\n\n")[0] if cpuinfo.exists() else ""
    parts = re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.*)$", first_core, re.M)
    words = (text if key == "model name" else f"{key} {text}" for key, text in sorted(parts)[::-1])
    return ", ".join(words) or platform.processor()
