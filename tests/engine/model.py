"""The rules of keys, windows and time, one record at a time and as plainly as they can be put."""

from collections import defaultdict

from streamkit.api import SECOND


class Model:
    """One summary of `v`. `closed` has (key, window, part, values, missing), and `rejected` (offset, reason)."""

    def __init__(self, pipeline, ordered):
        window = pipeline.window
        self.size, self.records = window and window.size, window and window.records
        self.step = window and (window.step or window.size)
        self.lateness, self.idle, self.ordered = pipeline.lateness, pipeline.idle, ordered
        self.keys, self.silence = {}, defaultdict(int)
        self.closed, self.rejected = [], []

    def arrive(self, record):
        name, time, partition = record["k"], record["t"], record["partition"]
        if time > record["written"] + 3600 * SECOND:
            self.rejected.append((record["offset"], "future"))
            return
        self.silence[partition] = max(self.silence[partition], record["written"])
        if name in self.keys and self.silence[self.keys[name]["partition"]] - self.keys[name]["heard"] >= self.idle:
            self.forget(name)
        key = self.keys.setdefault(name, {"mark": -1e30, "newest": -1e30, "held": [], "open": {}, "taken": 0})
        key.update(partition=partition, heard=self.silence[partition])
        windows = [start for start in self.windows_of(time) if not self.size or start + self.size > key["mark"]]
        if isinstance(record["v"], str):
            self.rejected.append((record["offset"], "invalid"))
        elif not windows:
            self.rejected.append((record["offset"], "late"))
        elif not self.ordered:
            self.take(name, record, windows)
        elif record["v"] is not None and time < key["newest"]:
            self.rejected.append((record["offset"], "late"))
        else:
            key["held"].append((record, windows))
        key["mark"] = max(key["mark"], min(time, record["written"]) - self.lateness)
        self.release(name, key["mark"])

    def windows_of(self, time):
        if not self.size:
            return [0]
        last = time - time % self.step
        return sorted(range(last, time - self.size, -self.step))

    def release(self, name, mark):
        key = self.keys[name]
        key["held"].sort(key=lambda item: item[0]["t"])
        while key["held"] and key["held"][0][0]["t"] <= mark:
            record, windows = key["held"].pop(0)
            self.take(name, record, windows)
            if record["v"] is not None:
                key["newest"] = record["t"]
        for start in sorted(key["open"]):
            if self.size and start + self.size <= mark:
                self.close(name, start)

    def take(self, name, record, windows):
        key = self.keys[name]
        for start in [key["taken"] // self.records * self.records] if self.records else windows:
            pane = key["open"].setdefault(start, [f"{record['partition']}@{record['offset']}", [], 0])
            if record["v"] is None:
                pane[2] += 1
                continue
            pane[1].append(record["v"])
            key["taken"] += 1
            if len(pane[1]) == self.records:
                self.close(name, start)

    def close(self, name, start):
        self.closed.append((name, start, *self.keys[name]["open"].pop(start)))

    def forget(self, name):
        self.release(name, 1e30)
        for start in list(self.keys[name]["open"]):
            self.close(name, start)
        del self.keys[name]

    def drain(self):
        for name in list(self.keys):
            self.forget(name)
