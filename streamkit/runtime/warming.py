"""Compiles kernels ahead of their use, by running the summaries that plugins name on made-up records."""

import logging
import multiprocessing
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import numpy as np
import pyarrow as pa

from streamkit.api import StreamkitError
from streamkit.config.connectors import DEFAULT_SINK
from streamkit.config.load import build
from streamkit.connectors.memory import TableSource
from streamkit.registry import Registry, installed
from streamkit.runtime.runner import Runner

RECORDS = 20_000
_DIMENSIONS = 64


def warm_up(types: Sequence[str]) -> None:
    """Compiles the kernels of some types, or with none of everything, and prints how long each took.

    The types of one package share kernels, so they take turns, while different packages compile side by side.
    """
    from numba import config

    packages = list(dict.fromkeys(package for package, _, _ in _warm_ups(installed(), types)))
    processes = min(len(packages), config.NUMBA_NUM_THREADS)
    if processes <= 1:
        for package in packages:
            _warm_up_package(types, package)
        return
    ignoring_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), *ignoring_ctrl_c) as pool:
        try:
            for job in as_completed([pool.submit(_warm_up_package, types, package) for package in packages]):
                job.result()
        except BrokenProcessPool:
            raise StreamkitError("a compiling process died; if memory is short, set NUMBA_NUM_THREADS=1") from None
        except BaseException:
            for process in multiprocessing.active_children():  # They would otherwise go on for minutes.
                process.terminate()
            raise


def _warm_up_package(types: Sequence[str], package: str) -> None:
    log = logging.getLogger("streamkit")  # What the made-up pipelines log is of no interest.
    log.addHandler(logging.NullHandler())
    log.setLevel(logging.ERROR)
    for own, name, work in _warm_ups(installed(), types):
        if own == package:
            start = time.monotonic()
            work()
            sys.stderr.write(f"{name} ... {time.monotonic() - start:.0f} s\n")


def _warm_ups(registry: Registry, types: Sequence[str]) -> Iterator[tuple[str, str, Callable[[], None]]]:
    """Each piece of work, after its Python package and its name."""
    for name in types:
        registry.types.find(name)
    by_type: defaultdict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for offer in registry.warm_ups:
        if not callable(offer):
            by_type[offer["type"]].append(offer)
        elif not types:
            yield _package_of(offer), offer.__name__.strip("_").replace("_", " "), offer
    for name, summaries in by_type.items():
        if name in types or not types:
            yield _package_of(registry.types.find(name).declared), name, partial(_run, summaries, registry)


def _package_of(definition: Any) -> str:
    return str(definition.__module__.partition(".")[0])


def _run(summaries: list[Mapping[str, Any]], registry: Registry) -> None:
    """A long series in a bounded run, and then long and short series in an unbounded one, take different paths."""
    named = {f"s{number}": summary for number, summary in enumerate(summaries)}
    common = {"time": "time", "summaries": named, "sink": {DEFAULT_SINK: "out.jsonl"}, "http": False}
    for more in ({}, {"key": "key", "window": "4h"}):
        with tempfile.TemporaryDirectory() as folder:
            path, source = Path(folder, "warm.yaml"), TableSource(_records())
            pipeline = build(common | more, path, live=bool(more), registry=registry, source=source)
            anyio.run(Runner(pipeline, drain=True).run)


def _records() -> Any:
    rng, numbers = np.random.default_rng(0), np.arange(RECORDS)
    x, y = rng.uniform(0.1, 1, (2, RECORDS)).round(4)
    vectors = pa.FixedSizeListArray.from_arrays(rng.uniform(0.1, 1, RECORDS * _DIMENSIONS), _DIMENSIONS)
    keys = np.where(numbers % 10, numbers % 2, 2 + numbers // 10 % 100)
    times = 1_700_000_000 + numbers + rng.integers(5, size=RECORDS)  # They are a little out of order, as real ones are.
    times[-10:] -= RECORDS  # A few are late.
    return pa.table({"key": keys, "time": times, "x": x, "y": y, "vector": vectors})
