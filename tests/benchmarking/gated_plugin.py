"""A method whose runs the tests can hold, count and kill. It talks through the folder $GATE."""

import os
import time
import uuid
from pathlib import Path

import explainkit
from explainkit.methods.plain import Plain


@explainkit.register_method("held")
class Held(Plain):
    def start_training(self, graphs):
        super().start_training(graphs)
        gate, node = Path(os.environ["GATE"]), os.environ.get("NODE", "local")
        (gate / f"started-{node}-{os.getpid()}-{uuid.uuid4().hex}").touch()
        while (gate / "closed").exists():
            time.sleep(0.05)
