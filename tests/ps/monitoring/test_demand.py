import pytest

from ps.machine.views import AssignmentView, JobView
from ps.monitoring.demand import Demand
from tests.ps.monitoring.conftest import ENDLESS
from tests.support import wait_until


def job(holders=0, spare=0, loading=0, leased=False, refused=False):
    """Of 8 shards."""
    kinds = [(1, "")] * holders + [(0, "spare")] * spare + [(0, "loading")] * loading
    views = [AssignmentView(0, "", 0, shards, False, why, 0, 0) for shards, why in kinds]
    return 8, JobView("", "", refused, float(leased), "", views)


def test_jobs_add_up():
    jobs = {1: job(), 2: job(holders=2), 3: job(1, spare=1, leased=True), 4: job(refused=True)}
    assert Demand().workers(jobs) == 8 + 8 + 1 + 1
    assert Demand().workers({}) == 0


def test_a_lease_counts_only_if_there_was_a_choice_and_then_it_is_remembered():
    demand = Demand()
    history = [
        (job(1, leased=True), 8),
        (job(1, loading=7, leased=True), 8),
        (job(1, spare=7, leased=True), 1),
        (job(1, leased=True), 1),
        (job(), 1),
        (job(holders=2), 8),
    ]
    assert [demand.workers({1: seen}) for seen, _ in history] == [wanted for _, wanted in history]


@pytest.mark.slow
def test_an_autoscaler_can_start_from_no_workers_and_end_there(site):
    def wants(workers):
        text = site.request("/metrics", site.bearer).text
        return f"\ncroupier_workers_wanted {workers}.0\n" in text

    site.start_master()
    assert wants(0)
    site.submit("job", shards=6, **ENDLESS | {"spread": "auto"})
    wait_until(lambda: wants(6))
    site.start_worker()
    site.start_worker()
    wait_until(lambda: wants(1))
    site.client.cancel("job")
    assert wants(0)
