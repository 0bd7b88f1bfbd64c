"""Read a COCO result file as a table with one row for each image."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from uqbench import CocoResults, InputError, Table, read_annotations, read_json

from ._matching import SCORE, padded


def results_table(source: object, annotations: Path | None) -> Table:
    """Return the columns `file`, `detections` and, with annotations, `labels`.

    Every annotated image has a row. Without annotations only those with a detection are known.
    """
    title = str(source) if isinstance(source, str | Path) else "the results"
    by_image = defaultdict(list)
    for one in read_json(source, CocoResults):
        by_image[one.image_id].append([*one.bbox, one.category_id, one.score])
    known = read_annotations(annotations) if annotations else None
    if known and (strangers := by_image.keys() - set(known.ids)):
        raise InputError(f"{title} has image_id {min(strangers)!r}, which {annotations} lacks")
    ids = known.ids if known else list(by_image)
    if not ids:
        raise InputError(f"{title} holds no detections")
    detections = padded([torch.tensor(by_image[one]).reshape(-1, SCORE + 1) for one in ids])
    columns = {"file": np.array(known.files if known else ids, object)}
    if known:
        detections[..., :4] /= known.sizes.repeat(1, 2)[:, None]
        columns["labels"] = known.boxes.numpy()
    return Table(title, columns | {"detections": detections.numpy()}, np.arange(len(ids)), "image")
