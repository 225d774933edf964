"""How a job tells its caller what is going on."""

from dataclasses import dataclass

from croupier.models.metrics import Metrics


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    steps_per_epoch: int
    rows: int
    loss: float
    train_seconds: float
    # Why the job is not moving, if it is not.
    waiting: str = ""


class Observer:
    """Ignores everything: subclass it. `croupier.client.display` has one that prints."""

    def note(self, text: str) -> None:
        """Something that the user should know, as a sentence."""

    def warn(self, text: str) -> None:
        """As `note`, for a problem that does not stop the job."""
        self.note(text)

    def progress(self, progress: Progress) -> None:
        """Called several times a second."""

    def evaluated(self, metrics: Metrics) -> None:
        """Called for each evaluation, in order, and again for those that an audit has undone."""
