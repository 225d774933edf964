"""Imports Croupier while an image is built, so that containers start quickly.

That compiles the Numba kernels, and writes bytecode for just the modules that are used. It also
fails the build if a library was trimmed too far. The argument is a key of IMAGES.
"""

import pkgutil
import re
import sys
from importlib import import_module
from importlib.metadata import requires

from croupier.base import kernels

# The images lack these, and so cannot import the modules that need them.
EXTRAS = {re.split(r"[^\w-]", each)[0] for each in requires("croupier") or () if "extra ==" in each}
# Each image's packages, with the libraries that those load late.
IMAGES = {
    "all": (
        ("croupier", "ps", "worker"),
        ("matplotlib.pyplot", "pyarrow.csv", "pyarrow.parquet", "sklearn.datasets"),
    ),
    "worker": (
        ("worker", "croupier.models", "croupier.optim", "croupier.orders", "croupier.step"),
        ("scipy.sparse",),
    ),
}


def import_all(image: str) -> None:
    packages, loaded_late = IMAGES[image]
    for name in loaded_late:
        import_module(name)
    for package in packages:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if module.name.endswith("__main__"):
                continue
            try:
                import_module(module.name)
            except ModuleNotFoundError as error:
                if error.name not in EXTRAS:
                    raise


if __name__ == "__main__":
    import_all(sys.argv[1])
    kernels.compile_now(*kernels.KERNELS)
