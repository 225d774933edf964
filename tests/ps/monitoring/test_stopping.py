import pytest

from tests.support import wait_until


@pytest.mark.slow
def test_a_master_that_stops_records_no_disconnections(cluster):
    cluster.start(workers=1)
    timeline = cluster.state_dir / "timeline.jsonl"
    wait_until(lambda: "joined" in timeline.read_text())
    cluster.master.terminate()
    assert cluster.master.wait() == 0
    assert "left" not in timeline.read_text()
    assert "left: the master is stopping" in cluster.log()
