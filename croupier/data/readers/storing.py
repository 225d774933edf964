"""Writes encoded rows as the training and test data sets, whatever format they came from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from croupier.base.wording import quoted
from croupier.data.dataset import Dataset, Description
from croupier.data.dataset_writer import DatasetWriter
from croupier.data.readers.labels import LabelCoder
from croupier.data.reading import TrainingData
from croupier.data.rows import Rows
from croupier.data.splits import Holdout, SplitWriter, with_labels
from croupier.errors import InputError

# Of `Description.encoding`. Raise it whenever the same encoding would give other rows.
VERSION = 2


def no_rows(name: str) -> InputError:
    return InputError(f"{name}: there are no rows in it")


def check_counts(stored: SplitWriter, name: str) -> None:
    if not any(each.rows for each in stored.writers.values()):
        raise no_rows(name)
    stored.check_counts()


def store_training(
    pieces: Iterator[Rows], like: Description, coder: LabelCoder, holdout: Holdout, folder: Path
) -> TrainingData:
    name = coder.source
    with SplitWriter(folder, holdout) as stored:
        for rows in pieces:
            kept = stored.append(rows)
            if coder.known and (code := int(kept.labels.max(initial=0))) >= len(coder.known):
                raise InputError(
                    f"{name}: the label {quoted(coder.names[code])} is new to the model given "
                    "with --init; train from the start to add a class"
                )
        check_counts(stored, name)
        scored = replace(like, label_names=coder.names)
        return TrainingData.of(
            {
                split: each.finish(scored if split else like)
                for split, each in stored.writers.items()
            }
        )


def store_scored(
    pieces: Iterator[Rows], like: Description, coder: LabelCoder, folder: Path
) -> Dataset:
    """For test or validation data."""
    with DatasetWriter(folder) as test:
        for rows in pieces:
            test.append(with_labels(rows))
        if not test.rows:
            raise no_rows(coder.source)
        return test.finish(replace(like, label_names=coder.names))
