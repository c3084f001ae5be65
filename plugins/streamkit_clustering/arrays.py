"""Names that the kernels share with the rest. An edit of this module recompiles them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Arrays = tuple[NDArray[Any], ...]
"""Room that Python makes for a kernel. A kernel that allocates must count references, and is slower to compile."""

FLOAT32_ERROR = 6e-5
"""The largest relative error of a distance that is taken from a float32 copy of the points."""

CENTER, COUNT, CHEAPEST = range(3)
"""The columns of a ball's links in `k-center`."""

Table = tuple[Integers, Floats, Integers]
"""A row for each copy of `k-center`'s algorithm: the links and radii of its balls, and how many are in use."""
