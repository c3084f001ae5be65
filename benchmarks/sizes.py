"""Draws the ladder's state beside the paper's bounds: `python -m benchmarks.sizes docs/state-size.svg`."""

import sys
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

import streamkit
from benchmarks.ladder import small_blocks

EPSILONS = np.geomspace(0.5, 0.005, 7)
SIZES = (4, 16, 64)


def state_bytes(kind: str, shape: tuple[int, ...], **settings: Any) -> int:
    """After a random walk, in blocks so small that records which wait for theirs add next to nothing."""
    with small_blocks(16):
        stream = streamkit.summarizer(kind, **settings)
        stream.update(np.random.default_rng(1).normal(size=(1024, *shape)).cumsum(axis=0))
    return len(stream.dump())


def draw(path: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    histograms, centers = figure.subplots(1, 2, sharey=True)
    for axes, kind, setting, letter, shape in (
        (histograms, "max-error", "buckets", "B", ()),
        (centers, "k-center", "k", "k", (3,)),
    ):
        for size in SIZES:
            found = [state_bytes(kind, shape, epsilon=epsilon, **{setting: size}) for epsilon in EPSILONS]
            axes.loglog(size / EPSILONS, found, "o-", markersize=3, label=f"{letter} = {size}")
        axes.set(title=kind + (", 3 dimensions" if shape else ""), xlabel=f"{letter} / ε")
    x = np.geomspace(SIZES[0] / EPSILONS[0], SIZES[-1] / EPSILONS[-1])
    histograms.loglog(x, x / np.log2(x) / 8, "k--", label="Theorem 7: B / (ε log(B/ε)) bits")
    centers.loglog(x, 24 * x, "k--", label="Theorem 8: k / ε points, where ε ≈ 1 / k")
    histograms.set(ylabel="bytes of dump()", ylim=(0.1, 1e9))
    histograms.legend(fontsize="small", loc="upper left")
    centers.legend(fontsize="small", loc="lower right")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(sys.argv[1])
