"""Gradient clipping, LAMB and AdamW for fine-tuning, written plainly."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from schema import Optimizer

BETAS = (0.9, 0.999)
LAMB_EPSILON = 1e-6
ADAMW_EPSILON = 1e-8


def decay_groups(parameters: Iterable[Tensor], weight_decay: float) -> list[dict[str, Any]]:
    """Biases and LayerNorms, which are exempt from decay, are exactly the tensors of one dimension."""
    tensors = list(parameters)
    return [
        {"params": [tensor for tensor in tensors if (tensor.dim() == 1) == exempt], "exempt": exempt}
        | {"weight_decay": 0.0 if exempt else weight_decay}
        for exempt in (False, True)
    ]


class Lamb(torch.optim.Optimizer):
    """As in google-research/albert: no bias correction, and no trust ratio for the exempt tensors."""

    def __init__(self, groups: list[dict[str, Any]], lr: float | Tensor) -> None:
        super().__init__(groups, {"lr": lr})
        for group in self.param_groups:
            for tensor in group["params"]:
                self.state[tensor] = {"mean": torch.zeros_like(tensor), "square": torch.zeros_like(tensor)}

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                self.update(group)

    def update(self, group: dict[str, Any]) -> None:
        for tensor in group["params"]:
            mean = self.state[tensor]["mean"].lerp_(tensor.grad, 1 - BETAS[0])
            square = self.state[tensor]["square"].lerp_(tensor.grad.square(), 1 - BETAS[1])
            update = mean / (square.sqrt() + LAMB_EPSILON)
            if not group["exempt"]:
                update += group["weight_decay"] * tensor
                update *= trust_ratio(tensor.norm(), update.norm())
            tensor.sub_(update, alpha=group["lr"])


def trust_ratio(weight_norm: Tensor, update_norm: Tensor) -> Tensor:
    return (weight_norm / update_norm).masked_fill((weight_norm == 0) | (update_norm == 0), 1)


class PlainOptimizer:
    def __init__(self, parameters: Iterable[Tensor], settings: Optimizer) -> None:
        self.parameters = list(parameters)
        groups = decay_groups(self.parameters, settings.weight_decay)
        self.optimizer = {"lamb": Lamb, "adamw": torch.optim.AdamW}[settings.kind](groups, settings.learning_rate)

    def set_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate

    def step(self, clip: bool = True) -> Tensor:
        """Returns the gradient's norm before clipping."""
        gradients = [tensor.grad for tensor in self.parameters if tensor.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if clip:
            # Unlike clip_grad_norm_, this adds nothing to the norm.
            torch._foreach_div_(gradients, norm.clamp_min(1))
        self.optimizer.step()
        return norm
