"""The messages of a worker's stream, with payloads of any size.

A payload is never put into a message object, which would copy it twice more. Protobuf lets a field
be appended to a serialised message, so it is joined on as the bytes are sent.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from croupier import limits
from croupier.arrays import Array
from croupier.v1.worker_pb2 import FromWorker, ToWorker

M = TypeVar("M", FromWorker, ToWorker)
Payload = bytes | Array

# Small enough for the next piece to be on its way while this one is being read.
_PIECE_BYTES = 1 << 20
_LENGTH_DELIMITED = 2


def _payload_prefix(message: Any, length: int) -> bytes:
    prefix = bytearray([message.PAYLOAD_FIELD_NUMBER << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def frames(message: M, parts: Sequence[Array]) -> Iterator[bytes]:
    """The serialised message, with the contiguous `parts` as its payload."""
    length = 0
    for part in parts:
        length += part.nbytes
    if length <= _PIECE_BYTES:
        yield b"".join((message.SerializeToString(), _payload_prefix(message, length), *parts))  # type: ignore[arg-type]
        return
    message.payload_bytes = length
    yield message.SerializeToString()
    for part in parts:
        data = part.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            yield b"".join((_payload_prefix(message, len(piece)), piece))


class Assembler(Generic[M]):
    """Puts payloads together again."""

    def __init__(self) -> None:
        self._opening: M | None = None
        self._payload: Array = np.empty(0, np.uint8)
        self._filled = 0

    def take(self, frame: M) -> tuple[M, Payload] | None:
        """Returns a message and its payload once they are whole. Raises ValueError for stray pieces."""
        if self._opening is None:
            if not frame.payload_bytes:
                return frame, frame.payload
            limits.check("bytes in a payload", frame.payload_bytes, 16 * limits.MODEL_BYTES)
            self._opening, self._filled = frame, 0
            self._payload = np.empty(frame.payload_bytes, np.uint8)
            return None
        piece = np.frombuffer(frame.payload, np.uint8)
        if frame.kind != frame.MORE or self._filled + len(piece) > len(self._payload):
            raise ValueError("the pieces of a payload do not add up to its length")
        self._payload[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)
        if self._filled < len(self._payload):
            return None
        whole = self._opening, self._payload
        self._opening, self._payload = None, np.empty(0, np.uint8)
        return whole
