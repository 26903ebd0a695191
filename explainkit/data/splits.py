"""Train, validation and test splits that do not depend on the order of the rows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from explainkit.data.dataset import SPLITS
from explainkit.data.task import Task

DEFAULT_SHARES = (0.8, 0.1, 0.1)


def split_by_group(
    groups: Sequence[str], strata: Sequence[int], shares: Sequence[float] = DEFAULT_SHARES
) -> np.ndarray:
    """[G] the part that each graph goes to. Groups stay whole, and each part gets every stratum.

    Groups that are large enough to swamp a small part are placed first, and the others in the
    order of their hash. Each goes to the part that most lacks its rarest stratum.
    """
    members: dict[str, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    totals = Counter(strata)
    swamping = max(len(groups) * min(shares) / 4, 1)

    def rarest(group: str) -> tuple[int, int]:
        return min((totals[strata[i]], strata[i]) for i in members[group])

    def turn(group: str) -> tuple[int, int, bytes]:
        size = len(members[group])
        digest = hashlib.sha256(group.encode(errors="replace")).digest()
        return (-size if size > swamping else 0), rarest(group)[0], digest

    held: list[Counter[int]] = [Counter() for _ in shares]
    parts = np.zeros(len(groups), np.int64)
    waiting = Counter(s for rows in members.values() for s in {strata[i] for i in rows})
    for group in sorted(members, key=turn):
        brings, stratum = Counter(strata[i] for i in members[group]), rarest(group)[1]
        # A stratum's last groups are reserved for the parts that still have none of it.
        candidates = list(range(len(shares)))
        for scarce in sorted(brings, key=lambda s: (totals[s], s), reverse=True):
            lacking = [part for part, counts in enumerate(held) if not counts[scarce]]
            candidates = lacking if waiting[scarce] <= len(lacking) else candidates
        part = min(
            candidates,
            key=lambda p: (
                (held[p][stratum] + brings[stratum] / 2) / (shares[p] * totals[stratum])
                + max((held[p].total() + brings.total()) / (shares[p] * len(groups)) - 1, 0)
            ),
        )
        held[part] += brings
        waiting.subtract(brings.keys())
        parts[members[group]] = part
    return parts


def strata_of(y: np.ndarray, task: Task) -> list[int]:
    """[G] what to balance across splits: the class, or among several tasks the rarest one held."""
    if task.kind == "regression":
        return [0] * len(y)
    if task.kind != "multilabel":
        return [int(code) for code in np.nan_to_num(y[:, 0], nan=-1)]
    held = np.concatenate([y == 0, y == 1], 1)
    return [int(code) for code in np.where(held, held.sum(0), np.inf).argmin(1)]


def as_splits(parts: np.ndarray) -> dict[str, Tensor]:
    """Positions per split, from each graph's split number; -1 is in none."""
    return {name: torch.from_numpy(np.flatnonzero(parts == i)) for i, name in enumerate(SPLITS)}
