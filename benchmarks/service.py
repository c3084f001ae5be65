"""A running service that reads Kafka."""

import json
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

import streamkit
from benchmarks.harness import STREAMKIT, command
from deploy.kafka.broker import HOST, free_ports
from tests.folder import eventually
from tests.kafka.outside import Outside

SOURCE, PARTITIONS = "readings", 4


class Service:
    """One replica of a pipeline from `SOURCE` to a topic, or to the archive that these further `sections` name."""

    def __init__(self, folder: Path, servers: str, name: str, sections: dict[str, Any]) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._path, self._sink = folder / f"{name}.yaml", f"{name}.out"
        self._archive = folder / sections["sink"]["file"] if "sink" in sections else None
        self._listen, self._names = f"{HOST}:{free_ports(1)[0]}", list(sections["summaries"])
        pipeline = {
            "name": name,
            "source": {"kafka": {"servers": servers, "topic": SOURCE}},
            "key": "kafka.key",
            "time": "ts",
            "sink": {"kafka": {"topic": self._sink}},
            "http": {"listen": self._listen},
        }
        self._path.write_text(json.dumps(pipeline | sections))

    def start(self, *, one_core: bool = False) -> float:
        """The seconds until it has restored every task."""
        began = time.perf_counter()
        pinned = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if one_core else []
        with self._path.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(
                [*pinned, STREAMKIT, "run", self._path], stderr=subprocess.STDOUT, stdout=log
            )
        eventually(lambda: self._get("readyz") is not None, 600)
        return time.perf_counter() - began

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait() == 0, self._path.with_suffix(".log").read_text()

    def peak_bytes(self) -> int:
        """The most memory that the running process has had, on Linux."""
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])

    def stored_bytes(self) -> int:
        """The size of the state on disk, in the broker's topic or in the local folder."""
        size, name = 0, self._path.stem
        for file in self._path.parent.glob(f".streamkit/{name}/*" if self._archive else f"0/data/{name}.state-*/*.log"):
            with suppress(FileNotFoundError):  # Compaction has just replaced it.
                size += file.stat().st_size
        return size

    def files(self) -> int:
        """The number of files in the archive."""
        return len(list(self._archive.iterdir())) if self._archive else 0

    def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families(self._get("metrics"))
        return {sample.name: sample.value for family in families for sample in family.samples}

    def drained(self, kafka: Outside) -> dict[str, int]:
        """The records that each summary stands for, once all windows are closed."""
        command([STREAMKIT, "run", self._path, "--drain"])
        counts = dict.fromkeys(self._names, 0)
        if self._archive:
            return {name: sum(streamkit.query(self._archive, summary=name)["count_low"].to_pylist()) for name in counts}
        for line in (line for line in kafka.lines(self._sink) if line["final"]):
            result = line["result"]
            counts[line["summary"]] += line["count"] if "count" in line else result["last"] - result["first"] + 1
        return counts

    def _get(self, route: str) -> str | None:
        assert self.process.poll() is None, self._path.with_suffix(".log").read_text()
        with suppress(OSError), urlopen(f"http://{self._listen}/{route}", timeout=60) as reply:
            return reply.read().decode()
