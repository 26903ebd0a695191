"""A method whose runs the tests can hold, count and kill. It talks through the folder $GATE."""

import os
import time
import uuid
from pathlib import Path

import torch

import explainkit
from explainkit.methods.plain import Plain
from explainkit.runtime import derive_seed

FIRST_SEED = derive_seed(0, "start")


@explainkit.register_method("held")
class Held(Plain):
    def start_training(self, graphs):
        gate, node = Path(os.environ["GATE"]), os.environ.get("NODE", "local")
        (gate / f"started-{node}-{os.getpid()}-{uuid.uuid4().hex}").touch()
        first = (gate / "first passes").exists() and torch.initial_seed() == FIRST_SEED
        while (gate / "closed").exists() and not first:
            time.sleep(0.05)
