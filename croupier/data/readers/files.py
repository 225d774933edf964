"""Text files, plain or compressed, as blocks of whole lines.

Memory stays bounded whatever a file unpacks to, and every fault names the file.
"""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from croupier import limits
from croupier.base.stores import Download
from croupier.errors import InputError, LimitError

BLOCK_CHARACTERS = 1 << 20
# About two million LIBSVM entries. Parsing a line takes some ten times its length in memory.
LINE_CHARACTERS = 32 << 20

UTF8 = "utf-8-sig"

File = Path | Download


@dataclass(frozen=True)
class TextFile:
    path: File
    encoding: str = UTF8

    def __str__(self) -> str:
        return str(self.path)


def check_encoding(name: str | None) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name or UTF8)
    except (LookupError, ValueError):
        raise InputError(f"--encoding: {name!r} is not one, as cp1252 and utf-16 are") from None
    return UTF8 if not name or codecs.lookup(name).name == "utf-8" else name


@contextmanager
def errors_about(name: object) -> Iterator[None]:
    """Turns the faults of opening and unpacking into messages about the file `name`."""
    try:
        yield
    except EOFError:
        raise InputError(f"{name}: the archive is cut short; copy or download it again") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"the file is damaged ({error})"
        raise InputError(f"{name}: {reason}") from None


def first_bytes(path: File) -> bytes:
    with errors_about(path), path.open("rb") as file:
        return file.read(10)


def _open_text(file: TextFile) -> IO[str]:
    # Bytes that do not fit are kept as surrogates, so that the message can name their line.
    path, encoding, errors = file.path, file.encoding, "surrogateescape"
    magic = first_bytes(path)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path, "rt", encoding=encoding, errors=errors)
    if magic.startswith(b"BZh") and magic[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(path, "rt", encoding=encoding, errors=errors)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(path, "rt", encoding=encoding, errors=errors)
    return Path(path).open(encoding=encoding, errors=errors)


@contextmanager
def _reading(file: TextFile) -> Iterator[IO[str]]:
    try:
        with errors_about(file), _open_text(file) as opened:
            yield opened
    except UnicodeError as error:
        raise InputError(f"{file}: this is not {file.encoding} text ({error})") from None


def _as_utf8(text: str, path: TextFile, first_line: int) -> bytes:
    try:
        data, fault = text.encode(), text.find("\0")
    except UnicodeEncodeError as error:
        data, fault = b"", error.start
    if fault >= 0:
        line = first_line + text.count("\n", 0, fault)
        raise InputError(
            f"{path}, line {line}: this is not {'UTF-8' if path.encoding == UTF8 else path.encoding} "
            "text; name the file's encoding with --encoding, such as cp1252 or utf-16"
        )
    return data


def head(path: TextFile, characters: int = 1 << 16) -> list[str]:
    """The first lines. The last is cut short only if it is the only one."""
    with _reading(path) as file:
        text = file.read(characters)
    lines = _as_utf8(text, path, 1).decode().split("\n")
    return lines[:-1] if len(text) == characters and len(lines) > 1 else lines


def blocks(path: TextFile, characters: int = 0) -> Generator[tuple[int, bytes], None, None]:
    """(number of the first line, UTF-8 lines that each end in a bare line feed)."""
    line, unpacked, rest = 1, 0, ""
    with _reading(path) as file:
        while text := file.read(characters or BLOCK_CHARACTERS):
            unpacked += len(text)
            limits.check(f"{path}: bytes once unpacked", unpacked, limits.DATASET_BYTES)
            if end := text.rfind("\n") + 1:
                block = _as_utf8(rest + text[:end], path, line)
                yield line, block
                line, rest = line + count_lines(block), ""
            rest += text[end:]
            if len(rest) > LINE_CHARACTERS:
                raise LimitError(
                    f"{path}, line {line}: longer than the limit of {LINE_CHARACTERS:,} characters"
                )
    if rest:
        yield line, _as_utf8(rest + "\n", path, line)


def count_lines(text: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
