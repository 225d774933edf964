"""Ties a module's tensors to one flat vector, so that loading all the weights is one copy.

The vector is the module's own. The master's weights may be read-only or live, user code may write
to its parameters, and a matrix product's last bits can depend on where its operands lie.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from croupier.base.arrays import Array
from croupier.errors import JobFailedError
from croupier.models.blocks import UNUSED_STEPS, Blocks, Role
from croupier.models.pytorch.blocks import (
    buffers_of,
    identical,
    is_dense,
    loose_tensors,
    same_values,
    tensor_bytes,
)

# A write through `.data` shows only in the values. Larger constants are too slow to compare.
_COMPARED_VALUES = 1 << 14


class _Binding(NamedTuple):
    name: str
    tensor: torch.Tensor
    data: torch.Tensor  # where its values belong
    requires_grad: bool


class BoundTensors:
    def __init__(self, module: nn.Module, blocks: Blocks, device: torch.device) -> None:
        self._module, self._blocks = module, blocks
        self._host = torch.zeros(blocks.size, dtype=torch.float32, device="cpu")
        self._host_array = self._host.numpy()
        self._flat = self._host.to(device)
        self._bindings: list[_Binding] = []
        # Tensors that cannot be views of the vector: each, its values there, and whether it counts.
        self._converted: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        state, roles = module.state_dict(keep_vars=True), {}
        loose = loose_tensors(module, {id(each) for each in state.values()})
        # By name: where the module has a frozen tensor's values, and a copy that it cannot reach.
        self._originals: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        for entry in blocks.frozen:
            tensor, roles[id(state[entry.name])] = state[entry.name], entry.role
            original = tensor.data.to(device)
            _move_with_views(tensor, original.clone(memory_format=torch.contiguous_format), loose)
            self._originals[entry.name] = tensor.data, original
            self._bindings.append(_Binding(entry.name, tensor, tensor.data, False))
        self.frozen_bytes = sum(each.nbytes for each, _ in self._originals.values())
        for entry in blocks.saved:
            tensor = state[entry.name]
            roles[id(tensor)] = entry.role
            view = self._flat[blocks.slices[entry.name]].view(entry.shape)
            view.copy_(tensor.detach())
            if entry.dtype != "float32":
                tensor.data = tensor.data.to(device)
                self._converted.append((tensor, view, entry.role is Role.COUNTER))
            else:
                _move_with_views(tensor, view, loose)
            self._bindings.append(_Binding(entry.name, tensor, tensor.data, tensor.requires_grad))
        self._ids = frozenset(roles)
        self._shapes = {id(each.tensor): each.data.shape for each in self._bindings}
        self._slots = _slots(module, self._ids)
        self._trained = [each for each in self._bindings if roles[id(each.tensor)] <= Role.DENSE]
        parameters = [each for each in self._bindings if isinstance(each.tensor, nn.Parameter)]
        self._frozen = [each for each in parameters if not each.requires_grad]
        # A parameter that a forward pass creates or replaces shows in one of these.
        self._registries = [
            (registry, list(registry.values()))
            for each in module.modules()
            for registry in (each._parameters, each._modules)
            if isinstance(registry, dict)  # TorchScript's are not, and cannot change
        ]
        buffers = [each for each in buffers_of(module) if id(each.tensor) in roles]
        for tensor in module.buffers():
            if id(tensor) not in roles:  # not in the state_dict, so it does not travel
                tensor.data = tensor.data.to(device)
        places = {id(each.tensor): each for each in buffers}
        averaged = [state[entry.name] for entry in blocks.saved if entry.role is Role.STATISTIC]
        self._statistics = [places[id(tensor)] for tensor in averaged]
        self._constants = [
            each for each in buffers if roles[id(each.tensor)] in (Role.CONSTANT, Role.FROZEN)
        ]
        small = [each for each in self._constants if each.tensor.numel() <= _COMPARED_VALUES]
        self._compared = [each for each in small if not isinstance(each.owner, _BatchNorm)]
        self._constant_versions: list[int] = []
        self._constant_values: list[torch.Tensor] = []

    def holds(self, value: object) -> bool:
        """Whether it is a bound tensor, or a view of one."""
        return id(value) in self._ids or (
            is_dense(value) and value.untyped_storage().data_ptr() == self._flat.data_ptr()
        )

    def vector(self) -> Array:
        return np.array(self._flat.cpu().numpy())

    def frozen(self) -> dict[str, Array]:
        return {
            each.name: tensor_bytes(self._originals[each.name][1])
            .view(each.dtype)
            .reshape(each.shape)
            for each in self._blocks.frozen
        }

    def set_frozen(self, saved: Mapping[str, Array]) -> None:
        for name in self._originals.keys() & saved.keys():
            live = self._originals[name][0]
            self._originals[name] = live, from_array(saved[name]).to(live)

    def load(self, weights: Array | torch.Tensor, step: int = 0) -> None:
        """Also undoes whatever the last batch did to the module's tensors."""
        if isinstance(weights, torch.Tensor):
            self._flat.copy_(weights)
        else:
            np.copyto(self._host_array, weights)
            if self._flat is not self._host:
                self._flat.copy_(self._host)
        for live, original in self._originals.values():
            live.copy_(original)  # a write through `.data` leaves no trace to look for
        for owner, registry, attribute, value in self._slots:
            if attribute not in registry or registry[attribute] is not value:
                vars(owner).pop(attribute, None)
                registry[attribute] = value
        for _, tensor, data, requires_grad in self._bindings:
            tensor.grad = None
            tensor.data = data  # `.data =`, `set_`, `to` and `flatten_parameters` all move it
            if tensor.requires_grad != requires_grad:
                tensor.detach_().requires_grad_(requires_grad)
        for tensor, values, counts in self._converted:
            tensor.copy_(values)
            if counts:
                tensor += step
        self._constant_versions = [each.tensor._version for each in self._constants]
        self._constant_values = [each.tensor.detach().clone() for each in self._compared]

    def collect(self, rows: int, out: Array | torch.Tensor) -> None:
        """Writes the gradients, and then the statistics times the number of rows."""
        self._check_constants()
        self._check_parameters()
        parts = [_flat_gradient(each) for each in self._trained]
        for each in self._statistics:
            _check_shape(each.name, each.now(), self._shapes[id(each.tensor)])
            parts.append(each.now().detach().reshape(-1))
        if UNUSED_STEPS in self._blocks.slices:
            used = [each.tensor.grad is not None for each in self._trained]
            parts.append(self._flat.new_tensor(used))
        pushed = out if isinstance(out, torch.Tensor) else torch.from_numpy(out)
        if pushed.device == self._flat.device:
            torch.cat(parts, out=pushed)
        else:
            pushed.copy_(torch.cat(parts))
        if self._statistics:
            pushed[self._blocks.trained :] *= rows

    def _check_constants(self) -> None:
        versions = zip(self._constants, self._constant_versions, strict=True)
        values = zip(self._compared, self._constant_values, strict=True)
        moved = [x for x, old in versions if x.now() is not x.tensor or x.tensor._version != old]
        if changed := moved or [x for x, old in values if not same_values(x.tensor, old)]:
            raise JobFailedError(
                f"the buffer {changed[0].name} is changed by some batches and not by others. "
                "A buffer must be a constant, or be assigned in every training pass"
            )

    def _check_parameters(self) -> None:
        """Refuses a gradient that no step would apply."""
        for each in self._frozen:
            if each.tensor.grad is not None:
                raise JobFailedError(
                    f"the parameter {each.name} is frozen when the module is built and unfrozen "
                    "later, so it would not be trained. Build it with requires_grad=True"
                )
        if all(identical(now.values(), first) for now, first in self._registries):
            return
        for name, parameter in self._module.named_parameters():
            if id(parameter) not in self._ids and parameter.is_leaf and parameter.grad is not None:
                raise JobFailedError(
                    f"the parameter {name} is created or replaced in a forward pass, so it would "
                    "not be trained. Create it when the module is built, in a lazy module if its "
                    "shape is unknown, and assign to its .data to change its values"
                )


class DeviceVectors(NamedTuple):
    """Holds a step's weights and gradient sums on a GPU, for `Model.device_memory`."""

    device: torch.device

    def upload(self, values: Array) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def empty(self, length: int) -> torch.Tensor:
        return torch.empty(length, dtype=torch.float32, device=self.device)

    def download(self, values: torch.Tensor, out: Array) -> None:
        torch.from_numpy(out).copy_(values)


def from_array(values: Array) -> torch.Tensor:
    if values.dtype.name == "bfloat16":
        return torch.tensor(values.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(values)


def _slots(module: nn.Module, bound: frozenset[int]) -> list[tuple[nn.Module, Any, str, object]]:
    """Each attribute that holds a bound tensor, or a submodule that has one."""

    def is_bound(value: object) -> bool:
        if isinstance(value, nn.Module):
            return any(id(each) in bound for each in (*value.parameters(), *value.buffers()))
        return id(value) in bound

    return [
        (owner, registry, attribute, value)
        for owner in module.modules()
        for registry in (owner._parameters, owner._buffers, owner._modules)
        for attribute, value in registry.items()
        if is_bound(value)
    ]


def _move_with_views(
    tensor: torch.Tensor, data: torch.Tensor, loose: dict[int, list[torch.Tensor]]
) -> None:
    """A view that the module took when it was built, as of `weight.t()`, must follow the weights."""
    storage = tensor.untyped_storage()
    if tensor.is_contiguous() and tensor.nbytes == storage.nbytes() > 0:
        for view in loose.pop(storage.data_ptr(), []):
            offset = data.storage_offset() + view.storage_offset()
            view.data = data.as_strided(view.shape, view.stride(), offset)
    tensor.data = data


def _check_shape(name: str, tensor: torch.Tensor, shape: torch.Size) -> None:
    if tensor.shape != shape:
        raise JobFailedError(
            f"a forward pass changes the shape of {name} from {tuple(shape)} to "
            f"{tuple(tensor.shape)}. Leave the tensor as it is, and compute with a view of it"
        )


def _flat_gradient(binding: _Binding) -> torch.Tensor:
    gradient = binding.tensor.grad
    if gradient is None:  # this batch did not use it
        return binding.data.new_zeros(binding.data.numel())
    _check_shape(binding.name, gradient, binding.data.shape)
    return (gradient.to_dense() if gradient.is_sparse else gradient).flatten()
