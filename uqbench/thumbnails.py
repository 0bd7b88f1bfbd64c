"""Pick and shrink the test images that a report's gallery shows."""

import io
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from uqbench.images import Images

_EACH = 8
_LARGEST_SIDE = 128


def gallery_rows(table: pd.DataFrame, label: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the errors that a scorer trusts least, and those that it trusts most."""
    loss = table["loss"].to_numpy()
    binary = np.isin(loss, (0, 1)).all()
    errors = np.flatnonzero(loss > (0 if binary else np.quantile(loss, 0.8)))
    rising = errors[np.argsort(table[f"score:{label}"].to_numpy()[errors], kind="stable")]
    half = len(rising) // 2
    return rising[:half][:_EACH], rising[half:][::-1][:_EACH]


def make_thumbnails(images: Images, table: pd.DataFrame, labels: Iterable[str]) -> dict[int, bytes]:
    """Encode every scorer's gallery as PNG files, by row."""
    scored = (label for label in labels if f"score:{label}" in table)
    rows = sorted({int(r) for label in scored for part in gallery_rows(table, label) for r in part})
    if not rows:
        return {}
    unit = images.in_unit_range()
    batches = images.batches(torch.tensor(rows), _EACH, torch.device("cpu"))
    return dict(zip(rows, (_png(one, unit=unit) for b in batches for one in b), strict=True))


def _png(pixels: torch.Tensor, *, unit: bool) -> bytes:
    pixels = pixels[:3] if len(pixels) >= len("RGB") else pixels[:1]
    if not unit:
        pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-12)
    array = (pixels.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    image, file = Image.fromarray(array), io.BytesIO()
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file, "PNG")
    return file.getvalue()
