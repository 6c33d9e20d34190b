"""What every stored model records about the release that wrote it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remotedet import __version__
from remotedet.data.thermal import WINDOW
from remotedet.errors import UserError


def stamp(format_version: int) -> dict[str, Any]:
    return {"format": "remotedet", "format_version": format_version, "version": __version__, "thermal_window": WINDOW}


def require_readable(path: str | Path, content: Mapping[str, Any], format_version: int) -> None:
    if (found := content.get("format_version")) != format_version:
        raise UserError(f"{path} has format {found}, and this remotedet reads format {format_version}. Upgrade it.")
    if content.get("thermal_window") != WINDOW:
        raise UserError(f"{path} was trained with another thermal contrast window than this remotedet applies.")
