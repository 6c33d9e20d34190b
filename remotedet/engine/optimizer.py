"""The optimizer and its learning-rate schedule."""

import math

import torch
from torch import nn

from remotedet.engine.muon import Muon
from remotedet.options import TrainOptions

MIN_WARMUP_STEPS = 100


def build_optimizer(model: nn.Module, options: TrainOptions) -> torch.optim.Optimizer:
    decayed: list[nn.Parameter] = []
    undecayed: list[nn.Parameter] = []
    hidden: list[nn.Parameter] = []
    in_head = tuple(f"head.{name}" for name in getattr(getattr(model, "head", None), "hidden_layers", ()))
    for path, module in model.named_modules():
        orthogonal = options.optimizer == "Muon" and _mixes_hidden_channels(path, module, in_head)
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.ndim < 2 or name in getattr(module, "undecayed", ()):
                undecayed.append(parameter)
            else:
                (hidden if orthogonal else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": options.weight_decay}, {"params": undecayed, "weight_decay": 0.0}]
    if options.optimizer == "Muon":
        groups.append({"params": hidden, "weight_decay": options.weight_decay, "orthogonal": True})
        return Muon(groups, options.lr0, betas=(options.momentum, 0.99), foreach=True)
    if options.optimizer == "AdamW":
        return torch.optim.AdamW(groups, options.lr0, betas=(options.momentum, 0.999), fused=True)
    return torch.optim.SGD(groups, options.lr0, options.momentum, nesterov=options.momentum > 0, foreach=True)


def _mixes_hidden_channels(path: str, module: nn.Module, in_head: tuple[str, ...]) -> bool:
    """An output layer or a depthwise kernel has no use for orthogonal rows."""
    dense = isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)
    return dense and (path.startswith(in_head) or not path.startswith("head"))


def learning_rate(step: int, steps_per_epoch: int, options: TrainOptions) -> float:
    """A linear rise, then a linear or cosine fall from lr0 to lr0 * lrf."""
    total = steps_per_epoch * options.epochs
    progress = step / max(total - 1, 1)
    fallen = (1 - math.cos(math.pi * progress)) / 2 if options.cos_lr else progress
    # Three epochs of a tiny set are too few steps to warm up in, and all of a short run would be too many.
    warmup = (
        min(max(options.warmup_epochs * steps_per_epoch, MIN_WARMUP_STEPS), total / 4) if options.warmup_epochs else 0
    )
    return options.lr0 * (1 - fallen * (1 - options.lrf)) * min((step + 1) / max(warmup, 1), 1)
