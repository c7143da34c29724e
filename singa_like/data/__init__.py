"""Data sets, their readers, and the loader that makes batches of them."""

from singa_like.data.batch import Batch
from singa_like.data.dataset import Dataset, combine, concatenate
from singa_like.data.geometry import CenterCrop, Flip, RandomCrop, Resize, Rotate, Shear, Translate
from singa_like.data.loader import Loader
from singa_like.data.objects import as_dataset, from_arrays
from singa_like.data.transforms import Normalize, Transform

__all__ = [
    "Batch",
    "CenterCrop",
    "Dataset",
    "Flip",
    "Loader",
    "Normalize",
    "RandomCrop",
    "Resize",
    "Rotate",
    "Shear",
    "Transform",
    "Translate",
    "as_dataset",
    "combine",
    "concatenate",
    "from_arrays",
]
