"""How many local workers a job gets, if the user names neither a number nor a master."""

from itertools import pairwise

from croupier.client.request import Request
from croupier.data.dataset import Dataset
from croupier.job.defaults.lengths import step_rows_for
from croupier.job.scheduling import Scheduling
from croupier.launch.external_shuffle import outgrows_memory
from croupier.models.names import parse_model

DEFAULT_WORKERS = 2
# About a millisecond. A shorter step would be leased to one worker, who runs it as this process would.
_PRODUCTS_WORTH_SPREADING = 10_000_000


def workers_by_options(request: Request) -> int | None:
    """None if it depends on the data."""
    if request.setup.objects:  # which no other process could load
        return 0
    wishes = request.scheduling
    needs_workers = wishes.spread == "always" or wishes.audit > Scheduling.audit
    # A user's code gets processes of its own, where it may crash.
    return (
        DEFAULT_WORKERS
        if needs_workers or request.spec.local_steps or request.setup.model_files
        else None
    )


def workers_by_data(request: Request, train: Dataset) -> int:
    """0 unless a step is long enough to gain from being spread."""
    if outgrows_memory(train):  # workers would read it at random
        return 0
    spec = request.spec
    model = request.earlier.spec.model if request.earlier else spec.model
    name = parse_model("linear" if model == "auto" else model)
    outputs = max(len(train.description.label_names), 1) * (1 + name.rank)
    widths = train.nonzeros / len(train), *name.widths, outputs
    rows = spec.batch_size * spec.shards if spec.batch_size else step_rows_for(len(train))
    products = min(rows, len(train)) * sum(left * right for left, right in pairwise(widths))
    return DEFAULT_WORKERS if products >= _PRODUCTS_WORTH_SPREADING else 0
