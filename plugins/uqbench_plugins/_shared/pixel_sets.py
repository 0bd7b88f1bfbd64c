"""Which pixels a segmentation's sets have to cover."""

from torch import Tensor
from torch.nn.functional import interpolate


def at_true_class(maps: Tensor, labels: Tensor) -> Tensor:
    """Read one image's classes x h x w `maps` at the true class of each pixel that counts.

    Void pixels do not count. With two classes, neither does the background.
    """
    if maps.shape[1:] != labels.shape:
        maps = interpolate(maps[None].float(), labels.shape, mode="nearest-exact")[0]
    labels = labels.to(maps.device)
    values = maps.gather(0, labels.clamp(0, len(maps) - 1)[None])[0]
    return (values * (labels < len(maps)))[labels >= first_class(len(maps))]


def first_class(classes: int) -> int:
    """Return the first class that counts."""
    return int(classes == 2)
