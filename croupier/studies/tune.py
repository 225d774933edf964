"""`croupier tune`: searches options for the best validation score.

Trial k is drawn once trial k − 8 is known, and sees the outcomes of exactly the trials up to that one.
So eight can run side by side, and yet neither the workers' number nor their speed changes the search.
For the same reason no trial is pruned from outside: each is given cutoffs, and stops itself.
"""

import json
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import inf, isfinite, nan
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState
from threadpoolctl import threadpool_limits

from croupier import limits
from croupier.base.stores import Address, location
from croupier.client.out_folder import check_out_folder, trained_on
from croupier.client.request import parse_options
from croupier.client.result import Result
from croupier.client.submission import Submission, read_submission, submission_on
from croupier.data.reading import Source
from croupier.errors import DivergedError, InputError
from croupier.job.criterion import Criterion, parse_criterion
from croupier.job.plan import Plan
from croupier.launch.engines import Place
from croupier.launch.saving import save_or_keep
from croupier.studies.grid import MOST_RUNS
from croupier.studies.out import study_folder
from croupier.studies.progress import StudyObserver
from croupier.studies.search import (
    Space,
    as_options,
    changes_keywords,
    default_space,
    parse_space,
    values_of,
    with_values,
)
from croupier.studies.trials import Outcome, Trials, holds_study, open_trials
from croupier.studies.tune_report import Trial, Tuning, write_tuning
from croupier.training.attachments import make_plan
from croupier.training.selection import CUTOFF

_SIDE_BY_SIDE, _VALIDATION, _LEAST_EVALUATIONS = 8, 0.2, 10
# At these shares of its steps, a trial stops if it is behind the median of the trials before it.
_RUNGS, _LEAST_RIVALS = (0.3, 0.6), 4

Values = dict[str, Any]


def tune(
    data: Source,
    test: Source | None = None,
    *,
    out: str | os.PathLike[str] | Address,
    search: Sequence[str] = (),
    trials: int = 32,
    overwrite: bool = False,
    place: Place | None = None,
    observer: StudyObserver | None = None,
    **options: Any,
) -> Tuning:
    """`search` has dimensions such as "lr=0.001:1". `options` are those of `croupier.train`."""
    if not (isinstance(trials, int) and trials >= 1):
        raise InputError(f"--trials must be a whole number from 1 up, not {trials!r}")
    limits.check("trials", trials, MOST_RUNS)
    folder, place, observer = location(out), place or Place(), observer or StudyObserver()
    options = options | {"keep_best": True}
    if options.get("validation") is None:
        options["validation"] = _VALIDATION
    request = parse_options(options).for_data(data, test)
    if place.address:
        request.check_for_cluster()
    space = parse_space(search, options)
    inputs = data, test, options["validation"]
    with ExitStack() as stack:
        here = stack.enter_context(study_folder(folder))
        check_out_folder(folder, overwrite or holds_study(here), request.spec.record_order, inputs)
        runner = stack.enter_context(open_trials(here, place, observer, timed=False))
        first = read_submission(request, data, test, runner.scratch, observer.note)
        if not overwrite and trained_on(folder) not in (None, first.train.id):
            raise InputError(
                f"{folder} holds a model of other rows. Choose another --out, or pass --overwrite"
            )
        with np.errstate(all="ignore"), threadpool_limits(1):
            plan = make_plan(first.spec, first.data, first.attachments.__getitem__)
        space = space or default_space(plan, options)
        options |= _held_equal(plan, space) | {"select_by": _common_score(plan, space, options)}

        def job_for(values: Values) -> Submission:
            own = parse_options(with_values(options, values)).for_data(data, test)
            if place.address:
                own.check_for_cluster()
            if own.own_data and changes_keywords(space):  # which the data set may take
                return read_submission(
                    own, data, test, Path(mkdtemp(dir=runner.scratch)), lambda _: None
                )
            return submission_on(own, first.data, runner.scratch)

        criterion = parse_criterion(options["select_by"])
        found = _Search(runner, space, criterion, job_for, plan.spec.seed).run(trials)
        best = min(found, key=lambda each: criterion.cost(each.score))
        if not isfinite(best.score):
            raise DivergedError(f"no trial has a {criterion}. {best.outcome.divergence}".strip())
        observer.note(f"Training trial {best.number} again, to save and score its model.")
        result: Result = runner.result(job_for(best.values)).made_from(first.sources)
        if result.weights_sha256 != best.outcome.weights_sha256:
            observer.note(
                "Its weights differ from the trial's, which ran on another kind of machine."
            )
        save_or_keep(result, folder, overwrite=True)
        write_tuning(tuning := Tuning(criterion, space, found, best, result), here)
    return tuning


def _common_score(plan: Plan, space: Space, options: Values) -> str:
    """A regression's loss depends on its model and on how its labels are scaled. RMSE does not."""
    is_built_in_regression = (
        plan.spec.task == "regression" and plan.signature.name.family != "torch"
    )
    if not (is_built_in_regression and space.keys() & {"model", "intercept"}):
        return plan.spec.select_by
    if options.get("select_by") and parse_criterion(plan.spec.select_by).name == "loss":
        raise InputError("--select-by loss: these models' losses are in different units. Use rmse")
    return options.get("select_by") or "rmse"


def _held_equal(plan: Plan, space: Space) -> Values:
    held: Values = {}
    if not space.keys() & {"optimizer", "momentum", "betas", "schedule", "model"}:
        # The default optimiser depends on whether --lr is given, and a trial gives it.
        held = {"optimizer": plan.spec.optimizer, "betas": None}
        if "weight_decay" not in space:  # and so does the default λ
            held |= {"l2": plan.l2, "weight_decay": None}
    if not plan.spec.eval_every and plan.epochs < _LEAST_EVALUATIONS:  # to prune by
        held["eval_every"] = max(plan.steps // _LEAST_EVALUATIONS, 1)
    return held


@dataclass
class _Running:
    values: Values
    job: Submission
    drawn: optuna.Trial | None  # None for the first, which has the options as they were given


class _Search:
    def __init__(
        self,
        runner: Trials,
        space: Space,
        criterion: Criterion,
        job_for: Callable[[Values], Submission],
        seed: int,
    ) -> None:
        self._runner, self._space = runner, space
        self._criterion, self._job_for = criterion, job_for
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=_SIDE_BY_SIDE, constant_liar=True
        )
        self._study = optuna.create_study(sampler=sampler)
        self._done: list[Trial] = []

    def run(self, count: int) -> list[Trial]:
        running: deque[_Running] = deque()
        for number in range(count):
            if len(running) == _SIDE_BY_SIDE:
                self._finish(running.popleft(), count)
            running.append(self._start(number))
        for each in running:
            self._finish(each, count)
        return self._done

    def _start(self, number: int) -> _Running:
        drawn = self._study.ask(self._space) if number else None
        job = self._job_for(values := values_of(drawn.params) if drawn else {})
        job = replace(job, spec=replace(job.spec, cutoffs=self._cutoffs()), test=None)
        if not self._runner.cached(job):
            self._runner.start(job)
        return _Running(values, job, drawn)

    def _cutoffs(self) -> str:
        cutoffs = []
        for share in _RUNGS:
            scores = [self._best_score(each.outcome, share) for each in self._done]
            if len(rivals := list(filter(isfinite, scores))) >= _LEAST_RIVALS:
                cutoffs.append([share, median(rivals)])
        return json.dumps(cutoffs) if cutoffs else ""

    def _best_score(self, outcome: Outcome, share: float = inf) -> float:
        """By its first evaluation past that share of its steps. NaN if it was pruned before."""
        past = [each["epoch"] >= share * outcome.epochs for each in outcome.metrics]
        if outcome.stopped_by == CUTOFF and share < inf and not any(past):
            return nan
        seen = outcome.metrics[: past.index(True) + 1] if any(past) else outcome.metrics
        return min(map(self._criterion.score, seen), key=self._criterion.cost, default=nan)

    def _finish(self, trial: _Running, count: int) -> None:
        runner, number = self._runner, len(self._done)
        if (outcome := runner.cached(trial.job)) is None:
            label = " ".join(as_options(trial.values)) or "the options as given"
            runner.observer.starting(number, count, label)
            outcome = runner.run(trial.job)
        score = self._best_score(outcome)
        self._done.append(Trial(number + 1, trial.values, outcome, score))
        if trial.drawn is None:
            return
        if not isfinite(score):
            self._study.tell(trial.drawn, state=TrialState.PRUNED)  # which ranks it last
        else:
            self._study.tell(trial.drawn, self._criterion.cost(score))
