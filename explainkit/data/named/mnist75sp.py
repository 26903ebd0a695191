"""MNIST-75sp (Knyazev et al. 2019): each digit as a graph of at most 75 SLIC superpixels."""

import gzip
import hashlib
import os
from pathlib import Path

import numpy as np

from explainkit.data.cache import cached_arrays
from explainkit.data.dataset import Dataset, GraphArrays, Record, consecutive_splits, pack
from explainkit.data.download import fetch, read_or_download
from explainkit.data.features import Features
from explainkit.data.task import Task
from explainkit.errors import ExplainkitError
from explainkit.progress import progress

_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
_FILES = tuple(
    f"{part}-{content}-ubyte.gz"
    for part in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
)
_SIDE = 28
_MOST_SUPERPIXELS = 75
_FIRST_REQUEST = 95
_TEST_NOISE = 0.4


def load(data_dir: Path | None = None, graphs: int = 5000) -> Dataset:
    """`graphs` training graphs, and a fifth as many each for validation and test."""
    url = os.environ.get("EXPLAINKIT_MNIST_URL", _URL).rstrip("/")

    def download(folder: Path) -> None:
        for file in _FILES:
            fetch(f"{url}/{file}", folder / file)

    remedy = f"Put {', '.join(_FILES)} from {url}/ in {data_dir or 'DIR'}/mnist/" + (
        "." if data_dir else ", and give --data-dir DIR."
    )
    pixels, digits, test_pixels, test_digits = read_or_download(
        "mnist", data_dir, lambda at: [_read_idx(at / file) for file in _FILES], download, remedy
    )
    held_out = graphs // 5
    if not 0 < held_out <= min(len(test_digits), len(digits) - graphs):
        raise ExplainkitError(
            f"MNIST cannot supply {graphs} training graphs. Ask for another count."
        )
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(digits))[: graphs + held_out]
    images = np.concatenate([pixels[chosen], test_pixels[:held_out]])
    labels = np.concatenate([digits[chosen], test_digits[:held_out]])

    key = f"mnist75sp-{hashlib.sha256(images.tobytes()).hexdigest()[:16]}"
    segmented = cached_arrays(key, lambda: _segment(images))
    arrays, records = [], []
    for i, nodes in enumerate(np.split(segmented["nodes"], segmented["sizes"].cumsum()[:-1])):
        intensity, centre = nodes[:, :1], nodes[:, 1:]
        noise = rng.normal(0, _TEST_NOISE if i >= len(chosen) else 0, (len(nodes), 3))
        x = np.concatenate([intensity + noise, centre], 1).astype(np.float32)
        arrays.append(GraphArrays(x, *_edges(centre)))
        # Image rows run downwards, and positions upwards.
        positions = np.stack([centre[:, 1], 1 - centre[:, 0]], 1)
        records.append(Record(f"digit{i}", truth=intensity.T > 0, positions=positions))
    return Dataset(
        "mnist75sp",
        pack(arrays, labels[:, None]),
        records,
        Features("graph", 5, 1),
        Task("multiclass", ("digit",), (tuple(range(10)),)),
        consecutive_splits([graphs, held_out, held_out]),
        "images",
    )


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _segment(images: np.ndarray) -> dict[str, np.ndarray]:
    parts = []
    with progress("Superpixels", len(images)) as advance:
        for image in images:
            parts.append(_superpixels(image / 255))
            advance()
    return {"nodes": np.concatenate(parts), "sizes": np.array([len(part) for part in parts])}


def _superpixels(image: np.ndarray) -> np.ndarray:
    """[n, 3] mean intensity, then the centroid's row and column as shares of the side."""
    try:
        from skimage.segmentation import slic
    except ImportError as error:
        raise ExplainkitError(
            "Building mnist75sp needs scikit-image. Install it with `pip install scikit-image`."
        ) from error
    from skimage.util import regular_grid

    tried = set()
    for request in range(_FIRST_REQUEST, 0, -1):
        # SLIC sees the request only through its starting grid, which many requests share.
        if (grid := str(regular_grid((1, *image.shape), request))) in tried:
            continue
        tried.add(grid)
        segments = slic(image, request, compactness=0.25, channel_axis=None)
        owner = np.unique(segments.ravel(), return_inverse=True)[1]
        if owner.max() < _MOST_SUPERPIXELS:
            break
    columns = (image, *np.indices(image.shape) / _SIDE)
    sums = np.stack([np.bincount(owner, column.ravel()) for column in columns], 1)
    return np.asarray(sums / np.bincount(owner)[:, None], np.float32)


def _edges(centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs whose weight exp(-distance / (0.1 pi)^2) is above 0.1, and those weights."""
    weight = np.exp(-np.linalg.norm(centre[:, None] - centre, axis=2) / (0.1 * np.pi) ** 2)
    np.fill_diagonal(weight, 0)
    return np.stack(np.nonzero(weight > 0.1)), weight[weight > 0.1][:, None].astype(np.float32)
