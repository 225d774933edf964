"""Whether a job ran on a mix: on machines that compute different bits. See docs/arithmetic.md."""

import json
from hashlib import sha256

from croupier.base.environment import CLASS_DIGITS
from croupier.job.plan import Plan
from croupier.training.record import RunRecord
from croupier.training.roster import Roster


def planning_reaches_weights(plan: Plan) -> bool:
    """Whether a network's pilot runs, which use BLAS, have set any of the plan."""
    is_refined = bool(plan.spec.init) and "lr" not in (plan.chosen or ())
    return plan.signature.name.family == "mlp" and (plan.beats_guessing is not None or is_refined)


def describe_machine(
    plan: Plan, environment: dict[str, str], probed: str
) -> tuple[dict[str, str], str]:
    """The environment as a job records it, and its class. Without a probe's answer, names must do."""
    described = dict(environment)
    if device := described.get("device"):  # which GPU of a machine it is makes no difference
        described["device"] = device.partition(":")[0]
    names = json.dumps(described, sort_keys=True).encode()
    arithmetic = probed or sha256(names).hexdigest()[:CLASS_DIGITS]
    if plan.signature.is_network:  # its bits can differ where no name does
        described["arithmetic"] = arithmetic
    return described, arithmetic


def describe_mix(record: RunRecord, roster: Roster) -> str:
    """Empty unless the job is a mix."""
    if len(classes := record.arithmetic_classes) > 1:
        return f"it has been computed in the arithmetic classes {', '.join(classes)}"
    blas = {each.get("blas_class") for each in record.environments}
    if None in blas and len(record.environments) > 1:
        return "a release that had no arithmetic classes began it, in another environment"
    if roster.planned_with and blas - {roster.planned_with}:
        return "the pilot runs that chose its defaults had another arithmetic than its steps"
    return ""
