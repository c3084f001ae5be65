"""The records of the file and Kafka benchmarks: each key reports once a second, and its value is a random walk."""

import numpy as np
import polars as pl

START = 1_700_006_400  # a midnight


def readings(count: int, keys: int) -> pl.DataFrame:
    """The columns `sensor`, `ts` (seconds since the epoch) and `value`, in the order of time."""
    steps = np.random.default_rng(0).normal(size=(count // keys, keys))
    index = pl.int_range(steps.size, eager=True)
    return pl.DataFrame(
        {
            "sensor": "sensor-" + (index % keys).cast(pl.String),
            "ts": START + index // keys,
            "value": steps.cumsum(axis=0).ravel().round(3),
        }
    )
