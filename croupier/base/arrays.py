"""The one array type that annotations use. Shapes and dtypes are stated where they matter."""

from importlib import import_module
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def register_bfloat16() -> None:
    """Gives NumPy that type, which frozen tensors may have. The import takes half a second."""
    import_module("ml_dtypes")
