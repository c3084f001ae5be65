"""What the first use of each type costs, while it compiles its kernels."""

import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.harness import Figure, best_of, command

_START = "import numpy, streamkit, streamkit_neighbors; random = numpy.random.default_rng(0).random; "
_SUMMARIZE = "s = streamkit.summarizer({}); s.update(random({})); s.summary()"
_SLIDE = "t, p = streamkit_neighbors.CoverTree(), random((20_000, {})); t.delete(t.insert(p)[:1000]); t.query(p, 5)"
_ARCHIVE = (
    "import pyarrow; data = pyarrow.table({'t': 1.7e9 + numpy.arange(50_000), 'v': random(50_000)}); "
    "pipeline = {'time': 't', 'summaries': {'all': {'type': 'archive', 'value': 'v', 'tolerance': 'auto'}}}; "
    "streamkit.query(streamkit.run(pipeline, data=data), every='1h')"
)
_ROWS = "streamkit.summarizer({}).update(random((20_000, 2)))"
USES = {
    "`archive`, with a query": _ARCHIVE,
    "`max-error`": _SUMMARIZE.format("'max-error', buckets=16", 50_000),
    "`v-optimal`": _SUMMARIZE.format("'v-optimal', buckets=16", 50_000),
    "`segments`": "streamkit.summarizer('segments', tolerance=0.4, shape='linear').update(random(50_000))",
    "`k-center`": _SUMMARIZE.format("'k-center', k=8", (50_000, 8)),
    "`k-median`": _SUMMARIZE.format("'k-median', k=8", (50_000, 8)),
    "the cover tree in the plane": _SLIDE.format(2),
    "the cover tree in 4 dimensions": _SLIDE.format(4),
    "`neighbors`": _ROWS.format("'neighbors', nearest=5, keep=5000"),
    "`dedup`": _ROWS.format("'dedup', within=0.001, keep=5000"),
}


def run() -> Iterator[Figure]:
    for name, program in USES.items():
        with TemporaryDirectory() as cache:
            arguments = ["env", f"NUMBA_CACHE_DIR={cache}", sys.executable, "-c", _START + program]
            first, again = (best_of(lambda arguments=arguments: command(arguments), 1)[0] for _ in range(2))
        detail = f"{first:.3g} s, then {again:.3g} s"
        yield Figure(f"Seconds to compile {name}", "", first - again, None, None, detail, True, "growth")
