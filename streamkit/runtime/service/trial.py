"""A new pipeline is on trial until each summary has taken a record. A mistake in it should fail before any commit."""

from collections import Counter
from dataclasses import dataclass, field

from streamkit.api import StreamkitError
from streamkit.batch import Line
from streamkit.engine.output import Output

FIRST_RECORDS = 1000


@dataclass(slots=True)
class _Witness:
    """What one task has seen."""

    fruitless: Counter[str]
    """By summary: the records that passed `where` and gave it nothing."""
    heard: bool = False
    caught_up: bool = False
    filtered: Counter[str] = field(default_factory=Counter)


class Trial:
    """Judges over all tasks of the process, since one partition may hold only records that a summary cannot use."""

    def __init__(self) -> None:
        self._tasks: dict[int, _Witness | None] = {}
        self._open: set[str] | None = None
        """The summaries that have taken nothing. `None` until a task is restored."""
        self._causes: dict[str, Counter[str]] = {}
        self._examples: dict[str, Line] = {}

    def grant(self, tasks: frozenset[int]) -> None:
        self._tasks = {task: self._tasks.get(task) for task in tasks}

    def restore(self, task: int, fruitless: dict[str, int]) -> None:
        """`fruitless` is what `stored` gave."""
        self._open = set(fruitless) if self._open is None else self._open & set(fruitless)
        if task in self._tasks:
            self._tasks[task] = _Witness(Counter(fruitless))

    def stored(self, task: int) -> dict[str, int]:
        witness = self._tasks.get(task)
        return {name: witness.fruitless[name] if witness else 0 for name in sorted(self._open or ())}

    def hear(self, task: int, output: Output | None, *, caught_up: bool) -> None:
        if not (self._open and (witness := self._tasks.get(task))):
            return
        witness.heard |= caught_up or output is not None
        witness.caught_up = caught_up
        if output:
            self._open -= set(+output.usable)
            witness.filtered += output.filtered
            for name in self._open:
                self._count(name, output, witness)

    @property
    def holds(self) -> bool:
        """Whether commits should wait, since records that are still to be read may settle a doubt."""
        in_doubt = self._most_fruitless()
        return in_doubt > 0 and (in_doubt >= FIRST_RECORDS or not all(w and w.caught_up for w in self._tasks.values()))

    def awaits_others(self, *, ended: bool) -> bool:
        """Whether a task should wait for the others to speak, rather than read on or end."""
        if self._most_fruitless() >= FIRST_RECORDS:
            return not self._all_heard()
        return ended and self.holds

    def check(self) -> None:
        for name in sorted(self._open or ()):
            if self._fruitless(name) >= FIRST_RECORDS and self._all_heard():
                raise StreamkitError(
                    f"the summary {name!r} could use none of the first {self._fruitless(name):,} records, so the run "
                    f"stops before it commits them; {self._explain(name)}"
                )

    def _count(self, name: str, output: Output, witness: _Witness) -> None:
        # Nobody knows if an unreadable record would have passed `where`. A few among many that do not prove nothing.
        judged = (name,) if witness.filtered[name] > len(output.rejected) else (name, None)
        rejected = [line for line in output.rejected if line["summary"] in judged]
        witness.fruitless[name] += output.missing[name] + len(rejected)
        causes = self._causes.setdefault(name, Counter())
        causes[""] += output.missing[name]
        for line in rejected[:FIRST_RECORDS]:
            causes[line["message"]] += 1
            self._examples.setdefault(line["message"], line)

    def _explain(self, name: str) -> str:
        cause = max(causes := self._causes.get(name, Counter()), key=causes.__getitem__, default="")
        if not cause:
            return "the fields that it reads are empty or absent: check their names"
        example = self._examples[cause]
        place = ", ".join(f"{what} {value}" for what, value in example["source"].items())
        return f"the commonest cause: {cause} (first at {place}: {example['record'][:200]!r})"

    def _all_heard(self) -> bool:
        return all(witness and witness.heard for witness in self._tasks.values())

    def _fruitless(self, name: str) -> int:
        return sum(witness.fruitless[name] for witness in self._tasks.values() if witness)

    def _most_fruitless(self) -> int:
        return max(map(self._fruitless, self._open or ()), default=0)
