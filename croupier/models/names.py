"""The names that `--model` takes."""

import re
from dataclasses import dataclass

from croupier.errors import InputError
from croupier.models.losses import LOSSES

LINEAR = tuple(LOSSES)
# The module of functions and data sets that were given as objects.
OBJECTS = "__main__"
NAMES = f"auto, {', '.join(LINEAR)}, fm:K, mlp:WIDTH,WIDTH,…, FILE.py:NAME"


@dataclass(frozen=True)
class ModelName:
    family: str  # one of LINEAR, "fm", "mlp" or "torch"
    widths: tuple[int, ...] = ()
    # For "torch:MODULE.FUNCTION". These are looked up among the files that an operator installed
    # on a worker, and are never imported by name.
    module: str = ""
    function: str = ""
    rank: int = 0  # of "fm": the length of each feature's vector


def parse_model(text: str) -> ModelName:
    if text in LINEAR:
        return ModelName(text)
    if re.fullmatch(r"fm:[1-9][0-9]{0,3}", text):
        return ModelName("fm", rank=int(text[3:]))
    if re.fullmatch(r"mlp:[1-9][0-9]{0,8}(,[1-9][0-9]{0,8}){0,99}", text):
        return ModelName("mlp", tuple(map(int, text[4:].split(","))))
    if named := re.fullmatch(r"torch:([\w-]{1,100})\.(\w{1,100})", text):
        return ModelName("torch", module=named[1], function=named[2])
    if text.startswith("torch:"):
        raise InputError(
            f"--model: cannot use {text[6:]!r}. A model file's name may hold letters, digits, _ and "
            "-, and is followed by a function's: FILE.py:NAME, or torch:FILE.NAME on a cluster"
        )
    raise InputError(f"--model: {text!r} is not one of {NAMES}")
