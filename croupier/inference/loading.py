"""`croupier.load`: opens a saved model, on this machine or in object storage."""

import logging
import os
from pathlib import Path

from croupier.base.stores import Address, location, reading
from croupier.base.tensorfile import Bundle, read_bundle
from croupier.data.reading import Notify
from croupier.errors import InputError, StorageError
from croupier.inference.modelfile import KIND, MODEL
from croupier.inference.predictor import Predictor
from croupier.models.base import ModelSetup

log = logging.getLogger(__name__)


def load(
    path: str | os.PathLike[str] | Address,
    model_file: str | os.PathLike[str] | None = None,
    notify: Notify = log.warning,
) -> Predictor:
    """Opens an `--out` folder or its model file. A PyTorch model also needs its Python file."""
    place = location(path)
    file = place / MODEL if place.is_dir() else place
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    if model_file and not (isinstance(code := location(model_file), Path) and code.exists()):
        raise InputError(f"there is no model file at {code} on this machine")
    with reading(file) as copy:
        return Predictor(_read(copy), ModelSetup.of(model_file), notify)


def _read(path: Path) -> Bundle:
    try:
        return read_bundle(path, KIND)
    except StorageError as error:
        raise InputError(str(error)) from None
