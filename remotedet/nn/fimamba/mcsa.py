"""Multi-granularity contextual self-attention (Eq. 10-12). Maps are (B, H, W, C)."""

import torch.nn.functional as F
from torch import Tensor, nn

from remotedet.nn.fimamba.convolutions import Dense, Depthwise


class MCSA(nn.Module):
    def __init__(self, channels: int, downsampled_paths: int, heads: int) -> None:
        super().__init__()
        if channels % heads:
            raise ValueError(f"{heads} heads do not divide {channels} channels")
        self.heads = heads
        self.embed = Dense(channels, 1)
        self.paths = nn.ModuleList(Depthwise(channels, 3 + 2 * path, 2**path) for path in range(downsampled_paths + 1))
        self.projections = nn.Linear(channels, 3 * channels, bias=False)  # of queries, keys and values

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.embed(x)  # Eq. 10
        full, *coarse = (self.attend(path(embedded)) for path in self.paths)
        logits = x + full
        for attended in coarse:
            enlarged = F.interpolate(attended.permute(0, 3, 1, 2), x.shape[1:3], mode="bilinear")
            logits = logits + enlarged.permute(0, 2, 3, 1)
        return logits.sigmoid()  # Eq. 12

    def attend(self, z: Tensor) -> Tensor:
        """Eq. 11 across channels, with logits that are means over the pixels.

        The projections are linear, so they act on a C x C matrix, and no map of queries, keys or values is formed.
        """
        pixels = z.flatten(1, 2)  # (B, L, C)
        query, key, value = self.projections.weight.unflatten(0, (3, self.heads, -1))  # (heads, C / heads, C)
        moments = pixels.mT @ (pixels / pixels.shape[1])  # (B, C, C); the sum alone would overflow float16
        mixing = (query @ moments[:, None] @ key.mT).softmax(3) @ value  # (B, heads, C / heads, C)
        return (pixels @ mixing.flatten(1, 2).mT).reshape(z.shape)
