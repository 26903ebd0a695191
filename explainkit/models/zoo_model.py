"""A model of the zoo. It works offline: absent data is downloaded only if --data names it."""

from typing import Any

import torch

from explainkit import files, zoo
from explainkit.data.dataset import Dataset
from explainkit.data.named import ogb
from explainkit.errors import ExplainkitError, log
from explainkit.files import PathLike
from explainkit.models.trained import TrainedModel
from explainkit.training.checkpoint import read_checkpoint

_STAND_IN_STEP = 5


class ZooModel(TrainedModel):
    def __init__(self, name: str, device: torch.device) -> None:
        path = zoo.checkpoint_path(name)
        super().__init__(read_checkpoint(path), device, path)
        self.name, self.entry = zoo.PREFIX + name, zoo.manifest()[name]

    def own_data(self, data_dir: PathLike | None = None) -> Dataset:
        if self._lacks_data(data_dir):
            name = self.entry["dataset"]
            raise ExplainkitError(
                f"{self.name} ships without its data, {name}. Give --smiles, --data FILE, "
                f"or --data {name} to download it."
            )
        return super().own_data(data_dir)

    def stand_in_data(self, data_dir: PathLike | None = None) -> Dataset | None:
        if not self._lacks_data(data_dir):
            return None
        from explainkit.data.named import nci

        name = self.entry["dataset"]
        log.info(
            "%s is not on this machine, so the report explains RDKit's NCI molecules, without "
            "labels. --data %s downloads it.",
            *(name, name),
        )
        return nci.unlabelled(_STAND_IN_STEP)

    def describe(self) -> dict[str, Any]:
        keys = ("summary", "dataset", "command", "figures", "data_credit", "limits")
        return super().describe() | {"stored": {key: self.entry[key] for key in keys}}

    def _lacks_data(self, data_dir: PathLike | None) -> bool:
        if self._dataset is not None or not self.entry["needs_download"]:
            return False
        return not ogb.is_at_hand(self.entry["dataset"], files.data_dir(data_dir))
