"""The small image, on any Docker engine. All run under a user id such as OpenShift assigns."""

import json
import secrets

import pytest

from tests.deploy.containers import IMAGE, PATIENCE_S, WORKER_IMAGE, build_images, run

pytestmark = pytest.mark.timeout(3 * PATIENCE_S)
LOCKED_DOWN = ["--user=1000650000:0", "--read-only", "--tmpfs=/tmp", "--cap-drop=ALL"]
# Between them, these run every kind of model, optimiser and round, on dense and on sparse rows.
TRAIN_ALL = """
import json, numpy as np, scipy.sparse, croupier
generator = np.random.default_rng(0)
sparse = scipy.sparse.random_array((300, 500), density=0.02, format="csr", rng=generator)
dense, y = generator.normal(size=(300, 9)), generator.integers(2, size=300)
jobs = [
    (sparse, {"optimizer": "adagrad", "validation": 0.2}),
    (sparse, {"optimizer": "sgd", "average": True, "spread": "auto", "batch_size": 1}),
    (sparse, {"model": "poisson", "local_steps": 3}),
    (sparse, {"model": "mlp:8"}),
    (dense, {"model": "mlp:8", "optimizer": "adamw", "local_steps": 2, "compress": "int8"}),
    (dense, {"model": "linear", "order": "balanced", "compress": "bf16"}),
]
places = {"address": "127.0.0.1:50051", "credentials": "/shared/credentials"}, {"workers": 0}
usual = {"epochs": 3, "spread": "always", "progress": False}
print(json.dumps([
    [croupier.train((X, y), **usual | job | place).weights_sha256 for place in places]
    for X, job in jobs
]))
"""


def added_bytes(image):
    """The size of its layers above the base's, which begin with the Dockerfile's first ENV."""
    layers = run(
        "docker",
        "history",
        "--no-trunc",
        "--human=false",
        "--format={{.Size}} {{.CreatedBy}}",
        image,
    )
    own = layers.partition("PIP_NO_CACHE_DIR=1 PIP_DISABLE")[0]
    return sum(int(line.split()[0]) for line in own.splitlines())


def test_it_is_under_half_the_size():
    build_images()
    small, full = added_bytes(WORKER_IMAGE), added_bytes(IMAGE)
    print(f"The images add {small / 1e6:.0f} MB and {full / 1e6:.0f} MB to their base")
    assert 0 < small < min(370e6, full / 2)


def test_it_computes_what_the_full_image_does():
    build_images()
    name = f"croupier-test-{secrets.token_hex(3)}"
    volume = ["--driver=local", "--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=mode=1777"]
    run("docker", "volume", "create", *volume, name)
    start = ["docker", "run", *LOCKED_DOWN, f"--volume={name}:/shared"]
    beside = [*start, f"--network=container:{name}"]
    master = ["croupier-ps", "--state-dir=/tmp/state", "--credentials-dir=/shared/credentials"]
    try:
        run(*start, "--detach", f"--name={name}", "--network=none", IMAGE, *master)
        environment = "--env=CROUPIER_CREDENTIALS=/shared/credentials"
        run(*beside, "--detach", f"--name={name}-worker", environment, WORKER_IMAGE)
        hashes = json.loads(run(*beside, "--rm", IMAGE, "python", "-c", TRAIN_ALL))
        assert len(hashes) == 6 and all(served == alone for served, alone in hashes)
        # It found every kernel compiled.
        run("docker", "exec", f"{name}-worker", "diff", "-r", "/tmp/caches", "/opt/caches")
    finally:
        run("docker", "rm", "--force", f"{name}-worker", name, check=False)
        run("docker", "volume", "rm", name, check=False)
