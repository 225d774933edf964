"""The real worker, with a brake and a mine put in from outside.

While the file $BRAKE exists, steps get ever slower and none gets past HELD_AT, so a job cannot end
before the test has struck it. A job with the seed MINED crashes whoever computes one batch of it, and
one with the seed PONDEROUS has a step that outlasts the master's wait for a ping. With $LIAR set,
one gradient in ten is slightly off.
"""

import ctypes
import os
import resource
import signal
import time
from pathlib import Path
from random import Random

from croupier.base.process import tune_process

HELD_AT = 300
MINED, MINED_STEP, MINED_SHARD = 666, 7, 5
PONDEROUS, PONDEROUS_S = 777, 15


def main():
    tune_process()
    from croupier.step.replica import Replica
    from croupier.step.tree import tree_of
    from worker import __main__ as worker
    from worker.loaded_job import LoadedJob

    answer, brake = LoadedJob.answer, Path(os.environ["BRAKE"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def rigged(loaded, task, payload):
        if task.kind == task.LEASE and brake.exists():
            task.lease_steps = 2
        if task.kind in (task.GRADIENT, task.LEASE):
            spec = loaded.plan.spec
            spans = [tree_of(spec.shards).spans[node] for node in task.nodes]
            mined = (spec.seed, task.step) == (MINED, MINED_STEP)
            if mined and any(MINED_SHARD in span for span in spans):
                os.kill(os.getpid(), signal.SIGSEGV)
            if (spec.seed, task.step) == (PONDEROUS, 7):
                ctypes.PyDLL(None).sleep(PONDEROUS_S)  # without letting go of the interpreter
            while brake.exists():
                time.sleep(max(0.02, 0.003 * task.step))
                if task.step < HELD_AT:
                    break
        return answer(loaded, task, payload)

    gradients, dice = Replica.gradients, Random(0)

    def spoiled(*arguments):
        push = gradients(*arguments)
        if dice.random() < 0.1:
            push.sums[0].values *= 1.001
        return push

    LoadedJob.answer = rigged
    if "LIAR" in os.environ:
        Replica.gradients = spoiled
    worker.main()


if __name__ == "__main__":
    main()
