"""What happened on a job's way. None of it reaches the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class RunRecord:
    train_seconds: float = 0.0
    bytes_moved: int = 0  # of rows, to workers, since the last evaluation
    # The exchanges that took steps, and their bytes of weights and gradients, both ways.
    rounds: int = 0
    bytes_exchanged: int = 0
    # Those of `Model`, as the first worker had them.
    model_version: str = ""
    digests: dict[str, str] = field(default_factory=dict)
    # Where the job began: the mean loss of its first step, and the L2 term of its first weights.
    first_loss: float = 0.0
    first_penalty: float = 0.0
    environments: list[dict[str, str]] = field(default_factory=list)
    arithmetic_classes: list[str] = field(default_factory=list)
    # By worker: the step after which the state first rested on its word alone.
    first_answers: dict[str, int] = field(default_factory=dict)
    # The rounds whose audits were finished and given up, the steps in both, and the time lost.
    audits: int = 0
    audits_given_up: int = 0
    audited_steps: int = 0
    audit_seconds: float = 0.0
    doubt: str = ""  # why the run cannot be repeated, if an audit has found so

    def refusal(self, model_version: str, digests: Mapping[str, str]) -> str:
        """Why a copy of the model is not the job's, if it is not. The first to be offered is."""
        if not self.model_version:
            self.model_version, self.digests = model_version, dict(digests)
        offered = {"the model file": model_version, **digests}
        for what, ours in {"the model file": self.model_version, **self.digests}.items():
            if (theirs := offered.get(what, "none")) != ours:
                return f"its version of {what} is {theirs[:12]}, but the job runs on {ours[:12]}"
        return ""

    def computed_in(self, environment: dict[str, str], arithmetic: str) -> None:
        if arithmetic not in self.arithmetic_classes:
            self.arithmetic_classes.append(arithmetic)
        if environment not in self.environments:
            self.environments.append(environment)
