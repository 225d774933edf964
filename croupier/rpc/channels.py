"""Every gRPC option that Croupier sets, and the channels that use them."""

from typing import Any

import grpc

from croupier import limits
from croupier.rpc.addresses import check_address, host_of
from croupier.rpc.credentials import Credentials

API_VERSION, API_VERSION_KEY = "1", "croupier-api"
WORKER_PROTOCOL = 2
# The metadata of transfers that go on after a break, and of paced calls. See master.proto.
UPLOAD_KEY, OFFSET_KEY, PACED_KEY = "croupier-upload", "croupier-offset", "croupier-paced"

Options = list[tuple[str, int | str]]
Metadata = tuple[tuple[str, str], ...]

_COMMON: Options = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # Large frames, so that a dense tensor is not cut into 16 kB pieces.
    ("grpc.http2.max_frame_size", (1 << 24) - 1),
    # A wide window from the start, so that a tensor never waits for flow control.
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.bdp_probe", 0),
    # Pings are answered by gRPC's own threads, so a peer that computes for minutes stays alive, and
    # a frozen or cut-off one is noticed.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
]


def _ping_timeout(milliseconds: int) -> Options:
    # The first only sets TCP_USER_TIMEOUT, which ends a connection too full to take a ping. The
    # second runs until the ping is answered, whatever else arrives: see `croupier.rpc.pacing`.
    return [
        ("grpc.keepalive_timeout_ms", milliseconds),
        ("grpc.http2.ping_timeout_ms", milliseconds),
    ]


SERVER_OPTIONS: Options = [
    *_COMMON,
    # Shards do not wait for this: overdue work is reassigned long before.
    *_ping_timeout(10_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.so_reuseport", 0),  # or two masters could share a port
]

_CHANNEL_OPTIONS: Options = [
    *_COMMON,
    *_ping_timeout(10_000),
    ("grpc.enable_http_proxy", 0),  # or http_proxy captures even loopback calls
    ("grpc.enable_retries", 0),  # or sent messages are kept for replay
    # A new channel must really dial anew, not inherit an old one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
]


def open_channel(address: str, credentials: Credentials, api: Any = grpc) -> Any:
    """`api` is `grpc` or `grpc.aio`. To retry after a failure, open another."""
    check_address("--address", address)
    if credentials.authority is None:
        return api.insecure_channel(address, _CHANNEL_OPTIONS)
    # HTTP/2's :authority is also sent as SNI, and is the name that the certificate must have.
    name = credentials.name_to_expect(host_of(address))
    options = [*_CHANNEL_OPTIONS, ("grpc.default_authority", name)]
    return api.secure_channel(address, grpc.ssl_channel_credentials(credentials.authority), options)


def call_metadata(credentials: Credentials) -> Metadata:
    return ("authorization", f"Bearer {credentials.token}"), (API_VERSION_KEY, API_VERSION)
