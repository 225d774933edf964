"""Decides what a source is: files, arrays or a frame, and in which format."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from croupier.base.arrays import Array
from croupier.base.stores import Downloads, Location, as_address
from croupier.data.readers import files, lakehouse, parts
from croupier.data.reading import Source
from croupier.data.splits import Holdout, Share
from croupier.errors import InputError

Format = Literal["LIBSVM", "npz", "arrays", "CSV", "Parquet", "Delta Lake", "frame"]

_TABLE_SUFFIX = re.compile(r"\.[ct]sv(\.(gz|bz2|xz))?$", re.IGNORECASE)
_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|gif|heic|jpe?g|p[bgnp]m|png|tiff?|webp)", re.IGNORECASE)
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_LIBSVM_LINE = re.compile(
    rf"(?:(?:{_NUMBER}(?:,{_NUMBER})*|\w+)\s+)?\w+:[^\s,;:]+(?:\s+\w+:[^\s;:]*)*(?:\s+\d+)?"
)
# Small real data sets that scikit-learn ships, as `sample:NAME` and `sample:NAME:test`.
_SAMPLE, _TEST = "sample:", ":test"
_SAMPLES = ("breast-cancer", "diabetes", "digits", "iris", "wine")
# The job's seed plays no part, so that every run is scored on the same rows.
_SPLIT = Holdout(Share(0.2), seed=0)


@dataclass(frozen=True)
class Located:
    format: Format
    name: str  # for messages
    paths: tuple[files.File, ...] = ()
    features: Any = None  # an array, a frame or a Delta Lake snapshot
    labels: Any = None
    weights: Any = None
    encoding: str = files.UTF8  # of text files
    # Partition folders begin after this many names of a part's path. None reads no folder as a column.
    depth: int | None = None

    @property
    def text_files(self) -> list[files.TextFile]:
        return [files.TextFile(path, self.encoding) for path in self.paths]

    @property
    def is_table(self) -> bool:
        return self.format in ("CSV", "Parquet", "Delta Lake", "frame")

    @property
    def partition_keys(self) -> list[str]:
        """`day`, if the parts lie in folders such as day=7 and day=8."""
        folders = {name for path in self.paths for name in path.parts[:-1] if "=" in name}
        keys = Counter(name.partition("=")[0] for name in folders)
        return sorted(key for key, values in keys.items() if values > 1)


def locate(source: Source, *, table_expected: bool = False, encoding: str | None = None) -> Located:
    encoding = files.check_encoding(encoding)
    if isinstance(source, str) and source.startswith(_SAMPLE):
        return Located("arrays", source, (), *_load_sample(source))
    if address := as_address(source):
        return _locate_files(address, str(address), table_expected, encoding)
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
        return _locate_files(path, name, table_expected, encoding)
    paired = isinstance(source, tuple) and len(source) in (2, 3)
    features, labels, weights = (*source, None)[:3] if paired else (source, None, None)
    if hasattr(features, "__arrow_c_stream__") or hasattr(features, "iloc"):
        return Located("frame", "the frame", (), features, labels, weights)
    if paired or hasattr(features, "shape") or isinstance(features, list):
        return Located("arrays", "the arrays", (), features, labels, weights)
    kind = type(source).__name__
    raise InputError(f"data must be a path, a pair (X, y) or a DataFrame, not {kind}")


def _locate_files(place: Location, name: str, table_expected: bool, encoding: str) -> Located:
    with files.errors_about(name):
        is_delta = name and lakehouse.is_delta(place)
    if is_delta:
        return Located("Delta Lake", name, (), lakehouse.open_delta(name, place))
    paths: tuple[files.File, ...]
    if isinstance(place, Path):
        _refuse_images(name, paths := parts.local_parts(name, place))
    else:
        _refuse_images(name, objects := parts.stored_parts(place))
        paths = Downloads().fetch(objects)
    formats = {_format(path, table_expected, encoding): path for path in paths}
    if len(formats) > 1:
        found = ", ".join(f"{path} is {kind}" for kind, path in formats.items())
        raise InputError(f"{name}: the parts must have one format, but {found}")
    if "npz" in formats and len(paths) > 1:
        raise InputError(f"{name}: names {len(paths)} .npz files; give one")
    depth = parts.named_outright(place, paths[0].parts)
    return Located(next(iter(formats)), name, paths, encoding=encoding, depth=depth)


def check_address(source: Source) -> None:
    """Refuses an address that names nothing, without downloading what one does name."""
    if (address := as_address(source)) and not lakehouse.is_delta(address):
        parts.stored_parts(address)


def _refuse_images(name: str, paths: Sequence[files.File | Location]) -> None:
    if image := next((path for path in paths if _IMAGE_SUFFIX.fullmatch(path.suffix)), None):
        raise InputError(
            f"{name}: {image.name} is an image. To train on image files, write a function that "
            "returns a PyTorch Dataset of them, and give that as the data: FILE.py:NAME. "
            "docs/own-data.md has an example"
        )


def _format(path: files.File, table_expected: bool, encoding: str) -> Format:
    magic = files.first_bytes(path)
    if magic.startswith(b"PAR1") or path.suffix == ".parquet":
        return "Parquet"
    if magic.startswith(b"PK\x03\x04") or path.suffix == ".npz":
        return "npz"
    if magic.startswith(b"\x93NUMPY"):
        raise InputError(f"{path}: a lone .npy array; save it with numpy.savez(path, X=X, y=y)")
    if _TABLE_SUFFIX.search(path.name):
        return "CSV"
    head = files.head(files.TextFile(path, encoding))
    lines = [text for line in head if (text := line.partition("#")[0].strip())][:20]
    unpaired = [line for line in lines if not _LIBSVM_LINE.fullmatch(line)]
    paired = len(lines) - len(unpaired)
    delimited = sum(bool(re.search(r"[,;\t|]", line)) for line in unpaired)
    return "CSV" if delimited > paired or (table_expected and not paired) else "LIBSVM"


def sample_test(source: Source) -> Source | None:
    """The rows that a sample keeps back from training. None for any other source."""
    is_sample = isinstance(source, str) and source in [_SAMPLE + name for name in _SAMPLES]
    return source + _TEST if is_sample else None


def _load_sample(source: str) -> tuple[Array, Array]:
    name = source.removeprefix(_SAMPLE).removesuffix(_TEST)
    if name not in _SAMPLES:
        known = ", ".join(_SAMPLE + each for each in _SAMPLES)
        raise InputError(f"{source}: no such sample; there are {known}")
    from sklearn import datasets

    sample = getattr(datasets, "load_" + name.replace("-", "_"))()
    labels = sample.target
    if name not in ("diabetes", "digits"):
        labels = sample.target_names[labels]
    chosen = _SPLIT.held(0, len(labels)) == source.endswith(_TEST)
    return sample.data[chosen], labels[chosen]
