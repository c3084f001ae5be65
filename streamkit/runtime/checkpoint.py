"""The entry that ties a task's state to its positions, and to the pipeline that made it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from streamkit.api import Positions, Store, UsageError, named
from streamkit.codec import DamagedStateError, seal, unreadable_state, unseal
from streamkit.config.pipeline import Pipeline
from streamkit.windows import format_size

ENTRY = "checkpoint"
VERSION = 2
"""The version of all of a task's entries. A release refuses a higher one, and the engine migrates version 1."""


class Checkpoint(NamedTuple):
    """How far a task has come."""

    positions: Positions | None
    """`None` for a task that has no state."""
    records: int
    """The records that the task has committed, over all runs."""
    fruitless: dict[str, int]
    """The summaries that have not yet taken a record, each with the number of records that gave it nothing."""

    @classmethod
    def read(cls, stored: Mapping[str, bytes], pipeline: Pipeline) -> Self:
        """Raises `UsageError` if the state is not this pipeline's."""
        new = cls(None, 0, dict.fromkeys(pipeline.summaries, 0))
        if not stored:
            return new
        content = _unsealed(stored)
        then, now = content["pipeline"], fingerprint(pipeline)
        if then["time"] and now["time"]:  # A time zone may be mended, since the run itself advises that.
            for side in (then, now):
                side["time"].pop("timezone", None)
        if content["records"]:
            _refuse_changes(then, now)
            fruitless = {name: count for name, count in content["fruitless"].items() if name in pipeline.summaries}
            return cls(content["positions"], content["records"], fruitless)
        # With no record committed, a pipeline may still be mended. But an unbounded source may have begun at its end,
        # and may have other tasks that did commit records, so its positions and its division into tasks must stand.
        if not content.get("unbounded", "topic" in then["source"]):  # Release 0.1.0 did not store this.
            return new
        partitioned = {pipeline.source.connector.partitioned_by(named(side["key"])) for side in (then, now)}
        if then["source"] != now["source"] or len(partitioned) > 1:
            _refuse_changes(then, now)
        return cls(content["positions"], 0, new.fruitless if content["fruitless"] else {})

    def sealed(self, pipeline: Pipeline) -> bytes:
        about = {"pipeline": fingerprint(pipeline), "unbounded": not pipeline.source.connector.bounded}
        return seal({"version": VERSION, **about, **self._asdict()})


async def peek_positions(store: Store, task: int) -> Positions | None:
    entry = await store.peek(task, ENTRY)
    return _unsealed({ENTRY: entry})["positions"] if entry else None


def fingerprint(pipeline: Pipeline) -> dict[str, Any]:
    """What the state depends on. The addresses of brokers and the place of the pipeline's folder may change."""
    window = pipeline.window
    if window and window.size:
        span = {"size": window.size, "step": window.step or window.size}
        span |= {"timezone": window.timezone} if window.timezone else {}
    else:
        span = {"records": window.records} if window and window.records else {}
    return {
        "source": pipeline.source.connector.identity(),
        "key": pipeline.key,
        "time": pipeline.time and pipeline.time.model_dump(exclude_none=True),
        "window": span or None,
    }


def _unsealed(stored: Mapping[str, bytes]) -> dict[str, Any]:
    try:
        content: dict[str, Any] = unseal(stored[ENTRY])
    except (KeyError, DamagedStateError) as error:
        cause = "it has no checkpoint" if isinstance(error, KeyError) else error
        raise unreadable_state(cause) from error
    if content["version"] > VERSION:
        raise UsageError("the stored state is from a newer streamkit; upgrade, or start anew with `streamkit reset`")
    return content


def _refuse_changes(then: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := [name for name in now if then[name] != now[name]]:
        differences = "; ".join(f"{name} was {_spelt(then[name])}, and is now {_spelt(now[name])}" for name in changed)
        raise UsageError(
            f"the stored state does not fit this pipeline: {differences}. Change it back, "
            "or forget the state and positions with `streamkit reset`"
        )


def _spelt(setting: Any) -> str:
    if isinstance(setting, dict) and "size" in setting:
        size, step = format_size(setting["size"]), format_size(setting["step"])
        zone = f" in {setting['timezone']}" if "timezone" in setting else ""
        return size + zone if size == step else f"{size} in steps of {step}"
    return "not set" if setting is None else json.dumps(setting, ensure_ascii=False)
