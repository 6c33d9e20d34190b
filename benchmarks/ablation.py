"""The RemoteDet-Mamba paper's Table 1 on any paired set: `python benchmarks/ablation.py DATA [option=value ...]`.

Each row is trained once a seed with the given train options, and its last checkpoint is scored on val.
"""

import argparse
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from trainings import spread, trained_run

from remotedet.data.spec import load_data_spec
from remotedet.engine.checkpoint import load_checkpoint
from remotedet.engine.hardware import select_hardware
from remotedet.engine.progress import verbosity
from remotedet.engine.torch_runtime import TorchRuntime
from remotedet.engine.validator import load_labelled_split, validate
from remotedet.metrics import Scores
from remotedet.options import ValOptions

ROWS = {
    "rgb": {"modalities": "rgb"},
    "tir": {"modalities": "tir"},
    "add": {"fusion": "add"},
    "biscan": {"fusion": "biscan"},
    "cfm": {},
}


def score_subsets(run: Path, patterns: list[str]) -> list[Scores]:
    checkpoint, options = load_checkpoint(run / "weights" / "last.pt"), ValOptions()
    runtime = TorchRuntime(checkpoint.build(), checkpoint.card, select_hardware(options))
    with verbosity(False):
        spec = load_data_spec(checkpoint.options["data"], checkpoint.options["path"])
        split = load_labelled_split(spec, "val", checkpoint.card.modalities, checkpoint.card.gt)
        subsets = [[sample for sample in split.samples if fnmatch(sample.name, pattern)] for pattern in patterns]
        if not all(subsets):
            raise SystemExit(f"No val image matches one of {patterns}.")
        return [validate(runtime, replace(split, samples=samples), options) for samples in subsets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("options", nargs="*", help="train options, such as epochs=40")
    parser.add_argument("--model", default="cfm-lite.yaml")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--subset", action="append", default=[], metavar="LABEL=GLOB", help="such as night=*N")
    parser.add_argument("--project", type=Path, default=Path("runs/ablation"))
    arguments = parser.parse_intermixed_args()
    options = {"data": arguments.data, **dict(word.split("=", 1) for word in arguments.options)}
    subsets = dict(word.split("=", 1) for word in arguments.subset)
    two_label_sets = len(load_data_spec(arguments.data, options.get("path")).split("val").labels) > 1
    label_sets = [options.get("gt")] if "gt" in options or not two_label_sets else ["rgb", "fusion", "tir"]

    table = [["Labels", "Input", "AP50", "AP50-95", *(f"AP50, {label}" for label in subsets)]]
    table.append(["---"] * len(table[0]))
    for gt in label_sets:
        for row in arguments.rows:
            chosen = options | ROWS[row] | ({"gt": gt} if gt else {})
            runs = [
                trained_run(arguments.model, arguments.project, chosen | {"seed": s}) for s in range(arguments.seeds)
            ]
            whole, *parts = zip(*(score_subsets(run, ["*", *subsets.values()]) for run in runs), strict=True)
            figures = [[s.map50 for s in whole], [s.map50_95 for s in whole], *([s.map50 for s in p] for p in parts)]
            table.append([gt or "shared", row, *map(spread, figures)])
    print(f"\nPolygon IoU, area rule; mean and standard deviation over {arguments.seeds} seed(s).\n")
    print("\n".join(f"| {' | '.join(cells)} |" for cells in table))


if __name__ == "__main__":
    main()
