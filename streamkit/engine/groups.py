"""A batch's rows, sorted once by key."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.batch import Indexes


@dataclass(frozen=True, slots=True)
class Groups:
    keys: list[str | None]
    """Each group's key. On a live source a key that fell silent and came back within the batch has several groups."""
    codes: NDArray[Any]
    """Each row's group."""
    order: Indexes
    """The rows by group, and in their own order within one."""
    sizes: Indexes

    @classmethod
    def of(cls, keys: list[str | None], codes: NDArray[Any]) -> "Groups":
        if len(keys) == 1:
            return cls(keys, codes, np.arange(len(codes)), np.array([len(codes)]))
        narrow = codes.astype(np.min_scalar_type(len(keys)))  # up to 16 bits, NumPy sorts by radix
        return cls(keys, codes, np.argsort(narrow, kind="stable"), np.bincount(codes, minlength=len(keys)))

    def without(self, dropped: NDArray[np.bool_]) -> "Groups":
        if not dropped.any():
            return self
        order = self.order[~dropped[self.order]]
        return Groups(self.keys, self.codes, order, np.bincount(self.codes[order], minlength=len(self.keys)))
