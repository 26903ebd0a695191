"""Derived arrays kept between runs. A damaged entry is rebuilt, and processes can share one."""

from collections.abc import Callable

import numpy as np

from explainkit.errors import ExplainkitError, log
from explainkit.files import atomic_write, cache_dir


def cached_arrays(key: str, build: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Writes are atomic, so two processes may both build an entry, but neither sees half of one."""
    path = cache_dir() / "derived" / f"{key}.npz"
    if path.is_file():
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return dict(stored)
        except Exception:
            log.warning("The cached copy of %s is damaged; building it again.", key)
    arrays = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as out:
            np.savez(out, allow_pickle=False, **arrays)
    except (OSError, ExplainkitError):
        log.warning("Cannot write to the cache at %s. EXPLAINKIT_CACHE moves it.", path.parent)
    return arrays
