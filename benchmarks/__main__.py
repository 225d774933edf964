"""Runs benchmarks, which need a quiet machine: python -m benchmarks --data DIR [NAME ...]"""

import argparse
import os
from itertools import chain
from pathlib import Path

from croupier.base.process import tune_process

tune_process()

from benchmarks import (  # noqa: E402
    audits,
    commands,
    embeddings,
    fixed_order,
    local_defaults,
    rounds,
    scale,
    speed,
    tables,
)
from benchmarks.harness import HEADER, Harness  # noqa: E402
from croupier.base.environment import describe_environment  # noqa: E402
from croupier.base.scratch import scratch_folder  # noqa: E402

groups = {
    "commands": commands.ALL,
    "speed": speed.ALL,
    "rounds": rounds.ALL,
    "scale": scale.ALL,
    "embeddings": embeddings.ALL,
}
groups |= {
    each.__name__: [each]
    for each in chain(
        *groups.values(),
        [local_defaults.local_defaults, rounds.transformer, rounds.tuning, tables.tables],
        [audits.audits, fixed_order.fixed_order],
    )
}
parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", default=["speed"], metavar="NAME", help=", ".join(groups))
parser.add_argument(
    "--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes"
)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(groups):
    parser.error(f"{unknown.pop()} is not one of {', '.join(groups)}")
chosen = [each for name in arguments.names for each in groups[name]]
print(f"{os.cpu_count()} cores;", describe_environment("cpu"))
in_rows = [
    *commands.ALL,
    *speed.ALL,
    *rounds.ALL,
    *embeddings.ALL[:2],
    audits.audits,
    rounds.tuning,
]
if set(chosen) & set(in_rows):
    print(HEADER)
for benchmark in chosen:
    with scratch_folder() as scratch:
        benchmark(Harness(arguments.data, scratch, arguments.repeats))
