"""scikit-learn's handwritten digits."""

from pathlib import Path

import torch

from uqbench import ArrayImages, Data, Dataset, Split, hookimpl, numbered

_BRIGHTEST = 16


class Digits(Dataset):
    """1,797 handwritten digits of 8 x 8 pixels. It needs no download."""

    name = "digits"
    public = True
    citation = "Alpaydin and Kaynak 1998, UCI Optical Recognition of Handwritten Digits"

    def load(self, root: Path) -> Data:
        from sklearn.datasets import load_digits

        digits = load_digits()
        pixels = torch.from_numpy(digits.images * 255 / _BRIGHTEST).round().byte()[:, None]
        labels = torch.from_numpy(digits.target).long()
        pool = Split(numbered("digits", len(labels)), labels, ArrayImages(pixels))
        return Data({"all": pool}, classes=list("0123456789"))


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Digits]
