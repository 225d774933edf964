"""Safetensors files with a JSON header of ours, which says what the file is and in which format.

A file's metadata (`Bundle.facts`) is in that header. If it does not fit, it is JSON in the tensor
`.fields`, and each array in it is a tensor such as `.scaling.offset`. No `state_dict` key starts with a dot.

Format 2 brought that second form, and new facts in plans, checkpoints and states. A model that
needs none of it is still written in format 1, which programs outside Croupier read.
"""

import errno
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from croupier.base.arrays import Array, register_bfloat16
from croupier.base.formats import check_format
from croupier.errors import DiskError, StorageError

FORMAT = 2
_FIELDS = ".fields"
_LATER_MODEL_FACTS = {"module", "link", "rank"}  # which a reader of format 1 would pass over
_HEADER_BYTES = 100_000_000  # safetensors' limit
_SHORTEST_NUMBER = len("0.0, ")
# Faults that an operator can fix, after which the same write succeeds.
_RECOVERABLE_ERRNOS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM),
    *(errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE, errno.ETIMEDOUT),
}


@dataclass(frozen=True)
class Bundle:
    tensors: dict[str, Array]
    facts: dict[str, Any]  # JSON values, and arrays, which may be read back as lists


def _json(facts: Mapping[str, Any]) -> str:
    return json.dumps(facts, sort_keys=True, default=np.ndarray.tolist)


def _checksum(tensors: Mapping[str, Array], facts: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(_json(facts).encode())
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
        kind = DiskError if error_number(error) in _RECOVERABLE_ERRNOS else StorageError
        raise kind(f"cannot write {path}: {error}") from error
    finally:
        with suppress(OSError):  # a read-only disk refuses this too
            partial.unlink()


def error_number(error: BaseException | None) -> int | None:
    """The errno of a failed write."""
    if isinstance(error, OSError):
        return error.errno
    found = re.search(r"\(os error (\d+)\)", str(error))  # safetensors gives only Rust's text
    return int(found[1]) if found else None


def write_bundle(path: Path, kind: str, bundle: Bundle) -> None:
    tensors = {name: np.asarray(each, order="C") for name, each in bundle.tensors.items()}
    plain, arrays = _split_arrays(bundle.facts)
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the umask's, where safetensors would make the file private
        may_fit = _SHORTEST_NUMBER * sum(each.size for each in arrays.values()) < _HEADER_BYTES
        version = 1 if kind == "model" and _LATER_MODEL_FACTS.isdisjoint(bundle.facts) else FORMAT
        if not (may_fit and _save(partial, version, kind, tensors, bundle.facts)):
            arrays[_FIELDS] = np.frombuffer(_json(plain).encode(), np.uint8)
            if not _save(partial, FORMAT, kind, tensors | arrays, {}):
                raise StorageError(f"cannot write {path}: {len(tensors):,} tensors are too many")
        partial.chmod(mode)


def _save(
    path: Path, version: int, kind: str, tensors: dict[str, Array], facts: dict[str, Any]
) -> bool:
    """Returns whether the header fitted."""
    header = {"format": version, "kind": kind, "crc32": _checksum(tensors, facts)}
    try:
        save_file(tensors, path, {"croupier": _json(header | facts)})
    except SafetensorError as error:
        if "header too large" in str(error):
            return False
        raise
    return True


def _split_arrays(
    facts: dict[str, Any], prefix: str = ""
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The facts without their arrays, and the arrays by their dotted paths."""
    plain, arrays = dict(facts), {}
    for name, value in facts.items():
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}.{name}"] = np.ascontiguousarray(plain.pop(name))
        elif isinstance(value, dict):
            plain[name], inner = _split_arrays(value, f"{prefix}.{name}")
            arrays |= inner
    return plain, arrays


def _take_facts(tensors: dict[str, Array]) -> dict[str, Any]:
    """Removes the facts from the tensors of a file whose header had no room for them."""
    facts: dict[str, Any] = json.loads(tensors.pop(_FIELDS).tobytes())
    for path in [name for name in tensors if name.startswith(".")]:
        _, *parents, name = path.split(".")
        holder = facts
        for parent in parents:
            holder = holder[parent]
        holder[name] = tensors.pop(path)
    return facts


def read_bundle(path: Path, kind: str) -> Bundle:
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})["croupier"])
            check_format(version := facts.pop("format"), FORMAT, path)
            if facts.pop("kind") != kind or version < 1:
                raise StorageError(f"{path} is not a Croupier {kind}")
            names = file.keys()
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                register_bfloat16()
            tensors = {name: file.get_tensor(name) for name in names}
        if facts.pop("crc32") != _checksum(tensors, facts):
            raise StorageError(f"{path} is damaged: its checksum does not match")
        if _FIELDS in tensors:
            facts = _take_facts(tensors)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged, or is not a Croupier {kind}: {error}") from error
    return Bundle(tensors, facts)
