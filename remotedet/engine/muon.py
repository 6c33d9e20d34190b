"""Muon (Jordan et al., 2024): momentum, made orthogonal before it is applied, so that weak directions learn too.

PyTorch's own takes no convolution kernels and computes in bf16, which most processors only emulate.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
ITERATIONS = 5
UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate and one weight decay serve both


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of (B, rows, columns) matrices near 1, iterating on the smaller Gram matrix."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    (a, b, c), gram = NEWTON_SCHULZ, matrices @ matrices.mT
    identity = product = torch.eye(gram.shape[1], device=gram.device)
    # Rounding can leave an eigenvalue just below 0, from where it would run away.
    gram += 1e-7 * identity
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(a * identity + b * gram, gram, gram, alpha=c)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ matrices


class Muon(torch.optim.AdamW):
    """AdamW, but for the groups that are marked `orthogonal`."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("orthogonal"):
                alike = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        alike[parameter.shape].append(parameter)
                for parameters in alike.values():
                    self._step_together(parameters, group)
        super().step()

    def _step_together(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        beta, gradients = group["betas"][0], [parameter.grad for parameter in parameters]
        for parameter in parameters:
            if not self.state[parameter]:
                # AdamW loads no state that lacks a step.
                self.state[parameter].update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            parameter.grad = None  # which AdamW then passes over
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)  # type: ignore[arg-type]
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, beta))  # type: ignore[arg-type]
        updates = orthogonalise(ahead.flatten(2))
        rate = group["lr"] * UPDATE_RMS * math.sqrt(max(updates.shape[1:]))
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(parameters, updates.reshape(ahead.shape).unbind(), alpha=-rate)
