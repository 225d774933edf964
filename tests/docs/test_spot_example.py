"""The script that draws the README's picture."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "fashion_mnist" / "spot.py"


@pytest.mark.slow
@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)
def test_it_draws_a_run_that_ends_with_the_bits_of_one_process(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, SCRIPT, "--rows", "2000"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "bit for bit" in ran.stdout
    assert "worker 4" in (tmp_path / "spot.svg").read_text()
