"""Reads what a user asks for into what a master takes: data sets, attachments and a spec."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.stores import as_address, is_name, location
from croupier.base.tensorfile import Bundle, write_bundle
from croupier.client.request import Request
from croupier.data.dataset import Dataset, file_id
from croupier.data.readers import check_options, read_training, sample_test
from croupier.data.reading import Notify, Source, TrainingData
from croupier.data.splits import Holdout, Share, Split
from croupier.errors import InputError
from croupier.job.defaults.labels import check_variety
from croupier.job.defaults.overlap import was_trained_on
from croupier.job.keywords import read_keywords
from croupier.job.scheduling import Scheduling
from croupier.job.spec import JobSpec
from croupier.models.base import ModelSetup
from croupier.models.catalog import describe_own_data
from croupier.orders.custom import draw_sequences
from croupier.training.attachments import make_plan
from croupier.training.folder import STATE, STATE_KIND


@dataclass(frozen=True)
class Submission:
    spec: JobSpec
    train: Dataset
    test: Dataset | None
    attachments: dict[str, Path] = field(default_factory=dict)
    setup: ModelSetup = field(default_factory=ModelSetup)  # the user's code, which stays here
    scheduling: Scheduling = field(default_factory=Scheduling)
    validation: Dataset | None = None
    # For `croupier extend`: the data's files and shares as they were given. It stays here too.
    sources: dict[str, Any] = field(default_factory=dict)

    @property
    def data_name(self) -> str:
        """For people to know it by. Its folder stays here."""
        name = location(self.sources.get("data", "")).name[: limits.NAME_CHARACTERS]
        return "".join(filter(str.isprintable, name))

    @property
    def data(self) -> TrainingData:
        return TrainingData(self.train, self.test, self.validation)


def read_submission(
    request: Request, data: Source, test: Source | None, folder: Path, notify: Notify
) -> Submission:
    """Reads the data into `folder`, which must outlive the result."""
    request = request.for_data(data, test)
    if getattr(test, "ndim", None) == 1:
        raise InputError(
            "the second argument is the test data. Pass X and y as a pair: train((X, y))"
        )
    if test is None and request.reading.holdout is None:
        test = sample_test(data)
    earlier = request.earlier
    like = earlier.signature.description if earlier else None
    if earlier and bool(earlier.own_data) != bool(request.own_data):
        trained_on = "a data set of your own" if earlier.own_data else "arrays or files"
        raise InputError(
            f"--init holds a model that was trained on {trained_on}, and needs the like"
        )
    if request.own_data:
        read = _read_own_data(request, folder)
    else:
        read = read_training(data, test, request.reading, folder, notify, like)
    if not (earlier or request.own_data):
        check_variety(read.train, f"{as_address(data) or data}: " if is_name(data) else "")
    for split in read.by_split.keys() - {Split.TRAIN} if earlier else ():
        _check_scored_rows(request, split, read, notify)
    validation = request.reading.validation_source
    given = {"data": data, "test": test, "validation": validation}
    sources = {name: _source_text(each) for name, each in given.items() if each is not None}
    shares = request.reading.holdout_rule().shares
    sources |= {split.share_option.removeprefix("--"): str(each) for split, each in shares.items()}
    sources |= {"encoding": request.reading.encoding} if request.reading.encoding else {}
    return replace(submission_on(request, read, folder), sources=sources)


def _source_text(source: Source) -> str:
    """What names it from any folder. Empty for an object. It has no credentials."""
    if address := as_address(source):
        return address.with_options
    if not isinstance(source, str | os.PathLike):
        return ""
    text = os.fsdecode(source)
    return text if text.startswith("sample:") else str(Path(text).expanduser().absolute())


def _read_own_data(request: Request, folder: Path) -> TrainingData:
    names, keywords = request.own_data, read_keywords(request.spec.set)
    holdout = check_options(request.reading, Split.TEST in names, "a data set of your own")
    data = describe_own_data(names[Split.TRAIN], request.setup, keywords).store(folder, holdout)
    for split in names.keys() - {Split.TRAIN}:
        own = describe_own_data(names[split], request.setup, keywords)
        data[split] = own.store(folder / split.name.lower(), Holdout(Share(), 0))[Split.TRAIN]
    return TrainingData.of(data)


def _check_scored_rows(request: Request, split: Split, data: TrainingData, notify: Notify) -> None:
    earlier, option = request.earlier, split.share_option
    assert earlier
    held_out = split in request.reading.holdout_rule().shares
    if was_trained_on(data.by_split[split], data.train, earlier.trained_rows):
        if held_out:
            other = "--test" if split is Split.TEST else option
            raise InputError(
                f"{option} would score rows that the model in --init was trained on. The same rows "
                "are held out only if they keep their places in the data, with the earlier --seed "
                f"and no larger a {option}. Keep to that, or have train take other rows as {other} "
                f"or drop {option}"
            )
        name = split.name.lower()
        notify(
            f"The model in --init was trained on rows of the {name} data, so it scores too well."
        )
    elif held_out and not earlier.trained_rows and data.train.id != earlier.dataset:
        notify(
            "The model in --init has no record of its training rows. If this data holds any of "
            f"them, {option} may score them too."
        )


def submission_on(request: Request, data: TrainingData, folder: Path) -> Submission:
    """For data that has been read already."""
    spec, train, attachments = request.spec, data.train, {}
    if init := request.init:
        if isinstance(init, Bundle):
            write_bundle(folder / STATE, STATE_KIND, init)
        file = init if isinstance(init, Path) else folder / STATE
        spec = replace(spec, init=(identifier := file_id(file)))
        attachments[identifier] = file
    if function := request.order_function:
        with np.errstate(all="ignore"), threadpool_limits(1):
            epochs = spec.epochs or make_plan(spec, data, attachments.__getitem__).epochs
        sequences = draw_sequences(function, len(train), epochs, spec.seed, request.order_file)
        identifier, attachments[identifier] = write_attachment(folder, "sequences", sequences)
        spec = replace(spec, order="uploaded", sequences=identifier, epochs=epochs)
    return Submission(
        spec, train, data.test, attachments, request.setup, request.scheduling, data.validation
    )


def write_attachment(folder: Path, name: str, tensor: Array) -> tuple[str, Path]:
    """Gives its id and its file."""
    save_file({name: tensor}, folder / name)
    identifier = file_id(folder / name)
    return identifier, (folder / name).replace(folder / identifier)
