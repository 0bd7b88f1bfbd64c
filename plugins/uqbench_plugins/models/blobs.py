"""A detector that needs no training, for the offline preset."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from uqbench import Model, Shape, hookimpl

_THRESHOLD, _FEWEST_PIXELS = 0.46, 6


class BlobDetector(Model):
    """Boxes each bright patch of a smoothed channel. Channel c is category c + 1."""

    name = "blob-detector"

    @property
    def supplied(self) -> bool:
        return True

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        return _Blobs()


class _Blobs(nn.Module):
    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        from scipy import ndimage

        found = []
        for image in avg_pool2d(images.float(), 3, 1, 1, count_include_pad=False).cpu().numpy():
            rows = []
            for category, channel in enumerate(image, 1):
                patches, _ = ndimage.label(channel > _THRESHOLD)
                for y, x in ndimage.find_objects(patches):
                    if (box := channel[y, x]).size >= _FEWEST_PIXELS:
                        # Large, evenly bright boxes score high.
                        evidence = (box.mean() - _THRESHOLD + 0.05) * box.size**0.5
                        rows.append(
                            [x.start, y.start, x.stop, y.stop, category, 4 * evidence - 2.5]
                        )
            table = images.new_tensor(rows, dtype=torch.float32).reshape(-1, 6)
            found.append(
                {"boxes": table[:, :4], "labels": table[:, 4], "scores": table[:, 5].sigmoid()}
            )
        return found


@hookimpl
def uqbench_models() -> list[type[Model]]:
    return [BlobDetector]
