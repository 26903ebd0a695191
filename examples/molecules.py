"""From a table of molecules to predictions, atom scores and a report."""

import tempfile
from pathlib import Path

from rdkit import Chem, RDConfig

import explainkit

# A stand-in for your assay: molecules that RDKit ships, "active" if they hold a nitro group.
nitro = Chem.MolFromSmarts("[N+](=O)[O-]")
lines = ["name,smiles,activity"]
for entry in (Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi").read_text().splitlines()[:600]:
    smiles, number = entry.split()
    active = Chem.MolFromSmiles(smiles).HasSubstructMatch(nitro)
    lines.append(f"NCI{number},{smiles},{'active' if active else 'inactive'}")
assay = Path(tempfile.mkdtemp()) / "assay.csv"
assay.write_text("\n".join(lines))

model = explainkit.train("c2r", assay, epochs=10)

new = ["Cc1ccc(cc1)[N+](=O)[O-]", "CC(=O)Oc1ccccc1C(=O)O"]
for row in explainkit.predict(model, new):
    print(row["smiles"], row["prediction"], f"{row['probability']:.2f}")

scores = explainkit.explain(model, new[:1], explainers=["rationale"])[0].scores["rationale"]
print("most important atoms:", sorted(scores.nodes.argsort()[-3:].tolist()))

explainkit.report(model, out="molecules.html")
