import shutil
import signal
from concurrent.futures import Future
from threading import Thread

import pytest

import croupier
from croupier.errors import AccessError, LimitError, UnreachableError
from tests.faults.rig import JOBS, Rig, undisturbed
from tests.proxy.nginx import HOST
from tests.ps.security.authorities import issue
from tests.support import make_data, send, train_here, wait_until

pytestmark = pytest.mark.slow
# Each is past nginx's default limit of 1 MiB on a request.
ROWS = make_data(8000, 100), {"epochs": 1, "batch_size": 1000, "spread": "always"}
MODEL = make_data(4, 400), {"model": "mlp:1000", "epochs": 2, "batch_size": 4, "shards": 1}
DEFAULT_SIZE_LIMIT = ("client_max_body_size 0;", "")


def answering(reply):
    return "location / {", f"location / {{ {reply};"


class Warnings(croupier.Observer):
    def __init__(self):
        self.seen, self.is_watching = [], False

    def warn(self, text):
        self.seen.append(text)

    def progress(self, _):
        self.is_watching = True


def wait_in_background(nginx, name):
    future, observer = Future(), Warnings()

    def run():
        try:
            with nginx.client(observer=observer) as client:
                future.set_result(client.wait(name))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    wait_until(lambda: observer.is_watching or future.done())
    return future, observer


@pytest.fixture
def nginx(make_nginx, running_cluster):
    return make_nginx(running_cluster)


@pytest.fixture
def behind(make_nginx, tmp_path):
    """nginx before a master of the test's own, which has no worker yet."""
    with Rig(tmp_path / "cluster") as rig:
        yield make_nginx(rig.start(workers=0))


def start_worker(nginx):
    return nginx.cluster.start_worker(*nginx.options, "--no-shared-memory", name="far")


def test_the_documented_set_up_carries_large_jobs_without_a_break(behind):
    start_worker(behind.start())
    with behind.client(observer=(observer := Warnings())) as client:
        for data, options in (ROWS, MODEL):
            result = client.train(data, **options)
            assert result.weights_sha256 == train_here(data, **options).weights_sha256
    assert observer.seen == [] and "Lost" not in behind.cluster.log("far")


def test_a_waiting_client_and_a_worker_outlive_all_that_the_proxy_does(behind):
    rig, worker = behind.cluster, start_worker(behind.start())
    (name,) = rig.under_way(["dense"])
    future, observer = wait_in_background(behind, name)

    send(rig.master, signal.SIGKILL)
    rig.master.wait()
    wait_until(lambda: "no master answers behind a proxy" in rig.log("far"))
    behind.start(answering("return 404"))
    wait_until(lambda: "no route to the master" in rig.log("far") or worker.poll())
    rig.start_master()
    assert not future.done() and worker.poll() is None

    behind.start()
    rig.release()
    assert future.result(120).weights_sha256 == undisturbed("dense").weights_sha256
    assert "Lost the master" in observer.seen[0]


def test_a_proxy_that_ends_idle_calls_and_busy_connections(behind):
    # One second is under the interval of the master's pings, which nginx counts as traffic.
    behind.start(("grpc_read_timeout 20s;", "grpc_read_timeout 1s; keepalive_requests 3;"))
    start_worker(behind)
    wait_until(lambda: "broke off the call" in behind.cluster.log("far"))
    assert "timed out" in behind.log()
    data, options = JOBS["shared"]
    with behind.client() as client:
        assert client.train(data, **options).weights_sha256 == undisturbed("shared").weights_sha256


def test_a_client_hears_of_a_master_that_hangs_behind_the_proxy(behind):
    rig = behind.start(("grpc_read_timeout 20s", "grpc_read_timeout 3s")).cluster
    future, observer = wait_in_background(behind, rig.submit("dense"))
    send(rig.master, signal.SIGSTOP)
    wait_until(lambda: observer.seen or future.done())
    send(rig.master, signal.SIGCONT)
    start_worker(behind)
    assert future.result(120).weights_sha256 == undisturbed("dense").weights_sha256


def test_a_job_goes_on_without_a_worker_that_hangs_behind_the_proxy(behind):
    rig, worker = behind.cluster, start_worker(behind.start())
    names = rig.under_way(["dense"])
    send(worker, signal.SIGSTOP)
    rig.start_worker(name="near")
    rig.assert_undisturbed(names)


def test_a_size_limit_is_explained_to_clients_and_workers(behind):
    rig = behind.start(DEFAULT_SIZE_LIMIT).cluster
    with behind.client() as client, pytest.raises(LimitError, match=r"413.*client_max_body_size"):
        client.submit(ROWS[0], **ROWS[1])
    start_worker(behind)
    data, options = MODEL
    name = rig.client.submit(data, **options).name
    wait_until(lambda: "client_max_body_size" in rig.log("far"))
    behind.start()
    assert rig.client.wait(name).weights_sha256 == train_here(data, **options).weights_sha256


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (answering("return 404"), UnreachableError, "no route .*HTTP 404"),
        (answering("return 403"), AccessError, "proxy .* denies access"),
        (answering("return 401"), AccessError, "proxy .* denies access"),
        (answering("return 500"), UnreachableError, "HTTP 500"),
        (answering("return 444"), UnreachableError, "broke off the call"),
        (answering("return 200"), UnreachableError, "is away.*grpc_pass"),
        (answering("return 200 'Welcome to nginx'"), UnreachableError, "is away.*grpc_pass"),
        (answering("add_header grpc-status 12; return 204"), UnreachableError, "no route"),
        (("grpcs://", "grpc://"), UnreachableError, "HTTP 502.*grpcs://"),
        (("name croupier-ps", "name another"), UnreachableError, "HTTP 502"),
        (("ssl http2", "ssl"), AccessError, "without HTTP/2"),
        ((HOST, "another.example.org"), AccessError, "SNI"),
    ],
)
def test_a_wrong_set_up_is_named(nginx, change, kind, words):
    with nginx.start(change).client(wait_s=0) as client, pytest.raises(kind, match=words):
        client.connect()


def test_the_masters_own_errors_pass_through(nginx):
    (nginx.credentials / "token").write_text("x" * 20)
    with nginx.start().client() as client, pytest.raises(AccessError, match="the token is wrong"):
        client.connect()


def test_a_proxys_key_that_grpc_refuses_is_named(nginx):
    leaf = issue(HOST, "Ed25519")
    (nginx.folder / "proxy.key").write_bytes(leaf.key_pem)
    (nginx.folder / "proxy.crt").write_bytes(leaf.certificate_pem)
    with nginx.start().client() as client, pytest.raises(AccessError, match="RSA, P-256 or P-384"):
        client.connect()


def test_without_the_file_server_name_the_dialled_host_is_sent(nginx):
    (nginx.credentials / "server-name").unlink()
    nginx.start((HOST, "localhost"))
    with croupier.Client(f"localhost:{nginx.port}", nginx.credentials) as client:
        assert len(list(client.workers())) == 2


def test_a_wrong_name_without_the_file_server_name_points_to_the_address(nginx):
    (nginx.credentials / "server-name").unlink()
    leaf = issue("another.example.org", "P-256")
    (nginx.folder / "proxy.key").write_bytes(leaf.key_pem)
    (nginx.folder / "proxy.crt").write_bytes(leaf.certificate_pem)
    (nginx.credentials / "ca.pem").write_bytes(leaf.certificate_pem)
    nginx.start((HOST, "localhost"))
    with (
        croupier.Client(f"localhost:{nginx.port}", nginx.credentials) as client,
        pytest.raises(AccessError, match=r"lacks the name.*the host in --address"),
    ):
        client.connect()


def test_the_masters_own_folder_sends_a_name_that_it_was_given(make_nginx, cluster):
    cluster.start(workers=0, master_options=["--tls-name", "localhost"])
    nginx = make_nginx(cluster)
    for name in ("proxy.crt", "proxy.key"):
        shutil.copy(cluster.state_dir / "tls/leaf.pem", nginx.folder / name)
    nginx.start((HOST, "localhost"))
    with croupier.Client(f"localhost:{nginx.port}", cluster.credentials) as client:
        assert list(client.jobs()) == []
