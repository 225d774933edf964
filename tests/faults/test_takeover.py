"""A master with --take-over-as replaces one that still runs."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from ps.storage.generations import Generations
from tests.faults.rig import family
from tests.faults.test_storage import fill
from tests.support import free_port, send, wait_until

pytestmark = pytest.mark.slow


def test_jobs_outlast_a_change_of_layout_and_a_master_that_wakes_up_replaced(rig):
    rig.start()
    finished = rig.submit("dense")
    rig.client.wait(finished)
    names = rig.under_way()
    rig.master.terminate()
    rig.master.wait()
    old = rig.start_master("--take-over-as", "old")
    for name in names:
        rig.await_step(name, rig.client.job(name).step + 1)
    rig.assert_running(names)
    top = {each.name for each in rig.state_dir.iterdir()}
    assert top == {"credentials", "tls", "lock", "jobs.sqlite", "generations"}

    # It keeps its lock and its port, as on a node that is cut off.
    send(old, signal.SIGSTOP)
    elsewhere = ["--state-dir", rig.state_dir, "--listen", f"127.0.0.1:{free_port()}"]
    new = rig.spawn("new", "ps", *elsewhere, "--take-over-as", "new")
    wait_until(lambda: "Listening" in rig.log("new"))
    rig.release()  # its workers would finish the jobs for it
    send(old, signal.SIGCONT)
    assert old.wait() == 1
    assert "another master has taken over" in rig.log()

    restarted = rig.start_master("--take-over-as", "old")
    wait_until(lambda: "has been replaced" in rig.log())
    restarted.terminate()
    assert restarted.wait() == 0
    assert new.poll() is None and not Generations(rig.state_dir).has_replaced("new")

    new.kill()
    rig.start_master("--take-over-as", "new")
    rig.assert_undisturbed([finished, *names])


def test_a_master_takes_over_a_full_disk(rig, tmp_path):
    rig.state_dir = tmp_path / "disk"
    rig.state_dir.mkdir()
    # The small disk is mounted for the masters alone. The shell starts a second when the first ends.
    mount = 'mount -t tmpfs -o size=12m,mode=700 disk "$0" && { "$@"; "$@"; }'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, rig.state_dir]
    if subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    options = ["--credentials-dir", rig.credentials, "--take-over-as", "a"]
    shell = rig.start_master(*options, prefix=on_small_disk)
    rig.start_worker()
    rig.client.wait(name := rig.submit("dense"))
    fill(Path(f"/proc/{shell.pid}/root{rig.state_dir}") / "filler")
    os.kill(family(shell.pid)[1], signal.SIGKILL)
    wait_until(lambda: rig.log().count("Listening") == 2 or shell.poll() is not None)
    assert shell.poll() is None, rig.log()
    rig.assert_undisturbed([name])
    rig.client.delete(name)
