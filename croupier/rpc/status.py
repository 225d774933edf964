"""Failed calls: Croupier's errors as gRPC status codes and back, and retries with backoff."""

import errno
import sqlite3
import time
from collections.abc import Callable
from typing import Any, TypeVar

from grpc import RpcError, StatusCode

from croupier import errors, limits
from croupier.base.tensorfile import error_number
from croupier.rpc.proxies import proxy_error

_ERRORS: dict[Any, type[errors.CroupierError]] = {
    StatusCode.RESOURCE_EXHAUSTED: errors.LimitError,
    StatusCode.NOT_FOUND: errors.NotFoundError,
    StatusCode.ALREADY_EXISTS: errors.ConflictError,
    StatusCode.FAILED_PRECONDITION: errors.StateError,
    StatusCode.UNAUTHENTICATED: errors.AccessError,
    StatusCode.INVALID_ARGUMENT: errors.InputError,
    StatusCode.UNAVAILABLE: errors.UnreachableError,
    StatusCode.DATA_LOSS: errors.StorageError,
}
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What a call ends with when the master stops, or the connection to it breaks.
_CONNECTION_LOST = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED)
_COPY_AGAIN = "Copy the master's credentials folder again"
_OR_PROXY = (
    _COPY_AGAIN + ". Behind a proxy that ends TLS, the folder must fit the proxy's certificate"
)
_WRONG_NAME = (
    "the certificate of {address} lacks the name that is expected: the host in --address, or the "
    "one in the file server-name if the credentials folder has that. Dial a name that the "
    "certificate has, or put one in server-name"
)
_WRONG_KEY = (
    "{address} offers no kind of key or cipher that gRPC takes. Give it a certificate with an RSA, "
    "P-256 or P-384 key"
)
_NOT_GRPC = (
    "{address} speaks TLS but not gRPC. Is it the master's web page, or a proxy without HTTP/2?"
)
# gRPC tells these apart only in its text. The first that matches counts.
_TLS_FAULTS = {
    "certificate has expired": (
        "the certificate of {address} has expired. Restart the master to renew one that it made, "
        "or give it a new one"
    ),
    "not yet valid": "the certificate of {address} is not valid yet. Check both machines' clocks",
    "CERTIFICATE_VERIFY_FAILED": (
        "the certificate of {address} is not signed by the authority in ca.pem. " + _OR_PROXY
    ),
    "Hostname Verification": _WRONG_NAME,
    "not in peer certificate": _WRONG_NAME,
    "create security handshaker": "the certificate in ca.pem is damaged. " + _COPY_AGAIN,
    "UNRECOGNIZED_NAME": (
        "{address} does not serve the name that was sent as SNI. Put the proxy's host name in the "
        "file server-name"
    ),
    "HANDSHAKE_FAILURE": _WRONG_KEY,
    "PUBLIC_KEY_DECODE_ERROR": _WRONG_KEY,
    "ALPN": _NOT_GRPC,
    "NO_APPLICATION_PROTOCOL": _NOT_GRPC,
    "WRONG_VERSION_NUMBER": (
        "{address} does not speak TLS, but the credentials expect it. Check the address, and "
        "whether the master runs with --no-tls"
    ),
}
T = TypeVar("T")
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.01, 1.0


def _is_full_disk(error: errors.StorageError) -> bool:
    if isinstance(cause := error.__cause__, sqlite3.Error):
        return getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    number = error_number(cause)
    return isinstance(error, errors.DiskError) if number is None else number in _FULL_DISK


def code_of(error: errors.CroupierError) -> Any:
    if isinstance(error, errors.StorageError) and _is_full_disk(error):
        return StatusCode.RESOURCE_EXHAUSTED
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    return next(codes, StatusCode.INTERNAL)


def is_lost_connection(failure: Any) -> bool:
    """Any other failure, such as a message past the size limit, would recur on a new connection."""
    if error := proxy_error(failure, ""):
        return isinstance(error, errors.UnreachableError)
    return failure.code() in _CONNECTION_LOST


def error_of(failure: Any, address: str) -> errors.CroupierError:
    """Turns a failed call into an error that says whether address, token or certificate is wrong."""
    if error := proxy_error(failure, address):
        return error
    code, details = failure.code(), failure.details() or ""
    if code == StatusCode.UNIMPLEMENTED:
        return errors.StateError(f"{address} is not a Croupier master of a compatible version")
    if code == StatusCode.UNAUTHENTICATED:
        return errors.AccessError(f"the master at {address} says that {details}. {_COPY_AGAIN}")
    # A full disk and the master's own limits have this code too, so only the text tells.
    if code == StatusCode.RESOURCE_EXHAUSTED and "message larger than max" in details:
        return errors.LimitError(
            f"a message is past the limit of {limits.MESSAGE_BYTES >> 20} MiB, as that of one "
            f"very wide row can be. Use fewer features in a row ({details})"
        )
    if not is_lost_connection(failure):
        return _ERRORS.get(code, errors.CroupierError)(details)
    for sign, fault in _TLS_FAULTS.items():
        if sign in details:
            return errors.AccessError(fault.format(address=address))
    reason = details.rpartition("last error: ")[2]
    advice = "Check --address, and that the master runs"
    if "Socket closed" in reason or "reset by peer" in reason:
        advice += ". One that uses TLS hangs up on credentials that say no-tls"
    return errors.UnreachableError(
        f"no master answers at the address {address}. {advice} ({reason})"
    )


def retry(
    attempt: Callable[[], T],
    address: str,
    on_failure: Callable[[errors.CroupierError, float], None],
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """`on_failure` gets each error and the seconds since the first attempt. It raises to give up."""
    pause_s, began = FIRST_PAUSE_S, time.monotonic()
    while True:
        try:
            return attempt()
        except RpcError as failure:
            on_failure(error_of(failure, address), time.monotonic() - began)
        except (errors.AccessError, errors.UnreachableError) as error:
            on_failure(error, time.monotonic() - began)
        sleep(pause_s)
        pause_s = min(1.3 * pause_s, LONGEST_PAUSE_S)
