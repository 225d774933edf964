"""How a message names the place where a job stands."""


def describe_position(step: int, steps_per_epoch: int, evaluating: bool) -> str:
    """`step` steps have been taken. That is also the next one's number, and what a job's status shows."""
    epoch = max(step - evaluating, 0) // steps_per_epoch  # an evaluation ends its epoch
    return f"step {step} (in epoch {epoch + 1})"
