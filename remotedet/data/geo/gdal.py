"""rasterio, kept to the one local file that it is given."""

import ctypes
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from remotedet.data.images import UnreadableImageError
from remotedet.errors import UserError
from remotedet.extras import require_extra


def import_rasterio() -> Any:
    return require_extra("rasterio", "geo")


@contextmanager
def gdal_session() -> Iterator[None]:
    """GDAL sees no file beside the one it opens, since an .ovr or .msk may be a VRT that names a URL."""
    rasterio = import_rasterio()
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
    with _proj_offline(rasterio), rasterio.Env(session=rasterio.session.DummySession(), **settings):
        yield


@contextmanager
def _proj_offline(rasterio: Any) -> Iterator[None]:
    """Conda sets PROJ_NETWORK=ON, with which PROJ fetches datum grids."""
    with ExitStack() as stack:
        # The variable counts only until PROJ has started. GDAL's own switch cannot be reached on Windows.
        with suppress(AttributeError, OSError):
            gdal = ctypes.CDLL(rasterio._base.__file__)
            stack.callback(gdal.OSRSetPROJEnableNetwork, gdal.OSRGetPROJEnableNetwork())
            gdal.OSRSetPROJEnableNetwork(0)
        if "PROJ_NETWORK" in os.environ:
            stack.callback(os.environ.update, PROJ_NETWORK=os.environ["PROJ_NETWORK"])
            os.environ["PROJ_NETWORK"] = "OFF"
        yield


def open_tiff(path: Path) -> Any:
    rasterio = import_rasterio()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(path.absolute(), driver="GTiff")  # a relative name could pass for a URL
    except rasterio.errors.RasterioIOError:
        raise UnreadableImageError(f"{path}: the TIFF is truncated or damaged.") from None
    except UnicodeEncodeError:
        raise UserError(f"{path}: GDAL opens only paths that are valid UTF-8. Rename it.") from None
    # GDAL would open that file, in any format and wherever it is, as soon as it looks for a mask.
    if any(key.upper() == "OVERVIEW_FILE" for key in dataset.tags(ns="OVERVIEWS")):
        dataset.close()
        raise UserError(f"{path} refers to another file for its overviews. Copy it with gdal_translate first.")
    return dataset
