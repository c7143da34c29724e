"""Data sets, their readers, and the loader that makes batches of them."""

from singa_like.data.batch import Batch
from singa_like.data.dataset import Dataset, combine, concatenate
from singa_like.data.geometry import CenterCrop, Flip, RandomCrop, Resize, Rotate, Shear, Translate
from singa_like.data.loader import Loader
from singa_like.data.objects import as_dataset, from_arrays
from singa_like.data.readers.cifar import from_cifar10
from singa_like.data.readers.hdf5 import from_hdf5
from singa_like.data.readers.idx import from_idx
from singa_like.data.readers.images import from_images
from singa_like.data.readers.numpy_files import from_npy, from_npz
from singa_like.data.readers.sample_lists import from_sample_list
from singa_like.data.readers.tables import from_csv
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
    "from_cifar10",
    "from_csv",
    "from_hdf5",
    "from_idx",
    "from_images",
    "from_npy",
    "from_npz",
    "from_sample_list",
]
