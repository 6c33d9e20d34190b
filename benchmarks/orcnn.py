"""The time of each part of Oriented R-CNN on one image: `python benchmarks/orcnn.py`."""

import argparse

import numpy as np
import torch
from timing import best_times, describe_hardware

from remotedet.engine.hardware import Hardware, select_hardware
from remotedet.engine.network_pass import Prepared, suppress
from remotedet.nn.builder import build_detector
from remotedet.nn.folding import fold_for_inference
from remotedet.nn.heads.orcnn_coders import decode_refinements
from remotedet.nn.model_file import read_model_file
from remotedet.options import ValOptions

MODELS = [("fimamba-orcnn.yaml", "n"), ("fimamba-orcnn.yaml", "s"), ("resnet50-orcnn.yaml", "s")]
CLASSES = list("abcdefghijklmno")
WITHOUT_WEIGHTS = ("Proposals", "RoI alignment", "NMS")


@torch.inference_mode()
def time_parts(name: str, scale: str, size: int, hardware: Hardware, repeats: int) -> dict[str, float]:
    torch.manual_seed(0)
    detector = build_detector(read_model_file(name).architecture(scale, ["rgb"], "cfm", CLASSES))
    network = fold_for_inference(detector, hardware.device, hardware.bf16)
    head, image = network.head, torch.rand(1, 3, size, size).contiguous(memory_format=torch.channels_last)
    in_autocast = hardware.autocast()
    levels = in_autocast(network.levels)([image])
    maps = in_autocast(head.prepare)(levels)
    # An untrained RPN would propose one corner of the image. Random outputs scatter the proposals.
    outputs = [0.5 * torch.randn_like(output) for output in maps[len(levels) :]]
    proposals, first = head.rpn.propose(outputs, head.options.proposals)[0], torch.tensor(0)
    pooled = head.pool(maps, proposals, first)

    def judge() -> np.ndarray:
        logits, codes = head.judge(pooled, maps[0].dtype)
        return torch.column_stack(
            [decode_refinements(codes, proposals)[0], *logits.softmax(2)[0, :, 1:].max(1)]
        ).numpy()

    item = Prepared(np.empty(0), np.ones(2), (size, size), {})
    item.candidates = judge().astype(np.float64)  # every proposal, however low its confidence
    parts = {
        "Backbone": lambda: in_autocast(network.levels)([image]),
        "Pyramid and RPN": lambda: in_autocast(head.prepare)(levels),
        "Proposals": lambda: head.rpn.propose(outputs, head.options.proposals),
        "RoI alignment": lambda: head.pool(maps, proposals, first),
        "Box head": judge,
        "NMS": lambda: suppress(item, ValOptions(), None),
    }
    return best_times(parts, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="a multiple of 32")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fp32", action="store_true", help="even if the processor has bf16")
    options = parser.parse_args()
    hardware = select_hardware(ValOptions(device="cpu", amp=not options.fp32))
    print(f"{describe_hardware()}; {hardware}\n")
    with hardware.in_use():
        columns = [time_parts(*model, options.size, hardware, options.repeats) for model in MODELS]
    table = [["Milliseconds", *(f"`{name}`, {scale}" for name, scale in MODELS)], ["---"] * (1 + len(MODELS))]
    table += [[part, *(f"{1000 * column[part]:.0f}" for column in columns)] for part in columns[0]]
    table.append(["Whole", *(f"{1000 * sum(column.values()):.0f}" for column in columns)])
    shares = (sum(column[part] for part in WITHOUT_WEIGHTS) / sum(column.values()) for column in columns)
    table.append(["Share of proposals, RoI alignment and NMS", *(f"{share:.1%}" for share in shares)])
    print("\n".join(f"| {' | '.join(cells)} |" for cells in table))


if __name__ == "__main__":
    main()
