"""Safetensors files with a JSON header of ours, which says what the file is and in which format."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from croupier.arrays import Array
from croupier.errors import StorageError

FORMAT = 1


@dataclass(frozen=True)
class Bundle:
    tensors: dict[str, Array]
    facts: dict[str, Any]


class NewerFormatError(StorageError):
    pass


def _checksum(tensors: Mapping[str, Array], facts: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(facts, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, checksum)
    return checksum


def sync(path: Path) -> None:
    """Forces a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to. A crash or a full disk leaves whatever was at `path` before."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    except (OSError, SafetensorError) as error:
        raise StorageError(f"cannot write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_bundle(path: Path, kind: str, bundle: Bundle) -> None:
    tensors = {name: np.asarray(each, order="C") for name, each in bundle.tensors.items()}
    header = {"format": FORMAT, "kind": kind, "crc32": _checksum(tensors, bundle.facts)}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the umask's, where safetensors would make the file private
        save_file(tensors, partial, {"croupier": json.dumps(header | bundle.facts, sort_keys=True)})
        partial.chmod(mode)


def read_bundle(path: Path, kind: str) -> Bundle:
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})["croupier"])
            if facts.pop("format") > FORMAT:
                raise NewerFormatError(f"{path} was written by a newer Croupier")
            if facts.pop("kind") != kind:
                raise StorageError(f"{path} is not a Croupier {kind}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum = facts.pop("crc32")
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged, or is not a Croupier {kind}: {error}") from error
    if checksum != _checksum(tensors, facts):
        raise StorageError(f"{path} is damaged: its checksum does not match")
    return Bundle(tensors, facts)
