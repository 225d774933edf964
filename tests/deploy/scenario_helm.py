"""chart/ on the cluster of kubectl's current context. It needs `helm` and `minio`, from .ci/tools."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.deploy.containers import (
    IMAGE,
    PATIENCE_S,
    TOOLS,
    check_access,
    eventually,
    run,
    undisturbed_hash,
)
from tests.deploy.kube import TIMEOUT, Namespace

pytestmark = pytest.mark.timeout(3 * PATIENCE_S)
kubectl = Namespace("croupier-helm")
STORAGE = {
    "AWS_ACCESS_KEY_ID": "nightly",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_ENDPOINT_URL": "http://minio:9000",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
ROWS = "x,y\n" + "".join(f"{x},{x > 20}\n" for x in range(40))


def helm(*arguments, **options):
    return run(shutil.which("helm", path=TOOLS), "-n", kubectl.name, *arguments, **options)


def install(*options):
    helm("install", "croupier", "chart/", "--create-namespace", "--wait", TIMEOUT, *options)


def upgrade(values):
    command = ["upgrade", "croupier", "chart/", "--reuse-values", "--values=-", "--wait", TIMEOUT]
    helm(*command, input=json.dumps(values))


def secrets():
    names = ("croupier-credentials", "croupier-tls")
    return {
        key: text for name in names for key, text in kubectl.get(f"secret/{name}")["data"].items()
    }


def master_uid():
    return kubectl.get("pod/ps-0")["metadata"]["uid"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("helm")
    with kubectl.in_use():
        install("--set=worker.replicas=1")
        kubectl.copy_credentials(folder)
        yield folder


def test_one_command_gives_a_closed_cluster_that_trains(folder):
    helm("test", "croupier", TIMEOUT)
    assert float(re.search(r"test accuracy ([\d.]+)%", kubectl("logs", "job/sample"))[1]) > 90
    with kubectl.forwarded(folder) as (client, page_port):
        client.connect()
        token = check_access(page_port, folder / "credentials")
    assert token not in kubectl("get", "all", "--output=json") + kubectl.logs()


def test_an_upgrade_and_a_reinstall_keep_the_credentials_and_the_jobs(folder):
    with kubectl.forwarded(folder) as (client, _):
        client.submit("sample:digits", name="kept", epochs=1)
        weights = client.wait("kept").weights_sha256
    before, master = secrets(), master_uid()

    upgrade({"worker": {"replicas": 2, "models": {"net.py": "WIDTH = 3\n"}}})
    assert (secrets(), master_uid()) == (before, master)
    eventually(lambda: kubectl("exec", "deploy/worker", "--", "cat", "/models/net.py", check=False))

    upgrade({"credentials": {"tlsNames": ["ps.example.com"]}})
    after = secrets()
    assert {key for key in before if before[key] != after[key]} == {"tls.crt", "tls.key"}
    assert master_uid() != master

    helm("uninstall", "croupier")
    kubectl("wait", "--for=delete", "pod/ps-0", TIMEOUT)
    install("--set=worker.replicas=1,credentials.tlsNames={ps.example.com}")
    assert secrets() == after
    with kubectl.forwarded(folder) as (client, _):  # with the credentials of the first install
        assert client.job("kept").weights_sha256 == weights
        eventually(lambda: list(client.workers()))


def test_deleting_the_secrets_replaces_them(folder):
    before = secrets()
    kubectl("delete", "secret", "croupier-credentials", "croupier-tls")
    upgrade({})
    kubectl("rollout", "restart", "statefulset/ps", "deployment/worker")
    kubectl("rollout", "status", "statefulset/ps", TIMEOUT)
    unchanged = {key for key, text in secrets().items() if text == before[key]}
    assert unchanged == {"server-name", "other-names"}
    kubectl.copy_credentials(folder)
    with kubectl.forwarded(folder) as (client, _):
        eventually(lambda: list(client.workers()))


def start_minio():
    """Its program is copied into a pod of Croupier's image, so no other image is needed."""
    variables = STORAGE | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    variables["MINIO_ROOT_USER"] = STORAGE["AWS_ACCESS_KEY_ID"]
    variables["MINIO_ROOT_PASSWORD"] = STORAGE["AWS_SECRET_ACCESS_KEY"]
    options = [f"--env={name}={value}" for name, value in variables.items()]
    server = [
        "sh",
        "-c",
        "until [ -e /tmp/copied ]; do sleep 1; done; exec /tmp/minio server /tmp/data",
    ]
    kubectl("run", "minio", f"--image={IMAGE}", "--port=9000", "--expose", *options, "--", *server)
    kubectl.await_pod("minio")
    kubectl("cp", Path(shutil.which("minio", path=TOOLS)).resolve(), "minio:/tmp/minio")
    kubectl("exec", "minio", "--", "sh", "-c", "chmod +x /tmp/minio && touch /tmp/copied")


def with_storage(code, **options):
    endpoint = "endpoint_override='http://127.0.0.1:9000', allow_bucket_creation=True"
    program = f"import sys; from pyarrow import fs; s3 = fs.S3FileSystem({endpoint}); {code}"
    return kubectl("exec", "--stdin", "minio", "--", "python", "-c", program, **options)


def test_the_nightly_job_reads_and_writes_object_storage(folder):
    start_minio()
    eventually(lambda: with_storage("s3.create_dir('team'); print('made')", input="", check=False))
    write = "file = s3.open_output_stream('team/rows/0.csv'); file.write(sys.stdin.buffer.read())"
    with_storage(f"{write}; file.close()", input=ROWS)
    literals = [f"--from-literal={name}={value}" for name, value in STORAGE.items()]
    kubectl("create", "secret", "generic", "object-storage", *literals)
    places = {"data": "s3://team/rows/", "out": "s3://team/models", "secret": "object-storage"}
    upgrade({"nightly": {"enabled": True, "args": ["--label=y", "--epochs=5"], **places}})

    kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    ending = eventually(lambda: kubectl.get("job/tonight")["status"].get("conditions"))[0]["type"]
    assert ending in ("SuccessCriteriaMet", "Complete"), kubectl("logs", "job/tonight")
    read = "print(s3.open_input_file('team/models/tonight/job.json').read().decode())"
    (rows := folder / "rows.csv").write_text(ROWS)
    expected = undisturbed_hash(rows, {"label": "y", "epochs": 5})
    assert json.loads(with_storage(read, input=""))["weights_sha256"] == expected
