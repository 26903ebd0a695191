"""Train the models of the zoo, and write their manifest.

python benchmarks/build_zoo.py [NAME ...]

Each is trained by the command that the manifest records, on one thread. All are trained by default.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import torch

import explainkit
from explainkit.files import resource_dir
from explainkit.runtime import hardware
from explainkit.training.checkpoint import read_checkpoint

ZOO = resource_dir("models_zoo")
RECIPES = tomllib.loads(Path(__file__).with_name("zoo.toml").read_text("utf-8"))
# Caffeine, paracetamol, diazepam, glucose and zidovudine.
PROBES = [
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(=O)Nc1ccc(O)cc1",
    "CN1C(=O)CN=C(c2ccccc2)c2cc(Cl)ccc21",
    "OCC1OC(O)C(O)C(O)C1O",
    "Cc1cn(C2CC(N=[N+]=[N-])C(CO)O2)c(=O)[nH]c1=O",
]


def train(command: str, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, "-m", *shlex.split(command), "--device=cpu"]
        subprocess.run(words, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
        checkpoint = read_checkpoint(Path(folder, "ckpt.pt"))
    checkpoint.data["recipe"].pop("data_dir", None)
    checkpoint.save(destination)


def entry(name: str, recipe: dict) -> dict:
    path = ZOO / f"{name}.pt"
    train(recipe["command"], path)
    model = explainkit.load(path, device="cpu")
    run, figures = model.checkpoint, explainkit.evaluate(model, explainers="rationale")
    rationale, molecular = figures["explainers"]["rationale"], run.data["domain"] == "molecules"
    rows = explainkit.predict(model, PROBES if molecular else None)[: len(PROBES)]
    keys = ("smiles" if molecular else "id", "prediction", "probability")
    return {
        "name": name,
        **recipe,
        "file": path.name,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "method": run.method,
        "dataset": run.data["name"],
        "needs_download": run.data["name"].startswith("mol"),
        "hardware": hardware(model.device),
        "figures": {
            "split": figures["split"],
            "graphs": figures["graphs"],
            "prediction": rounded(figures["prediction"], "accuracy", "roc_auc"),
            "rationale": rounded(rationale, "precision_at_5", "node_auc"),
        },
        "predictions": [{key: row[key] for key in keys} for row in rows],
    }


def rounded(figures: dict, *keys: str) -> dict:
    return {key: round(figures[key], 4) for key in keys if figures[key] is not None}


def main() -> None:
    torch.set_num_threads(1)
    path = ZOO / "manifest.json"
    stored = json.loads(path.read_text("utf-8")) if path.exists() else []
    entries = {each["name"]: each for each in stored}
    for name in sys.argv[1:] or RECIPES:
        entries[name] = entry(name, RECIPES[name])
        # A model that was not trained now still gets its latest description.
        listed = [
            entries[each] | recipe | {"command": entries[each]["command"]}
            for each, recipe in RECIPES.items()
            if each in entries
        ]
        path.write_text(json.dumps(listed, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    main()
