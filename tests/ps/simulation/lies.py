"""Workers that compute wrongly, and workers of another arithmetic class."""

import numpy as np

from croupier.step.exchange import Kind


class Lies:
    """Spoils this share of a worker's results of one kind. Unless `alike`, no two lies are the same."""

    def __init__(self, share, kind=Kind.GRADIENT, alike=False, seed=0):
        self.share, self.kind, self.alike = share, kind, alike
        self.told = 0
        self._random = np.random.default_rng(seed)

    def spoil(self, kind, values):
        """Returns whether it did."""
        if kind is not self.kind or self._random.random() >= self.share:
            return False
        values += 0.5 if self.alike else self._random.random(len(values))
        self.told += 1
        return True


def bend(replica, link, run):
    """Below the worker's own code, so that leases and shared memory carry the same lies."""
    gradients, answer = replica.gradients, replica.answer

    def spoil(kind, values):
        if (lies := link.world.liars.get(link.name)) and lies.spoil(kind, values):
            run.lied_to_by.add(link.name)

    def bent_gradients(pull, batch, out=None):
        push = gradients(pull, batch, out)
        if link.ready.arithmetic != "usual":
            for each in push.sums:
                each.values *= 1 + 2**-20
        spoil(Kind.GRADIENT, push.sums[0].values)
        return push

    def bent_answer(pull):
        push = answer(pull)
        if pull.kind is Kind.INITIALISE:
            spoil(pull.kind, push.sums[0].weights)
        elif push.sums:
            for sums in push.sums[0].by_split.values():
                spoil(pull.kind, sums.sums)
        return push

    replica.gradients, replica.answer = bent_gradients, bent_answer
