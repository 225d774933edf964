"""The body of `test_a_cut_link`, which runs it in a network namespace."""

import sys
from pathlib import Path

from tests.faults import network
from tests.faults.rig import Rig
from tests.support import wait_until

with network.far_side() as far, Rig(Path(sys.argv[1]), host=network.MASTER_HOST) as rig:
    rig.start_master()
    rig.start_worker(name="near")
    rig.start_worker("--no-shared-memory", name="far", prefix=far)
    rig.await_workers(2)
    names = rig.under_way()
    rig.await_holding("far", names)
    network.cut()
    rig.assert_running(names)
    rig.assert_undisturbed(names)
    wait_until(lambda: rig.connected() == {"near"})
    network.mend()
    wait_until(lambda: rig.connected() == {"near", "far"})
