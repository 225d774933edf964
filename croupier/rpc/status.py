"""Croupier's errors as gRPC status codes, and back."""

from typing import Any

from grpc import StatusCode

from croupier import errors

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
_FULL_DISK = ("No space left", "disk is full", "quota exceeded", "File too large")
# What a call ends with when the master stops, or the connection to it breaks.
_AWAY = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED)
_COPY_AGAIN = "Copy the master's credentials folder again"
_WRONG_NAME = "the certificate of {address} lacks the name in the file server-name. " + _COPY_AGAIN
# gRPC tells these apart only in its text. The first that matches counts.
_TLS_FAULTS = {
    "certificate has expired": (
        "the certificate of {address} has expired. Restart the master to renew one that it made, "
        "or give it a new one"
    ),
    "not yet valid": "the certificate of {address} is not valid yet. Check both machines' clocks",
    "CERTIFICATE_VERIFY_FAILED": (
        "the certificate of {address} is not signed by the authority in ca.pem. " + _COPY_AGAIN
    ),
    "Hostname Verification": _WRONG_NAME,
    "not in peer certificate": _WRONG_NAME,
    "create security handshaker": "the certificate in ca.pem is damaged. " + _COPY_AGAIN,
    "ALPN": "{address} speaks TLS but not gRPC. Is it the address of the master's web page?",
    "WRONG_VERSION_NUMBER": (
        "{address} does not speak TLS, but the credentials expect it. Check the address, and "
        "whether the master runs with --no-tls"
    ),
}


def code_of(error: errors.CroupierError) -> Any:
    if isinstance(error, errors.StorageError) and any(sign in str(error) for sign in _FULL_DISK):
        return StatusCode.RESOURCE_EXHAUSTED
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    return next(codes, StatusCode.INTERNAL)


def error_of(failure: Any, address: str) -> errors.CroupierError:
    """Turns a failed call into an error that says whether address, token or certificate is wrong."""
    code, details = failure.code(), failure.details() or ""
    if code == StatusCode.UNIMPLEMENTED:
        return errors.StateError(f"{address} is not a Croupier master of a compatible version")
    if code == StatusCode.UNAUTHENTICATED:
        return errors.AccessError(f"the master at {address} says that {details}. {_COPY_AGAIN}")
    if code not in _AWAY:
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
