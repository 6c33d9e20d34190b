"""A stretch of a timm model as a backbone row, so that fusion rows can stand between its stages."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from remotedet.errors import UserError
from remotedet.extras import require_extra


class TimmStages(nn.Module):
    """The layers of the model `name` that lead from stride `start` (1 is the image) to stride `end`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, channels: int, start: int, end: int) -> None:
        super().__init__()
        self.name, self.start, self.end = name, start, end
        self.image_channels = channels if start == 1 else 3
        model = self._create(pretrained=False)
        widths = {1: channels, **dict(zip(model.feature_info.reduction(), model.feature_info.channels(), strict=True))}
        if end not in widths or end <= start or widths.get(start) != channels:
            raise ValueError(
                f"it cannot lead from {channels} channels at stride {start} to stride {end}. "
                f"The channels of {name} by stride are {widths}"
            )
        self.channels, self.layers = widths[end], self._stretch(model)
        for statistic in ("mean", "std"):
            values = torch.tensor(model.pretrained_cfg[statistic])
            self.register_buffer(statistic, (values if self.image_channels == 3 else values.mean()).view(-1, 1, 1))

    @property
    def names_weights(self) -> bool:
        return "." in self.name  # as in resnet18.a1_in1k

    def download_weights(self) -> None:
        try:
            model = self._create(pretrained=True)
        except Exception as error:  # the hub's client has errors of its own
            raise UserError(
                f"The weights of {self.name} cannot be fetched: {error} pretrained=False trains without them."
            ) from error
        self.layers.load_state_dict(self._stretch(model).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        return self.layers((x - self.mean) / self.std if self.start == 1 else x)

    def _create(self, pretrained: bool) -> Any:
        timm = require_extra("timm", "timm")
        # A name with a source, such as hf-hub:, would reach the network whenever a checkpoint is opened.
        if ":" in self.name or not timm.is_model(self.name):
            raise ValueError(f"timm has no model '{self.name}'")
        model = timm.create_model(
            self.name, pretrained, features_only=True, feature_cls="list", in_chans=self.image_channels
        )
        if model.output_fmt != "NCHW":
            raise ValueError(f"{self.name} is not a convolutional model with stages")
        return model

    def _stretch(self, model: Any) -> nn.Sequential:
        layers = list(model.items())
        ends = [position for position, (name, _) in enumerate(layers, 1) if name in model.return_layers]
        cuts = {1: 0, **dict(zip(model.feature_info.reduction(), ends, strict=True))}
        return nn.Sequential(OrderedDict(layers[cuts[self.start] : cuts[self.end]]))
