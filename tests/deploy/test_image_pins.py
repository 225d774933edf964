import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.deploy.containers import IMAGE, ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def pins(name):
    lines = (ROOT / "docker" / name).read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_every_dependency_is_pinned_within_its_range():
    for wanted, pinned in [
        (PYPROJECT["project"]["dependencies"], pins("requirements.txt")),
        (PYPROJECT["build-system"]["requires"], pins("build-requirements.txt")),
    ]:
        for requirement in map(Requirement, wanted):
            assert pinned[requirement.name] in requirement.specifier


def test_the_image_has_the_version_of_the_project():
    version = PYPROJECT["project"]["version"]
    assert f"croupier:{version}" == IMAGE
    assert f"image: {IMAGE}" in (ROOT / "docker-compose.yml").read_text()
    assert (ROOT / "k8s/kustomization.yaml").read_text().count(f"newTag: {version}") == 2
    assert f"version: {version}\nappVersion: {version}\n" in (ROOT / "chart/Chart.yaml").read_text()


# Hides every distribution but those given.
WITH_ONLY = """
import runpy, sys
from importlib.metadata import packages_distributions
for package, distributions in packages_distributions().items():
    if {each.lower().replace("_", "-") for each in distributions}.isdisjoint(sys.argv[1:]):
        sys.modules.setdefault(package, None)
runpy.run_path("docker/warm_up.py")["import_all"]("worker")
"""


@pytest.mark.slow
def test_a_worker_imports_only_what_the_small_image_has():
    lines = (ROOT / "docker/worker-requirements.txt").read_text().splitlines()
    names = [line for line in lines if line[0].isalpha()]
    assert set(names) <= pins("requirements.txt").keys()
    command = [sys.executable, "-c", WITH_ONLY, "croupier", "scipy", *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
