import tomllib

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
    assert f"newTag: {version}" in (ROOT / "k8s/kustomization.yaml").read_text()
