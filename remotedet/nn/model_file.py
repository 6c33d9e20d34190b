"""Reads a model YAML."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remotedet.errors import UserError, did_you_mean
from remotedet.nn.detector import Architecture
from remotedet.options import TrainOptions, parse_values
from remotedet.yaml_file import find_yaml, read_yaml

KEYS = {"scale": str, "scales": dict, "backbone": list, "head": list, "mirror": bool, "recipe": dict}
REQUIRED = ("scales", "backbone", "head")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: dict[str, Any]

    @property
    def recipe(self) -> dict[str, Any]:
        return self.recipe_at(None)

    def recipe_at(self, scale: str | None) -> dict[str, Any]:
        recipe = self._at_scale(self.content.get("recipe", {}), self._scale(scale))
        try:
            return parse_values(TrainOptions, recipe)
        except UserError as error:
            raise UserError(f"{self.path}, in 'recipe': {error}") from None

    def architecture(
        self, scale: str | None, modalities: Sequence[str], fusion: str, names: Sequence[str]
    ) -> Architecture:
        scale = self._scale(scale)
        backbone, head = (self._at_scale(self.content[part], scale) for part in ("backbone", "head"))
        multipliers, mirror = self.content["scales"][scale], self.content.get("mirror", False)
        return Architecture(backbone, head, multipliers, scale, tuple(modalities), fusion, tuple(names), mirror)

    def _scale(self, scale: str | None) -> str:
        scales = self.content["scales"]
        in_recipe = self.content.get("recipe", {}).get("scale")
        scale = scale or (in_recipe if isinstance(in_recipe, str) and in_recipe in scales else None)
        scale = scale or self.content.get("scale") or str(next(iter(scales)))
        if scale not in scales:
            raise UserError(f"{self.path} has no scale '{scale}'. It has: {', '.join(map(str, scales))}.")
        return scale

    def _at_scale(self, value: Any, scale: str) -> Any:
        """A mapping whose keys name scales, such as {n: 1, s: 16}, stands for the chosen scale's entry."""
        if isinstance(value, list):
            return [self._at_scale(item, scale) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys().isdisjoint(self.content["scales"]):
            return {key: self._at_scale(item, scale) for key, item in value.items()}
        if scale not in value:
            raise UserError(f"{self.path}: {value} has no value for scale '{scale}'.")
        return self._at_scale(value[scale], scale)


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
