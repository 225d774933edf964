import pytest

from tests.simulation.world import World


@pytest.fixture
def world():
    with World() as world:
        yield world
