"""The trained models that ship with explainkit. Importing this module does not import PyTorch."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from explainkit.errors import ExplainkitError, unknown_name
from explainkit.files import resource_dir

PREFIX = "zoo:"


@cache
def manifest() -> dict[str, dict[str, Any]]:
    """Each model's entry, by name."""
    entries = json.loads((resource_dir("models_zoo") / "manifest.json").read_text("utf-8"))
    return {entry["name"]: entry for entry in entries}


def checkpoint_path(name: str) -> Path:
    """The model's file, which must be the one that the manifest describes."""
    if name not in manifest():
        raise unknown_name("zoo model", name, manifest())
    entry = manifest()[name]
    path: Path = resource_dir("models_zoo") / entry["file"]
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
        raise ExplainkitError(f"{path} is missing or has been changed. Install explainkit again.")
    return path
