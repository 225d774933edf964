"""Short cuts for a command that runs none of the user's code, which might depend on what they skip."""

import atexit
import gc

from croupier.base.imports import hidden
from croupier.base.threads import THREADS

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def shorten_start_and_exit() -> None:
    # The collector would search all that is imported for cycles, many times, and again at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    import pyarrow as pa

    # Arrow imports pandas, for half a second, to ask whether a list is a Series. It looks for it only once.
    with hidden("pandas"):
        pa.array([])
    # Arrow follows OMP_NUM_THREADS, which `tune_process` has set to 1 for the sake of BLAS.
    pa.set_cpu_count(THREADS)
