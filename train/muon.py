"""An optimizer that updates hidden weight matrices by Muon, and all other parameters by Adam.

Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks") replaces a matrix's
momentum by the nearest semi-orthogonal matrix. `torch.optim.Muon` always iterates in bfloat16,
which a CPU without AVX-512 BF16 emulates slowly, and it rejects convolution kernels.
"""

import math
from collections.abc import Iterable
from typing import Any, override

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class MuonWithAdam(torch.optim.Adam):
    """Muon with Nesterov momentum on `matrices`, and fused Adam on the rest.

    Args:
        parameters: All parameters.
        lr: Adam's learning rate. Muon's follows any change to it, in proportion.
        matrices: The parameters for Muon, each with two or more axes. May be empty.
        rate_ratio: Muon's learning rate divided by Adam's.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, matrices: list[Tensor], rate_ratio: float
    ) -> None:
        super().__init__(list(parameters), lr, fused=True)
        self.matrices = matrices
        self.rate_ratio = rate_ratio

    @override
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.rate_ratio * self.param_groups[0]["lr"]
        for matrix in self.matrices:
            if (gradient := matrix.grad) is None:
                continue
            state = self.state[matrix]
            if not state:  # Adam's `load_state_dict` requires a step in every state
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
            direction = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            update = orthogonalize_matrix(direction.flatten(1))
            scale = math.sqrt(max(1, update.shape[0] / update.shape[1]))
            matrix.sub_(update.reshape(matrix.shape), alpha=rate * scale)
            matrix.grad = None  # so that Adam skips it
        return super().step(closure)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix`, (m, n), with its larger singular values moved near 1 by Newton-Schulz."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
