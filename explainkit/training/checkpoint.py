"""The checkpoint file: tensors and plain values, written atomically and opened without code."""

import io
import zipfile
from dataclasses import asdict, dataclass, field, fields
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import torch

from explainkit import __version__
from explainkit.data.features import Features
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError
from explainkit.files import PathLike, atomic_write
from explainkit.training.loop import TrainingState

FORMAT = "explainkit"
FORMAT_VERSION = 1


@dataclass
class Checkpoint:
    """A training run.

    Attributes:
        config: every setting, so that a change of preset never alters a stored model.
        data: the data's `name`, `domain`, `recipe`, content `hash` and `splits`.
        neighbours: the `ids` and packed `fingerprints` of the user's training molecules.
    """

    method: str
    preset: str
    seed: int
    config: dict[str, Any]
    task: Task
    features: Features
    data: dict[str, Any]
    versions: dict[str, str]
    device: str
    state: TrainingState = field(default_factory=TrainingState)
    neighbours: dict[str, Any] | None = None

    def save(self, path: PathLike) -> None:
        content = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        content |= {"task": asdict(self.task), "features": asdict(self.features)}
        content["state"] = dict(vars(self.state))
        if self.state.finished:
            content["state"] |= {"weights": None, "optimiser": None}
        # Through memory, because torch reports a full disk as an obscure stream error.
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **content}, buffer)
        with atomic_write(path) as file:
            file.write(buffer.getbuffer())


def read_checkpoint(path: PathLike) -> Checkpoint:
    if not Path(path).is_file():
        raise ExplainkitError(
            f"There is no checkpoint at {path}. Check the path, or run `explainkit train`."
        )
    content = read_tensors(path)
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise ExplainkitError(
            f"{path} is not an explainkit checkpoint. For a model of your own, give "
            f"FILE.py:FUNCTION with --weights {path}."
        )
    version = content.pop("format_version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ExplainkitError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade explainkit."
        )
    try:
        parts = {"task": Task, "features": Features, "state": TrainingState}
        return Checkpoint(**content | {key: kind(**content[key]) for key, kind in parts.items()})
    except (KeyError, TypeError) as error:
        raise ExplainkitError(f"{path} is incomplete. Restore a copy, or train again.") from error


def read_tensors(path: PathLike) -> Any:
    """What `torch.save` wrote, provided that it is whole and holds no code."""
    try:
        # torch does not check the archive's checksums, so a flipped bit would pass as a weight.
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise ExplainkitError(f"Cannot read {path}: permission denied.") from error
    except Exception as error:
        if "Unsupported global" in str(error):
            raise ExplainkitError(
                f"{path} holds pickled Python objects, which are never loaded. "
                "Give a checkpoint from `explainkit train`, or a plain state_dict."
            ) from error
        raise ExplainkitError(
            f"{path} is truncated, damaged or not a checkpoint. Restore a copy, or train again."
        ) from error


def library_versions(*extra: str) -> dict[str, str]:
    versions = {"explainkit": __version__, "python": python_version()}
    for name in ("torch", "numpy", "scikit-learn", *extra):
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions
