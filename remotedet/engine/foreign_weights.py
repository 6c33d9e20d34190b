"""Takes the tensors out of a pickled network, such as Ultralytics saves, and runs none of the code that it names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class _Inert:
    """Stands in for every class and function that a file names."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load_inert(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def module_weights(module: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would give for the module that `load_inert` left unbuilt."""
    state = module.state if isinstance(module, _Inert) else getattr(module, "__dict__", None)
    if not isinstance(state, dict):
        return
    for name, tensor in {**state.get("_parameters", {}), **state.get("_buffers", {})}.items():
        if isinstance(tensor, Tensor):
            yield prefix + name, tensor.detach()
    for name, child in state.get("_modules", {}).items():
        yield from module_weights(child, f"{prefix}{name}.")
