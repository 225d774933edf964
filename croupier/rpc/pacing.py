"""Flow control ("pacing"): keeps about two seconds of a call's data in flight, however slow the link.

gRPC hangs up unless a ping is answered in time, whatever other bytes arrive, and the ping waits
behind the data. In a tunnel it also waits behind the data of other connections. HTTP/2's own window
is fixed, and one that suits a fast link holds minutes of a slow one.

So a sender cuts the message that fills its window, and waits until that fragment has arrived. The
time that this took sets the next window. On a fast link it soon outgrows the messages, which then go
as they are. master.proto describes the fragments, under Acknowledge.
"""

from collections.abc import Iterator
from time import monotonic

from croupier import limits

_FIRST_WINDOW_BYTES, _LEAST_WINDOW_BYTES = 32 << 10, 2 << 10
_QUEUE_S = 2.0
# A link may pass a short burst faster than it can sustain.
_MOST_GROWTH, _LEAST_GROWTH = 4.0, 0.25
# No protobuf message starts with either, since no field has the number 0.
_FRAGMENT, _LAST_FRAGMENT = b"\0", b"\1"
TICKET_BYTES = 8
NO_TICKET = bytes(TICKET_BYTES)
# Begins a message without saying anything yet, so that an idle call has data to send.
EMPTY_FRAGMENT = _FRAGMENT + NO_TICKET


class Window:
    """The sender's side of one call."""

    def __init__(self) -> None:
        self._size, self._used, self._began = _FIRST_WINDOW_BYTES, 0, 0.0

    def admits(self, length: int) -> bool:
        if not self._used:
            self._began = monotonic()
        if self._used + length > self._size:
            return False
        self._used += length
        return True

    def empty(self) -> None:
        """Call it when the peer has answered, which shows that it has read all that was sent."""
        self._used = 0

    def cut(self, message: bytes, ticket: bytes) -> Iterator[tuple[bytes, bool]]:
        """For a message that was not admitted. Gives each fragment, and whether it must have
        arrived before the next is asked for."""
        rest = memoryview(message)
        while not self.admits(len(rest)):
            room = self._size - self._used
            yield b"".join((_FRAGMENT, ticket, rest[:room])), True
            growth = _QUEUE_S / max(monotonic() - self._began, _QUEUE_S / _MOST_GROWTH)
            self._size = max(int(self._size * max(growth, _LEAST_GROWTH)), _LEAST_WINDOW_BYTES)
            self._used, rest = 0, rest[room:]
        yield b"".join((_LAST_FRAGMENT, rest)), False


class Fragments:
    """The receiver's side of one call."""

    def __init__(self) -> None:
        self._parts: list[memoryview] = []
        self._length = 0

    def take(self, frame: bytes) -> tuple[bytes | None, bytes]:
        """Gives a message once it is whole, and the ticket to acknowledge."""
        mark = frame[:1]
        if mark != _FRAGMENT and mark != _LAST_FRAGMENT:
            return frame, NO_TICKET
        if frame == EMPTY_FRAGMENT:
            return None, NO_TICKET
        start = 1 + TICKET_BYTES if mark == _FRAGMENT else 1
        self._parts.append(memoryview(frame)[start:])
        self._length += len(self._parts[-1])
        limits.check("bytes in one message", self._length, limits.MESSAGE_BYTES)
        if mark == _FRAGMENT:
            return None, frame[1:start]
        message, self._parts, self._length = b"".join(self._parts), [], 0
        return message, NO_TICKET
