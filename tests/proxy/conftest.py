import pytest

from tests.proxy.nginx import NGINX, Nginx


@pytest.fixture
def make_nginx(tmp_path):
    """Nothing listens until the test calls `start`."""
    if not NGINX:
        pytest.skip("needs nginx, which .ci/tools installs")
    made = []

    def make(cluster):
        made.append(Nginx(tmp_path / "nginx", cluster))
        return made[0]

    yield make
    for each in made:
        each.stop()
