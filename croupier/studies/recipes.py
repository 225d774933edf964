"""What the papers' recipes share: finding and reading their data files."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from croupier.data.dataset import Dataset
from croupier.data.dataset_writer import subset
from croupier.data.readers import read_training
from croupier.data.reading import ReadOptions
from croupier.errors import InputError
from croupier.studies.trials import Trials

QUICK_ROWS = 600


def find_file(folder: Path, what: str, patterns: Sequence[str]) -> Path:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            return path
    wanted = " or ".join(patterns)
    raise InputError(f"--data: {folder} holds no {what}. Its name must match {wanted}")


def read_rows(trials: Trials, path: Path, quick: bool) -> Dataset:
    """The quick setting keeps evenly spaced rows, so a sorted file stays sorted."""
    folder = Path(mkdtemp(dir=trials.scratch))
    data = read_training(path, None, ReadOptions(), folder, trials.observer.note).train
    if quick and len(data) > QUICK_ROWS:
        return subset(data, np.arange(QUICK_ROWS) * len(data) // QUICK_ROWS, trials.scratch)
    return data
