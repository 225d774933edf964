"""Runs docs/tutorial.md as a reader would: its files are saved, and its commands go to one shell."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import free_port, send

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
NEXT_BLOCK = "--- next block ---"


def follow(page, folder):
    """Returns what each block of commands printed, with the text that the page shows for it."""
    script, shown = "set -e\n", []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "python":
            (folder / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
        elif language == "sh":
            script += f"echo {NEXT_BLOCK}\n{block}"
            shown.append("")
        else:
            shown[-1] = block
    environment = {name: each for name, each in os.environ.items() if "CROUPIER" not in name}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    with (folder / "shell.log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-c", script + "wait"],  # which hangs if the page leaves a process running
            cwd=folder,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    with suppress(subprocess.TimeoutExpired):
        shell.wait(180)
    send(shell, signal.SIGKILL)
    logs = "\n".join(f"{each.name}:\n{each.read_text()}" for each in folder.glob("*.log"))
    assert shell.wait() == 0, logs
    return list(zip((folder / "shell.log").read_text().split(NEXT_BLOCK)[1:], shown, strict=True))


@pytest.mark.slow
def test_the_tutorial_shows_what_its_commands_print(tmp_path):
    page = PAGE.read_text()
    for port in ("50051", "8000"):
        page = page.replace(port, str(free_port()))
    blocks = follow(page, tmp_path)

    assert any(shown for _, shown in blocks)
    for printed, shown in blocks:
        # An ellipsis stands for what the page leaves out.
        parts = (re.escape(" ".join(part.split())) for part in shown.split("…"))
        assert re.search(".*".join(parts), " ".join(printed.split())), (shown, printed)

    everything = "".join(printed for printed, _ in blocks)
    alone, cluster = re.findall(r'job\.json:.*"([0-9a-f]{64})"', everything)
    assert alone == cluster
    log = (tmp_path / "master.log").read_text()
    assert log.index("Job orders created") < log.index("a left") < log.index("Job orders succeeded")
