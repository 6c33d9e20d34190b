"""Turns a trained network into its faster inference form."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from ultralytics.nn.modules import Conv

from remotedet.nn.detector import Detector
from remotedet.nn.mirror import spell_out


def fold_for_inference(detector: Detector, device: torch.device, bf16: bool, fp16: bool = False) -> Detector:
    """A copy with batch norm folded into the convolutions, laid out channels-last."""
    network = deepcopy(detector).eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, Conv):
            module.conv = fuse_conv_bn_eval(spell_out(module.conv), module.bn)
            module.bn, module.act = nn.Identity(), nn.SiLU(True)
    if bf16 or fp16:
        # Autocast would cast these again on every call. The head, and so box decoding, stays fp32.
        for module in [*network.backbone.modules(), *network.neck.modules()]:
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.to(torch.bfloat16 if bf16 else torch.float16)
    return network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
