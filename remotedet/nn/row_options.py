"""The mapping at the end of a model row's arguments."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from remotedet.errors import did_you_mean

Options = TypeVar("Options", bound="RowOptions")


@dataclass(frozen=True)
class RowOptions:
    @classmethod
    def named(cls: type[Options], **options: Any) -> Options:
        names = [field.name for field in fields(cls)]
        for name in sorted(options.keys() - names):
            raise ValueError(f"there is no option '{name}'. {did_you_mean(name, names)}")
        return cls(**options)
