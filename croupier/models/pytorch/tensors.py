"""Ties a module's tensors to one flat vector, so that loading all the weights is one copy.

The vector is the module's own. The master's weights may be read-only or live, user code may write
to its parameters, and a matrix product's last bits can depend on where its operands lie.
"""

import numpy as np
import torch
from torch import nn

from croupier.arrays import Array
from croupier.errors import JobFailedError
from croupier.models.layout import Layout, Role
from croupier.models.pytorch.roles import Buffer, buffers_of


class BoundTensors:
    def __init__(self, module: nn.Module, layout: Layout, device: torch.device) -> None:
        self._layout = layout
        self._host = torch.empty(layout.size, dtype=torch.float32, device="cpu")
        self._host_array = self._host.numpy()
        self._flat = self._host.to(device)
        self._trained: list[torch.Tensor] = []
        # Tensors that cannot be views of the vector: each, its values there, and whether it counts.
        self._converted: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        state, roles = module.state_dict(keep_vars=True), {}
        for entry in layout.tensors:
            tensor = state[entry.name]
            roles[id(tensor)] = entry.role
            view = self._flat[layout.slices[entry.name]].view(entry.shape)
            view.copy_(tensor.detach())
            if entry.saved_dtype:
                tensor.data = tensor.data.to(device)
                self._converted.append((tensor, view, entry.role is Role.COUNTER))
            else:
                tensor.data = view
            if entry.role <= Role.BIAS:
                self._trained.append(tensor)
        self._buffers: list[Buffer] = []
        for buffer in buffers_of(module):
            if id(buffer.tensor) in roles:
                self._buffers.append(buffer)
            else:  # not in the state_dict, so it does not travel
                buffer.tensor.data = buffer.tensor.data.to(device)
        places = {id(each.tensor): each for each in self._buffers}
        self._statistics = [
            places[id(state[entry.name])]
            for entry in layout.tensors
            if entry.role is Role.STATISTIC
        ]
        self._constants = [each for each in self._buffers if roles[id(each.tensor)] is Role.FROZEN]
        self._constant_versions: list[int] = []

    def vector(self) -> Array:
        return np.array(self._flat.cpu().numpy())

    def load(self, weights: Array, step: int = 0) -> None:
        """Also undoes whatever the last batch did to the module's tensors."""
        np.copyto(self._host_array, weights)
        if self._flat is not self._host:
            self._flat.copy_(self._host)
        for parameter in self._trained:
            parameter.grad = None
        for buffer in self._buffers:
            buffer.put_back()
        for tensor, values, counts in self._converted:
            tensor.copy_(values)
            if counts:
                tensor += step
        self._constant_versions = [each.tensor._version for each in self._constants]

    def collect(self, rows: int, out: Array) -> None:
        """Writes the gradients, and then the statistics times the number of rows."""
        for constant, version in zip(self._constants, self._constant_versions, strict=True):
            if constant.now() is not constant.tensor or constant.tensor._version != version:
                raise JobFailedError(
                    f"the buffer {constant.name} is changed by some batches and not by others. "
                    "A buffer must be a constant, or be assigned in every training pass"
                )
        parts = [_flat_gradient(parameter) for parameter in self._trained]
        parts += [each.now().detach().reshape(-1) for each in self._statistics]
        if self._flat is self._host:
            torch.cat(parts, out=torch.from_numpy(out))
        else:
            torch.from_numpy(out).copy_(torch.cat(parts))
        if self._statistics:
            out[self._layout.trained :] *= rows


def _flat_gradient(parameter: torch.Tensor) -> torch.Tensor:
    gradient = parameter.grad
    if gradient is None:  # this batch did not use it
        return parameter.new_zeros(parameter.numel())
    return (gradient.to_dense() if gradient.is_sparse else gradient).flatten()
