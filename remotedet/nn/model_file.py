"""Reads a model YAML."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remotedet.errors import UserError, did_you_mean
from remotedet.nn.detector import Architecture
from remotedet.options import TrainOptions, parse_values
from remotedet.yaml_file import find_yaml, read_yaml

KEYS = {"scale": str, "scales": dict, "backbone": list, "head": list, "recipe": dict}
REQUIRED = ("scales", "backbone", "head")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: dict[str, Any]

    @property
    def recipe(self) -> dict[str, Any]:
        try:
            return parse_values(TrainOptions, self.content.get("recipe", {}))
        except UserError as error:
            raise UserError(f"{self.path}, in 'recipe': {error}") from None

    def architecture(
        self, scale: str | None, modalities: Sequence[str], fusion: str, names: Sequence[str]
    ) -> Architecture:
        scales = self.content["scales"]
        scale = scale or self.content.get("scale") or str(next(iter(scales)))
        if scale not in scales:
            raise UserError(f"{self.path} has no scale '{scale}'. It has: {', '.join(map(str, scales))}.")
        rows = self.content["backbone"], self.content["head"]
        return Architecture(*rows, scales[scale], scale, tuple(modalities), fusion, tuple(names))


def read_model_file(name: str | Path) -> ModelFile:
    path = find_yaml(name, "remotedet.model_yaml")
    content = read_yaml(path)
    for key, value in content.items():
        if key not in KEYS:
            raise UserError(f"{path}: a model YAML has no key '{key}'. {did_you_mean(str(key), KEYS)}")
        if not isinstance(value, KEYS[key]):
            raise UserError(f"{path}: '{key}' must be a {KEYS[key].__name__}, not {value!r}.")
    for key in REQUIRED:
        if not content.get(key):
            raise UserError(f"{path}: a model YAML needs '{key}'.")
    return ModelFile(path, content)
