"""Chooses the rounds to audit.

All tasks of a chosen round are repeated side by side, which costs the time of one round. A lease is cut
short for its audit, so that a leased job is checked little and often. The choice is random, or a fault
that comes at every tenth step could stay between the audits for ever.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from random import Random

from croupier.job.scheduling import Scheduling
from croupier.step.exchange import Kind

# At the default share or below, audits are put off or given up to stay within this share of the time.
_TIME_BUDGET = 0.015
_LEAST_WAIT_S = 0.03
_MOST_OWED = 4  # audits that were put off, to be made up for
# What the first audit of a lease is expected to cost. Of any other round, it is that round's own time.
_FIRST_LEASE_AUDIT_S = 0.005


@dataclass(slots=True)
class _Account:
    """Of one kind of round."""

    # In rounds. A lease counts as the rounds that it stands for.
    owed: float = 0.0
    due_at: float = 1.0
    budget_s: float = 0.0
    cost_s: float = 0.0  # of its last audit
    is_measured: bool = False


class Sampling:
    def __init__(
        self, share: float, evaluations_decide: bool, runs_user_code: bool, seed: int
    ) -> None:
        self.share = share
        self.runs_user_code = runs_user_code
        self._skipped = () if evaluations_decide else (Kind.EVALUATE, Kind.SUMMARISE)
        self._accounts: dict[Kind, _Account] = defaultdict(_Account)
        self._random = Random(seed)

    @property
    def is_budgeted(self) -> bool:
        return self.share <= Scheduling.audit

    def passed(self, kind: Kind, rounds: float, took_s: float) -> None:
        """A round has ended without an audit."""
        if 0 < self.share < 1:
            account, earned = self._accounts[kind], rounds * self.share / (1 - self.share)
            account.owed = min(account.owed + earned, _MOST_OWED * max(earned, 1))
            account.budget_s += _TIME_BUDGET * took_s
            if not account.is_measured:  # by the fastest round, since the first ones warm up
                guess_s = _FIRST_LEASE_AUDIT_S if kind is Kind.LEASE else took_s / 2
                account.cost_s = min(account.cost_s or inf, guess_s)

    def choose(self, kind: Kind, rounds: int) -> int:
        """How many of the rounds that are about to open to audit. Only a lease has several."""
        if not self.share or kind in self._skipped:
            return 0
        if self.share == 1:
            return rounds
        account = self._accounts[kind]
        if account.owed < account.due_at:
            return 0
        if self.is_budgeted and account.budget_s < 2 * account.cost_s:
            return 0
        rounds = min(rounds, max(int(account.owed), 1))
        account.owed -= rounds
        account.due_at = self._random.uniform(0.5, 1.5)
        return rounds

    def longest_wait_s(self, kind: Kind) -> float:
        """For second answers. Once two answers differ, the job waits for the verdict regardless."""
        if not self.is_budgeted:
            return inf
        account = self._accounts[kind]
        return max(_LEAST_WAIT_S, min(account.budget_s, 1 + 4 * account.cost_s))

    def audit_took(self, kind: Kind, cost_s: float) -> None:
        account = self._accounts[kind]
        account.budget_s -= cost_s
        account.cost_s, account.is_measured = cost_s, True
