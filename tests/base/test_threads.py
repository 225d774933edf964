import numpy as np
import pytest

from croupier.base.threads import parallel_map


def numbers_then_a_fault(count):
    yield from range(count)
    raise OSError


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_come_in_order_and_before_the_sources_fault(count):
    found = []
    with pytest.raises(OSError):
        found.extend(parallel_map(lambda x: -x, numbers_then_a_fault(count)))
    assert found == [-x for x in range(count)]


def test_the_first_fault_is_the_one_raised():
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda x: 1 / (x - 8), numbers_then_a_fault(9)))


def test_threads_have_the_callers_error_state():
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        list(parallel_map(np.log, [1.0, 0.0]))
