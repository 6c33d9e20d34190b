"""A lost sensor inside the network: its stream is silenced where the streams first meet.

Blank images would upset the streams' batch norm and take the place of whole pairs. So training runs the streams on
whole pairs, and only the rest of the network on extra copies that lack one stream.
"""

import math

import torch
from torch import Tensor

from remotedet.nn.transfer import upload

# Which of rgb and tir the copies keep, in turn. Thermal is usually easier to learn, so RGB is alone more often.
KEPT_IN_TURN = ((1, 0), (0, 1), (1, 0), (0, 1), (1, 0), (1, 0), (0, 1), (1, 0))
LONE_GAIN = math.sqrt(2)  # gives one stream the variance of the sum of two
FLAT = 0.5 / 255
PROBE_STEP = 4


def presence(streams: list[Tensor]) -> Tensor:
    """(B, 2): 0 for an image of one flat grey, and 1 for any other."""
    probes = [stream[:, :, ::PROBE_STEP, ::PROBE_STEP].flatten(1) for stream in streams]
    return torch.stack([probe.amax(1) - probe.amin(1) > FLAT for probe in probes], 1).float()


def add_lone_copies(targets: Tensor, batch: int, share: float, step: int) -> tuple[Tensor, Tensor]:
    """The presence and the targets of a batch that is followed by copies of its first samples, each with one sensor.

    The batch is shuffled already, so counting steps is as good as chance, and a resumed run needs no more state.
    """
    turns = range(int(step * batch * share), int((step + 1) * batch * share))[:batch]
    present = torch.tensor([(1, 1)] * batch + [KEPT_IN_TURN[turn % len(KEPT_IN_TURN)] for turn in turns])
    copied = targets[targets[:, 0] < len(turns)]
    copied[:, 0] += batch
    return present.float(), torch.cat([targets, copied])


def silence(streams: list[Tensor], present: Tensor) -> list[Tensor]:
    """Rows of `present` beyond the batch stand for copies of its first samples."""
    present = upload(present, streams[0].device)
    gains = present * (LONE_GAIN - (LONE_GAIN - 1) * present.flip(1))
    if copies := present.shape[0] - streams[0].shape[0]:
        streams = [torch.cat([x, x[:copies]]) for x in streams]
    return [x * gain[:, None, None, None].to(x.dtype) for x, gain in zip(streams, gains.unbind(1), strict=True)]
