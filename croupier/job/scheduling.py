"""The options that decide who computes a job. They are no part of its spec, which decides the model."""

from dataclasses import dataclass

from croupier.errors import InputError


@dataclass(frozen=True)
class Scheduling:
    spread: str = "auto"
    audit: float = 0.01  # the share of the tasks that a second worker repeats
    one_arithmetic: bool = False

    def __post_init__(self) -> None:
        if self.spread not in ("auto", "always"):
            raise InputError(f"--spread: {self.spread!r} is not one of auto, always")
        if not 0 <= self.audit <= 1:
            raise InputError(f"--audit must be a share from 0 to 1, not {self.audit!r}")
