"""The one rule by which bad input fails a run, in every mode. It has two parts.

The *error budget* bounds the share of a run's records that are rejected. The *start-up check* finds a new pipeline
whose summaries can use no record, as after a misspelt field. Both judge all tasks of the process together, and only
once these have read all that there is, since one file or partition may hold nothing but bad records. Until then commits
are held back as far as memory allows, so that a pipeline that fails can be mended, and then reads those records again.
"""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from streamkit.api import PollResult, StreamkitError
from streamkit.api.connectors import Mode
from streamkit.batch import Rejection
from streamkit.config.pipeline import Pipeline
from streamkit.engine.output import Output

log = logging.getLogger(__name__)

DEFAULT_SHARE = 0.1
FEW = 5
"""Under the default budget so many rejected records are always allowed, unless they are most of all records."""
EVIDENCE = 1000
"""A service has no end at which to judge it, so it fails only on the evidence of so many records."""
_MOST_CAUSES = 1000


class Spent(NamedTuple):
    """The records that one task has read in this run, and how many of them count against the budget."""

    records: int = 0
    rejected: int = 0


@dataclass(slots=True)
class _TaskView:
    """What is known of one task since it was last restored."""

    spent: Spent
    earlier: int
    """The records that earlier runs committed."""
    fruitless: Counter[str]
    """For each summary that has taken nothing, the records that passed `where` and gave it nothing."""
    filtered: Counter[str] = field(default_factory=Counter)
    polled: bool = False
    caught_up: bool = False


class ErrorRule:
    """Hears of every poll and output, and says when commits must wait and when the run must fail."""

    def __init__(self, pipeline: Pipeline, mode: Mode) -> None:
        self._summaries, self._share, self._mode = set(pipeline.summaries), pipeline.max_rejected, mode
        self._under_globs = {name for name, spec in pipeline.summaries.items() if spec.many}
        self._tasks: dict[int, _TaskView | None] = {}
        self._committed: dict[int, Spent] = {}
        self._unproven: set[str] | None = None
        """The summaries that have never taken a record. It is `None` until a task is restored."""
        self._causes: Counter[tuple[str | None, str]] = Counter()
        """Rejections by summary and message."""
        self._examples: dict[tuple[str | None, str], Rejection] = {}
        self._warned: set[str] = set()

    def assign(self, tasks: frozenset[int]) -> None:
        self._tasks = {task: self._tasks.get(task) for task in tasks}

    def restore(self, task: int, records: int, fruitless: dict[str, int]) -> None:
        """Goes back to a task's last commit. `records` and `fruitless` are those of its checkpoint."""
        if self._mode == "bounded":  # Nothing is committed before the end, so an all-empty field loses nothing.
            self._committed, self._causes, self._examples, fruitless = {}, Counter(), {}, {}
        self._unproven = set(fruitless) if self._unproven is None else self._unproven & set(fruitless)
        if task in self._tasks:
            spent = self._committed.get(task, Spent())
            self._tasks[task] = _TaskView(spent, records - spent.records, Counter(fruitless))

    def fruitless(self, task: int) -> dict[str, int]:
        """What the checkpoint keeps, so that a trickle of useless records is counted across restarts."""
        view = self._tasks.get(task)
        return {name: view.fruitless[name] if view else 0 for name in sorted(self._unproven or ())}

    def spent(self, task: int) -> Spent:
        return view.spent if (view := self._tasks.get(task)) else Spent()

    def committed(self, task: int, spent: Spent) -> None:
        self._committed[task] = spent

    def polled(self, task: int, poll: PollResult) -> None:
        if view := self._tasks.get(task):
            view.caught_up = poll.ended or (poll.caught_up and self._mode == "follow")
            view.polled |= view.caught_up

    def count(self, task: int, output: Output) -> None:
        if not (view := self._tasks.get(task)):
            return
        # A late record is rejected only where the pipeline asks for that. One record's rejections follow each other.
        rejected = [line for line in output.rejected if line["reason"] != "late"]
        records = sum(not i or line["source"] != rejected[i - 1]["source"] for i, line in enumerate(rejected))
        view.spent = Spent(view.spent.records + output.records, view.spent.rejected + records)
        view.polled |= output.records > 0
        for line in rejected:
            cause = line["summary"], line["message"]
            if cause in self._examples or len(self._examples) < _MOST_CAUSES:
                self._causes[cause] += 1
                self._examples.setdefault(cause, line)
        if self._unproven:
            self._unproven -= set(+output.usable)
            view.filtered += output.filtered
            by_summary = Counter(line["summary"] for line in rejected)
            for name in self._unproven:
                # Where `where` filters out most records, it might have filtered out the unreadable ones too.
                unreadable = 0 if view.filtered[name] > len(rejected) else by_summary[None]
                view.fruitless[name] += unreadable + (
                    max(0, output.records - output.filtered[name] - by_summary[None])
                    if name in self._under_globs  # A record with no matching field is neither missing nor rejected.
                    else output.missing[name] + by_summary[name]
                )

    @property
    def holds(self) -> bool:
        """Whether commits should wait, since records that are still to be read will decide about the run."""
        in_doubt = self._mode != "bounded" and (self._useless(1) is not None or self._over_budget())
        return in_doubt and not self._all_caught_up()

    @property
    def took_nothing(self) -> bool:
        """Whether no summary of the pipeline has ever taken a record."""
        return self._unproven == self._summaries

    def awaits_others(self, *, ended: bool) -> bool:
        """Whether a task that is about to commit, at its end or for lack of memory, should wait for other tasks."""
        if ended:
            return self.holds
        return self.took_nothing and self.holds and not all(view and view.polled for view in self._tasks.values())

    def check(self, *, committing: bool = False) -> None:
        """Raises if the run fails. `committing` says that a commit cannot wait for more records."""
        if committing and self.took_nothing and (name := self._useless(EVIDENCE)):
            raise self._useless_error(name)
        if not self._all_caught_up():
            return
        if name := self._useless(EVIDENCE if self._mode == "follow" else 1):
            raise self._useless_error(name)
        if self._over_budget():
            raise self._budget_error()
        for name in sorted((self._unproven or set()) - self._warned):
            if (count := self._fruitless(name)) >= EVIDENCE:
                self._warned.add(name)
                log.warning("the summary %r could use none of %s records; %s", name, f"{count:,}", self._explain(name))

    def _views(self) -> list[_TaskView]:
        return [view for view in self._tasks.values() if view]

    def _all_caught_up(self) -> bool:
        return all(view and view.caught_up for view in self._tasks.values())

    def _fruitless(self, name: str) -> int:
        return sum(view.fruitless[name] for view in self._views())

    def _useless(self, least: int) -> str | None:
        """A summary that could use none of at least so many records, and that therefore stops the run.

        Beside a summary that works, it does so only in the first drain, since a service may yet see its field.
        """
        first_drain = self._mode == "drain" and not any(view.earlier for view in self._views())
        judged = sorted(self._unproven or ()) if self.took_nothing or first_drain else []
        return next((name for name in judged if self._fruitless(name) >= least), None)

    def _total(self) -> Spent:
        return Spent(*map(sum, zip(Spent(), *(view.spent for view in self._views()), strict=True)))

    def _over_budget(self) -> bool:
        records, rejected = self._total()
        if self._mode == "follow" and rejected < EVIDENCE:
            return False
        if self._share is not None:
            return rejected > self._share * records
        ever = records + sum(view.earlier for view in self._views())
        return rejected > DEFAULT_SHARE * records and (rejected > FEW or 2 * rejected > ever)

    def _useless_error(self, name: str) -> StreamkitError:
        return StreamkitError(
            f"the summary {name!r} could use none of the first {self._fruitless(name):,} records, so the run "
            f"stops before it commits them; {self._explain(name)}"
        )

    def _budget_error(self) -> StreamkitError:
        (records, rejected), share = self._total(), DEFAULT_SHARE if self._share is None else self._share
        outcome = "nothing was written" if self._mode == "bounded" else "the run stops at its last commit"
        return StreamkitError(
            f"{rejected:,} of {records:,} records were rejected, so {outcome}; {self._commonest(self._causes)}. "
            f"If so many are expected, raise max_rejected, which is {share * 100:g}%"
        )

    def _explain(self, name: str) -> str:
        causes = Counter({cause: count for cause, count in self._causes.items() if cause[0] in (name, None)})
        if 2 * causes.total() < self._fruitless(name) or not causes:
            return "the fields that it reads are empty or absent: check their names"
        return self._commonest(causes)

    def _commonest(self, causes: Counter[tuple[str | None, str]]) -> str:
        cause, count = causes.most_common(1)[0]
        example = self._examples[cause]
        place = ", ".join(f"{what} {value}" for what, value in example["source"].items())
        cell = f", as in {example['cell']!r}" if example.get("cell") else ""
        return (
            f"the commonest cause ({count:,} times): {cause[1]}{cell} (first at {place}: {example['record'][:200]!r})"
        )
