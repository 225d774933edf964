"""Gives each entry of a module's `state_dict` its role, or refuses one that cannot travel exactly."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from operator import is_
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from croupier.base.arrays import Array
from croupier.errors import InputError
from croupier.models.blocks import UNUSED_STEPS, Block, Blocks, Role

_SAVABLE = (
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "bool",
)
_IF_CONSTANT = "If it is a constant, register it as a buffer with persistent=False"


@dataclass(frozen=True, slots=True)
class Buffer:
    """A buffer and its place, since a forward pass may assign another tensor to that place."""

    name: str
    owner: nn.Module
    attribute: str
    tensor: torch.Tensor

    def now(self) -> torch.Tensor:
        tensor = self.owner._buffers[self.attribute]
        assert tensor is not None
        return tensor


def buffers_of(module: nn.Module) -> list[Buffer]:
    return [
        Buffer(f"{prefix}.{attribute}".removeprefix("."), owner, attribute, tensor)
        for prefix, owner in module.named_modules()
        for attribute, tensor in owner._buffers.items()
        if tensor is not None
    ]


def is_training_norm(module: nn.Module) -> bool:
    """A module's own `train` may keep some of its batch norms out of training mode."""
    return isinstance(module, _BatchNorm) and module.training


def survey(module: nn.Module, run: Callable[[], object], constants_travel: bool) -> Blocks:
    """`run` has the module compute a few rows. It is called only where there is no other way to tell."""
    if any(map(is_lazy, [*module.parameters(), *module.buffers()])):
        module.eval()
        run()
    module.train()
    with restoring_buffers(module) as buffers:
        changing = _changing_buffers(buffers, run)
    registered = {id(each) for each in [*module.parameters(), *module.buffers()]}
    names: dict[int, list[str]] = {}
    state = module.state_dict(keep_vars=True)
    for name, value in state.items():
        if id(value) not in registered:
            raise InputError(f"{name} is in the state_dict, but is neither parameter nor buffer")
        names.setdefault(id(value), []).append(name)
    for name, parameter in module.named_parameters():
        if id(parameter) not in names:
            raise InputError(f"the parameter {name} is missing from the module's state_dict")
    tensors, starts = [], dict[int, str]()
    constant = Role.CONSTANT if constants_travel else Role.FROZEN
    for name, *aliases in names.values():
        value = state[name]
        is_trained = isinstance(value, nn.Parameter) and value.requires_grad
        role = changing.get(id(value), Role.DENSE if is_trained else constant)
        dtype = _checked_dtype(name, value, role)
        if value.numel() and (other := starts.setdefault(value.data_ptr(), name)) != name:
            raise InputError(
                f"{other} and {name} are two tensors in the same memory. To tie them, assign the "
                "Parameter itself, as in `b.weight = a.weight`"
            )
        decays = role is Role.DENSE and value.ndim > 1 and "bias" not in name.rpartition(".")[2]
        digest = tensor_sha256(value) if role is Role.FROZEN else ""
        tensors.append(
            Block(name, tuple(value.shape), dtype, role, decays, False, tuple(aliases), digest)
        )
    if not constants_travel:
        trained = sum(each.role is Role.DENSE for each in tensors)
        tensors.append(Block(UNUSED_STEPS, (trained,), "float32", Role.STATISTIC))
    blocks = Blocks(tensors)
    if not blocks.trained:
        raise InputError("the module has no parameter to train")
    return blocks


def _changing_buffers(
    before: list[tuple[Buffer, torch.Tensor]], run: Callable[[], object]
) -> dict[int, Role]:
    """By the tensors' ids. A constant must not be averaged, since rounding would move it."""
    buffers = [each for each, _ in before]
    roles = {
        id(each.tensor): Role.STATISTIC if each.tensor.is_floating_point() else Role.COUNTER
        for each in buffers
        if is_training_norm(each.owner)
    }
    unknown = {id(each.tensor) for each in buffers if not isinstance(each.owner, _BatchNorm)}
    if not unknown:
        return roles
    versions = [each.tensor._version for each in buffers]
    for _ in range(2):  # twice, to tell a counter from a flag
        run()
    for (each, first), version in zip(before, versions, strict=True):
        now = each.now()
        touched = now is not each.tensor or now._version != version or not same_values(now, first)
        if touched and id(each.tensor) in unknown:
            if first.is_floating_point() and now.shape == first.shape:
                roles[id(each.tensor)] = Role.STATISTIC
            elif torch.equal(now, first + 2):
                roles[id(each.tensor)] = Role.COUNTER
            else:
                raise InputError(
                    f"training changes the buffer {each.name} in a way that shards cannot combine. "
                    "They average float32 buffers, and advance whole numbers that count by 1"
                )
    return roles


@contextmanager
def restoring_buffers(module: nn.Module) -> Iterator[list[tuple[Buffer, torch.Tensor]]]:
    """Gives the persistent buffers with copies of their values, which they get back at the end."""
    every = buffers_of(module)
    buffers = [x for x in every if x.attribute not in x.owner._non_persistent_buffers_set]
    before = [(each, each.tensor.detach().clone()) for each in buffers]
    try:
        yield before
    finally:
        for each, first in before:
            each.tensor.data = first
            each.owner._buffers[each.attribute] = each.tensor


def loose_tensors(module: nn.Module, bound: set[int]) -> dict[int, list[torch.Tensor]]:
    """The module's tensors outside its `state_dict`, by the address of their storage."""
    found: dict[int, list[torch.Tensor]] = {}
    attributes = [value for each in module.modules() for value in vars(each).values()]
    for value in (*module.buffers(), *attributes):
        if is_dense(value) and id(value) not in bound:
            found.setdefault(value.untyped_storage().data_ptr(), []).append(value)
    return found


def is_dense(value: Any) -> TypeGuard[torch.Tensor]:
    """Whether it is a plain tensor, with values that can be read and copied."""
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested)
        and torch._C._has_storage(value)
    )


def tensor_bytes(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1).contiguous()
    # A tensor of one value counts as contiguous with any stride, which `view` refuses.
    return np.asarray(flat.as_strided(flat.shape, (1,)).view(torch.uint8))


def tensor_sha256(tensor: torch.Tensor) -> str:
    return sha256(tensor_bytes(tensor).data).hexdigest()


def identical(left: Collection[object], right: Collection[object]) -> bool:
    return len(left) == len(right) and all(map(is_, left, right))


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    left, right = left.to_dense(), right.to_dense()
    return torch.equal(left, right) or bool(((left == right) | left.isnan() & right.isnan()).all())


def _checked_dtype(name: str, value: torch.Tensor, role: Role) -> str:
    dtype = str(value.dtype).removeprefix("torch.")
    if value.layout != torch.strided or dtype not in _SAVABLE:
        kind = dtype if value.layout == torch.strided else "sparse"
        raise InputError(f"{name} is {kind}, which a model file cannot hold. {_IF_CONSTANT}")
    if dtype == "float32" or role is Role.FROZEN:
        return dtype
    if role <= Role.STATISTIC:
        hint = ". For speed, use torch.autocast in the module" if dtype.endswith("float16") else ""
        raise InputError(f"{name} is {dtype}, but whatever training changes must be float32{hint}")
    if not same_values(value.float().to(value.dtype), value):
        raise InputError(
            f"{name} holds {dtype} values that float32 would round, and weights travel as float32. "
            + _IF_CONSTANT
        )
    return dtype
