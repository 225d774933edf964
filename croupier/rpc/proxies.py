"""Recognises a failure that a proxy caused, where gRPC reports it with one of the master's codes.

gRPC turns a proxy's 404 into UNIMPLEMENTED, and its reset of a stream into INTERNAL. Only the text
tells these from the master's own answers. That text is matched from its start, since the master's
may quote a user's.
"""

import re
from typing import Any

from grpc import StatusCode

from croupier.errors import AccessError, CroupierError, LimitError, UnreachableError

_HTTP_STATUS = re.compile(r"Received http2 header with status: ([0-9]{3})")
_RESET = re.compile(r"(Stream removed \(|Received )RST_STREAM")
_NO_GRPC_STATUS = ("No status received", "Stream removed (Data frame with END_STREAM")
# The words of the master's gRPC library. A proxy with no route gives the same code with others.
_NO_SUCH_METHOD = "Method not found"
_LIFT_SIZE_LIMIT = "Lift its limit on the size of a request (in nginx, `client_max_body_size 0`)"
_NO_ROUTE = "has no route to the master. Check --address, and the names and paths that it serves"


def proxy_error(failure: Any, address: str) -> CroupierError | None:
    """An UnreachableError if the same call may succeed later, as a route comes or a master returns."""
    code, details = failure.code(), failure.details() or ""
    proxy = f"a proxy at {address}"
    if found := _HTTP_STATUS.match(details):
        return _http_error(int(found[1]), proxy)
    if _RESET.match(details) and code == StatusCode.INTERNAL:
        return UnreachableError(
            f"{proxy} broke off the call, as when the master stops. If this recurs, lift the proxy's "
            "limits on a call's size and time (in nginx, `client_max_body_size 0`)"
        )
    if details.startswith(_NO_GRPC_STATUS):
        # gRPC gives the same text for a web page and for a 502 whose HTTP status it has lost.
        return UnreachableError(
            f"{proxy} ended the call with no gRPC status, as it may while the master is away. "
            "If the master runs and this goes on, check that the proxy passes gRPC on (in nginx, "
            "`grpc_pass`)"
        )
    if code == StatusCode.UNIMPLEMENTED and not details.startswith(_NO_SUCH_METHOD):
        return UnreachableError(f"{proxy} {_NO_ROUTE} (UNIMPLEMENTED: {details!r})")
    return None


def _http_error(status: int, proxy: str) -> CroupierError:
    if status == 413:
        return LimitError(f"{proxy} refuses so large a call (HTTP 413). {_LIFT_SIZE_LIMIT}")
    if status in (401, 403):
        return AccessError(f"{proxy} denies access (HTTP {status}). Check its access rules")
    if status == 404:
        return UnreachableError(f"{proxy} {_NO_ROUTE} (HTTP 404)")
    if status in (502, 503, 504):
        return UnreachableError(
            f"no master answers behind {proxy} (HTTP {status}). Check that the master runs, and "
            "that the proxy dials it with TLS (in nginx, `grpcs://`) unless it runs with --no-tls"
        )
    return UnreachableError(f"{proxy} does not pass the call on (HTTP {status}). See its log")
