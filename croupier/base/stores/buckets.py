"""Calls to a bucket, through Arrow's file systems. A call that may yet succeed is made again."""

import logging
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from croupier.base.wording import one_line
from croupier.errors import AccessError, InputError, StorageError

T = TypeVar("T")
U = TypeVar("U")

# Between tries, on top of those that Arrow makes for some seconds.
PAUSES_S: tuple[float, ...] = (0.2, 1, 4, 10)
_CALLS_AT_ONCE = 16
# Arrow raises a plain OSError for nearly everything, so only the text tells these apart.
_DENIED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|UNKNOWN \(HTTP status 40[13]\))"
    r"|Status\((PERMISSION_DENIED|UNAUTHENTICATED)"
)
_REFUSED = re.compile(
    r"AWS Error (NO_SUCH_BUCKET|NO_SUCH_KEY|RESOURCE_NOT_FOUND|UNKNOWN \(HTTP status (30\d|40[045])\))"
    r"|Status\((NOT_FOUND|INVALID_ARGUMENT)"
)
# These look like refusals, but follow from a cut request or a lost answer. A new upload succeeds.
_BROKEN_UPLOAD = re.compile(r"during (UploadPart|CompleteMultipartUpload) ")
_CREDENTIALS = re.compile(r"(://|\b(?:s3|gs)(?::/?|;?//))[^/\s]*:\S*@", re.IGNORECASE)

log = logging.getLogger(__name__)


class _Thread(threading.local):
    # Set for the threads of `in_parallel` once nobody waits for them, as after Ctrl-C.
    abandoned = threading.Event()


_thread = _Thread()


@dataclass(frozen=True)
class Bucket:
    scheme: str
    name: str
    options: tuple[tuple[str, str], ...] = ()  # of Arrow's URIs. None is secret.
    credentials: tuple[str, ...] = field(default=(), repr=False, compare=False)
    _warned: Any = field(default_factory=threading.Lock, repr=False, compare=False)

    @cached_property
    def _files(self) -> Any:
        from pyarrow import fs

        user = ":".join(quote(each, safe="") for each in self.credentials)
        # Google's library would try for 15 minutes.
        defaults = {"retry_limit_seconds": "3"} if self.scheme == "gs" else {}
        query = urlencode(defaults | dict(self.options), quote_via=quote)
        host = f"{user}@{self.name}" if user else self.name
        return fs.FileSystem.from_uri(f"{self.scheme}://{host}?{query}")[0]

    def call(self, about: object, action: Callable[[Any], T]) -> T:
        """`action` takes Arrow's file system, and must be safe to repeat. Errors name `about`."""
        from pyarrow import ArrowException

        pauses = iter(PAUSES_S)
        while True:
            try:
                return action(self._files)
            except (OSError, ArrowException) as error:
                reason = hide_credentials(str(error))
                if isinstance(error, PermissionError) or _DENIED.search(reason):
                    fault = "access is denied; check the credentials and what they allow"
                    raise AccessError(f"{about}: {fault} ({reason})") from None
                is_refused = _REFUSED.search(reason) and not _BROKEN_UPLOAD.search(reason)
                if isinstance(error, FileNotFoundError | ValueError) or is_refused:
                    raise InputError(f"{about}: {reason}") from None
                if (pause := next(pauses, None)) and self._warned.acquire(blocking=False):
                    log.warning("%s: the store failed. Trying again", one_line(str(about)))
                if pause is None or _thread.abandoned.wait(pause):
                    raise StorageError(f"{about}: the store keeps failing ({reason})") from None


def hide_credentials(message: str) -> str:
    """For a message that may repeat an address as it was typed."""
    return _CREDENTIALS.sub(r"\1", message)


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """A call to a store is mostly waiting. After an error, no further call is begun."""
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        _CALLS_AT_ONCE, initializer=lambda: setattr(_thread, "abandoned", abandoned)
    )
    try:
        return list(pool.map(function, items))
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
