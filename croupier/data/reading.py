"""The readers' options and results. `croupier.data.readers` does the work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from croupier.data.dataset import Dataset
from croupier.data.splits import Holdout, Share, Split, parse_share
from croupier.errors import InputError

# A path, folder, glob or `sample:NAME`; (X, y) or (X, y, weights) of arrays; or a DataFrame.
Source = Any
# Called with each thing that the user should know about the data, as one sentence.
Notify = Callable[[str], None]


@dataclass(frozen=True)
class ReadOptions:
    label: str | int | None = None
    ignore: tuple[str | int, ...] = ()
    weight: str | int | None = None
    categorical: tuple[str | int, ...] = ()
    numeric: tuple[str | int, ...] = ()
    text: tuple[str | int, ...] = ()
    hash_bits: int | None = None
    encoding: str | None = None
    holdout: float | str | None = None
    validation: Any = None  # a share, as `holdout` is, or a source
    # The rest follow from the job: the holdout is seeded, and a table is scaled and read for its model.
    seed: int = field(default=0, kw_only=True)
    scale: str = field(default="auto", kw_only=True)
    # "linear", "fm", "mlp", "torch", or "fields" for a module that takes categories as indices.
    family: str = field(default="linear", kw_only=True)

    @property
    def validation_source(self) -> Source | None:
        return None if parse_share(Split.VALIDATION, self.validation) else self.validation

    def holdout_rule(self) -> Holdout:
        test = parse_share(Split.TEST, self.holdout)
        if self.holdout is not None and not test:
            raise InputError(
                f"--holdout takes a share, such as 0.2 or last:0.2, not {self.holdout!r}"
            )
        validation = parse_share(Split.VALIDATION, self.validation)
        return Holdout(test or Share(), self.seed, validation or Share())


@dataclass(frozen=True)
class TrainingData:
    train: Dataset
    test: Dataset | None = None
    validation: Dataset | None = None

    @property
    def by_split(self) -> dict[Split, Dataset]:
        every = zip(Split, (self.train, self.test, self.validation), strict=True)
        return {split: data for split, data in every if data is not None}

    @staticmethod
    def of(by_split: Mapping[Split, Dataset]) -> "TrainingData":
        return TrainingData(
            by_split[Split.TRAIN], by_split.get(Split.TEST), by_split.get(Split.VALIDATION)
        )
