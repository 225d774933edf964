import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
# .ci/tools puts grpcurl beside the interpreter.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl", path=PATH), reason="no grpcurl")


def run_example(cluster, *command, host="localhost"):
    address = cluster.address.replace("127.0.0.1", host)
    variables = {name: each for name, each in os.environ.items() if "proxy" not in name.lower()}
    done = subprocess.run(
        [*command, address, cluster.credentials],
        capture_output=True,
        text=True,
        env=variables | {"PATH": PATH},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_python(running_cluster):
    output = run_example(running_cluster, sys.executable, EXAMPLES / "client.py")
    assert len(re.findall(r"epoch [1-5]: accuracy", output)) == 5
    assert "predictions: above below" in output


@pytest.mark.skipif(
    not (shutil.which("node") and (EXAMPLES / "javascript/node_modules").exists()),
    reason="needs Node.js, and `npm install --prefix examples/javascript`",
)
def test_javascript(running_cluster):
    output = run_example(running_cluster, "node", EXAMPLES / "javascript/train.mjs")
    there, here = map(float, re.findall(r"accuracy (?:on the master|here): (.*)", output))
    assert here == there > 0.95
    assert "predictions: above below" in output


@needs_grpcurl
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_grpcurl(running_cluster, host):
    output = run_example(running_cluster, EXAMPLES / "grpcurl.sh", host=host)
    pieces = json.loads("[" + output.replace("}\n{", "},{") + "]")
    weights = {piece["name"]: piece["values"][0] for piece in pieces}
    assert weights == pytest.approx({"weight": 2, "bias": 1}, abs=1e-3)
