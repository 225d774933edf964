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
    if code not in _AWAY:
        return _ERRORS.get(code, errors.CroupierError)(details)
    if (
        "CERTIFICATE_VERIFY_FAILED" in details
        or "not in peer certificate" in details
        or "Hostname Verification" in details
    ):
        return errors.AccessError(
            f"the certificate of {address} is not the one that the credentials expect. Copy the "
            f"master's credentials folder again ({details})"
        )
    if "WRONG_VERSION_NUMBER" in details:
        return errors.AccessError(f"{address} does not speak TLS, but the credentials expect it")
    return errors.UnreachableError(
        f"no master answers at the address {address}. Check --address, that the master runs, and "
        f"that both sides agree on TLS ({details})"
    )
