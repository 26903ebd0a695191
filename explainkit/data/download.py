"""Find a benchmark's files in the data folder or the cache, or download them into the cache."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from explainkit.errors import ExplainkitError, first_line, log
from explainkit.files import cache_dir

T = TypeVar("T")
_TIMEOUT_SECONDS = (4, 30)
# What readers of compressed text raise on a missing, truncated or garbled file.
_DAMAGE = (OSError, EOFError, ValueError, IndexError, KeyError)


def read_or_download(
    relative: str,
    data_dir: Path | None,
    read: Callable[[Path], T],
    download: Callable[[Path], None],
    remedy: str,
) -> T:
    """Read the folder `relative` from `data_dir` if it is there, else from the cache.

    `download` fills a new folder. A cached copy that `read` cannot parse is downloaded again.
    `remedy` tells an offline user which files to supply.
    """
    import zlib

    from filelock import FileLock

    if data_dir and (data_dir / relative).is_dir():
        try:
            return read(data_dir / relative)
        except (*_DAMAGE, zlib.error) as error:
            raise ExplainkitError(
                f"Cannot read {data_dir / relative}: {first_line(error)}. {remedy}"
            ) from error
    folder = cache_dir() / relative
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if folder.is_dir():
                try:
                    return read(folder)
                except (*_DAMAGE, zlib.error):
                    log.warning("The cached copy of %s is damaged; fetching it again.", relative)
            staging = folder.with_name(f"{folder.name}.part")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                download(staging)
                result = read(staging)
                shutil.rmtree(folder, ignore_errors=True)
                os.replace(staging, folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            return result
    except (*_DAMAGE, zlib.error) as error:
        raise ExplainkitError(f"Cannot fetch {relative}: {_cause(error)}. {remedy}") from error


def is_present(relative: str, data_dir: Path | None) -> bool:
    """Whether `read_or_download` would find a copy."""
    return any((root / relative).is_dir() for root in (data_dir, cache_dir()) if root)


def fetch(url: str, destination: Path) -> None:
    import pooch

    log.info("Downloading %s", url)
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, str(destination), None)


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return first_line(error)
