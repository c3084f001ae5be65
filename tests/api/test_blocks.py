import numpy as np
import pytest

import streamkit
from streamkit.api import BlockSummarizer, Summary, UnsupportedError, ValueSettings
from tests.engine.recording import registry_of


class Cuts(BlockSummarizer):
    name = "cuts"
    settings_model = ValueSettings
    block_records = 3000

    def __init__(self, settings):
        super().__init__(settings)
        self.blocks = []

    def take(self, block):
        self.blocks.append([block.first, block.data[0], block.data[-1], block.ids[-1]])

    def report(self):
        return Summary(self.taken, {"blocks": self.blocks})

    def dump_blocks(self):
        return {"blocks": self.blocks}

    def restore_blocks(self, state):
        self.blocks = state["blocks"]


REGISTRY = registry_of(Cuts)


def test_blocks_are_cut_at_fixed_positions_whatever_the_batches(rng):
    stream = streamkit.summarizer("cuts", registry=REGISTRY)
    for part in np.split(np.arange(10_000), np.sort(np.r_[3000, 3000, rng.integers(10_000, size=20)])):
        stream.update(part, ids=part)
        stream.summary()
        stream = streamkit.restore(stream.dump(), registry=REGISTRY)
    lasts = {0: 2999, 3000: 5999, 6000: 8999, 9000: 9999}
    assert stream.summary().result["blocks"] == [[first, first, last, str(last)] for first, last in lasts.items()]


def test_a_type_that_cannot_absorb_says_so_even_while_all_is_staged():
    first, second = (streamkit.summarizer("cuts", registry=REGISTRY) for _ in range(2))
    second.update([1], ids=["a"])
    with pytest.raises(UnsupportedError):
        first.merge(second)
