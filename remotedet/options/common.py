"""Options that several verbs share."""

from dataclasses import dataclass

from remotedet.options.parsers import flag, label_choice, number, one_of, option, path, text


@dataclass(frozen=True)
class OutputOptions:
    project: str | None = option(None, path, "folder that holds the run (runs/<verb>)")
    name: str | None = option(None, text, "name of the run's folder; a number is added if it exists")
    verbose: bool = option(True, flag, "progress bars and summaries")


@dataclass(frozen=True)
class RunOptions(OutputOptions):
    device: str | None = option(None, str, "cpu, mps, a GPU's number, or several to train on (the first GPU, if any)")
    threads: int | None = option(None, number(int, 1, 1024), "CPU threads, shared by a machine's ranks (all cores)")
    amp: bool = option(True, flag, "bf16 on hardware that has it natively, fp16 on older GPUs")
    scan: str = option(
        "auto", one_of("auto", "triton", "mamba", "numba", "torch"), "auto, triton, mamba, numba or torch"
    )


@dataclass(frozen=True)
class DataOptions:
    data: str | None = option(None, path, "data YAML")
    path: str | None = option(None, path, "root folder of the data, in place of the YAML's")
    gt: str | None = option(None, label_choice, "labels to use: tir, rgb or fusion")
    plots: bool = option(True, flag, "draw curves and sample pictures")
