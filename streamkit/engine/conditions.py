"""`where`, applied to a batch."""

from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from streamkit.batch import Batch, Indexes, Numbers, Texts
from streamkit.config.sections import Choice, Range
from streamkit.config.where import numbers_among


def passing(batch: Batch, field: str, condition: Range | list[Choice]) -> tuple[NDArray[np.bool_], dict[str, Indexes]]:
    """The rows that pass, and those of which it cannot be told, by cause."""
    numbers, texts = batch.columns.get(("number", (field,))), batch.columns.get(("text", (field,)))
    if isinstance(condition, Range):
        assert isinstance(numbers, Numbers)
        low = -np.inf if condition.min is None else condition.min
        high = np.inf if condition.max is None else condition.max
        return (numbers.values >= low) & (numbers.values <= high), numbers.invalid
    assert isinstance(texts, Texts)
    spelt = {normalize("NFC", choice) for choice in condition if isinstance(choice, str)}  # ü has two spellings
    truths = {str(choice).lower() for choice in condition if isinstance(choice, bool)}
    chosen = [normalize("NFC", name) in spelt or (bool(truths) and name.lower() in truths) for name in texts.names]
    passed = np.array([*chosen, None in condition])[texts.codes]
    if wanted := numbers_among(condition):
        assert isinstance(numbers, Numbers)
        passed |= np.isin(numbers.values, wanted)
    return passed, texts.invalid
