"""What the benchmarks share: data that is read once, runs taken in turn, and the printed table."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from croupier.client.observer import Observer
from croupier.client.request import parse_options
from croupier.client.submission import read_submission, submission_on
from croupier.launch.engines import OnCluster, Place, open_engine
from tests.support import Cluster

RCV1, CIFAR = "rcv1-subset.train.bz2", "cifar10-subset-train.npz"


@dataclass
class Harness:
    data: Path
    scratch: Path
    repeats: int
    _read: dict = field(default_factory=dict)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def read(self, source, test=None, spread="always", **options):
        """Every round is spread, unless a benchmark asks for leases."""
        request = parse_options(options | {"spread": spread})
        return read_submission(request, source, test, self.folder(), lambda _: None)

    def job(self, file, test=None, spread="always", **options):
        if (file, test) not in self._read:
            read = self.read(self.data / file, test and self.data / test)
            self._read[file, test] = read.data
        request = parse_options(options | {"spread": spread})
        return submission_on(request, self._read[file, test], self.scratch)

    def run(self, job, workers=2, **place):
        """As `croupier train --out` runs it, with checkpoints."""
        with open_engine(Place(workers, **place), self.folder(), job.setup) as engine:
            return engine.run(job, None, Observer())

    def run_on_tcp(self, job, *master_options):
        with Cluster(self.folder()) as cluster:
            cluster.start(2, ["--no-shared-memory", *master_options])
            return OnCluster(cluster.client).run(job, None, Observer())

    def in_turn(self, contenders):
        """Runs each once, then each again, so that a drift of the machine meets all alike."""
        figures = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                figures[name].append(contender())
        return figures


def steps_per_s(result):
    return result.job["steps"] / result.job["train_seconds"]


def rows_per_s(result):
    return result.job["rows"] * result.job["spec"]["epochs"] / result.job["train_seconds"]


def spread(figures):
    form = ",.0f" if median(figures) >= 100 else ".3g"
    return f"{median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


HEADER = "| Work | Unit | Croupier | Beside | Its figure | Ratio | Target |\n" + "|---" * 7 + "|"


def report(work, unit, ours, peer, theirs, target="", lower_is_faster=False):
    ratio = median(theirs) / median(ours) if lower_is_faster else median(ours) / median(theirs)
    print(
        f"| {work} | {unit} | {spread(ours)} | {peer} | {spread(theirs)} | {ratio:.2f}× | {target} |",
        flush=True,
    )
