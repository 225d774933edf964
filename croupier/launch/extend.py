"""`croupier.extend`: more epochs for a finished job, with the data and the options that it had."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from croupier.base.stores import Address, Location, location, recorded_source
from croupier.client.out_folder import JOB
from croupier.client.result import Result
from croupier.data.reading import Source
from croupier.errors import AccessError, InputError
from croupier.launch.train import PathLike, train
from croupier.models.names import parse_model

# `--init` keeps the job's other options by itself.
_ALSO_KEPT = ("eval_every", "patience", "keep_best", "select_by")


def extend(
    folder: PathLike | Address,
    epochs: int,
    data: Source | None = None,
    *,
    model_files: Sequence[PathLike] = (),
    **options: Any,
) -> Result:
    """Trains the job in `folder` for `epochs` more. The options of `train` replace those that it had."""
    spec, sources = _read_job(job := location(folder))
    given = {name: each for name, each in (options | {"data": data}).items() if each is not None}
    if given.keys() & {"test", "holdout"}:
        sources = {name: each for name, each in sources.items() if name not in ("test", "holdout")}
    files = [Path(each).absolute() for each in model_files]
    kept: dict[str, Any] = {
        name: _usable(name, each, job, files) for name, each in sources.items() if name not in given
    }
    kept |= {name: spec[name] for name in _ALSO_KEPT if name in spec}
    if spec["order"] == "uploaded" and "order" not in given:
        raise InputError(
            "the job had an order function of your own, which is not stored: give --order"
        )
    model = parse_model(spec["model"])
    if model.family == "torch" and "model" not in given and (files or not given.get("address")):
        kept["model"] = f"{_named_file(model.module, files)}:{model.function}"
    return train(**kept | given, init=folder, epochs=epochs)


def _read_job(folder: Location) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        job = json.loads((folder / JOB).read_bytes())
        spec = job["spec"]
    except AccessError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not the --out folder of a finished job") from None
    if "sources" not in job:
        raise InputError(
            f"{folder} does not say where its data is, as it was fetched from a master or saved by "
            f"version 0.1.0. Run: croupier train DATA --init {folder} --epochs N, with any --holdout"
        )
    return spec, job["sources"]


def _usable(name: str, source: str, job: Location, files: list[Path]) -> str | Address:
    if not source:
        raise InputError(f"the job's {name} was an object in Python, so give `{name}` again")
    file, _, function = source.rpartition(":")
    if file.endswith(".py"):
        return f"{_named_file(Path(file).stem, files)}:{function}"
    return recorded_source(source, job)


def _named_file(module: str, files: list[Path]) -> Path:
    """A saved folder never makes code run that the user has not named."""
    for file in files:
        if file.stem == module:
            return file
    raise InputError(f"the job runs your code. Name its file: --model-file {module}.py")
