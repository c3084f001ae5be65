"""Copies of a threshold algorithm at rising guesses. One that fails starts again on top, from its own summary."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamkit.api import BlockSummarizer, Certificate, Records, State, Summary, ThresholdAlgorithm
from streamkit.api.blocks import BLOCK_RECORDS
from streamkit.streamstrap.spacing import cheapest_spacing


class Ladder:
    """One copy at the guess 0 until that fails, and from then on a fixed number. No copy depends on another."""

    def __init__(self, algorithm: ThresholdAlgorithm[Any]) -> None:
        self.algorithm = algorithm
        self.copies = [algorithm.start()]
        self.guesses = np.zeros(1)
        self.carried = np.zeros(1)
        """For each copy, the error of the summaries that it took in place of records."""
        self.span = 0.0
        """The factor by which a restart raises a guess. It is 0 while the one copy at the guess 0 has not failed."""
        self.lower_bound = 0.0

    @property
    def exact(self) -> bool:
        return not self.span

    def take(self, block: Any) -> int:
        """Feeds a prepared block to every copy. Returns the number of restarts."""
        restarts = 0
        for number, stop in self.algorithm.feed_all(self.copies, self.guesses, block):
            restarts += self._leave_zero(block, stop) if self.exact else self._climb(number, block, stop)
        self.algorithm.finish(block)
        return restarts

    def take_later(self, later: "Ladder", first: int) -> int:
        """Feeds the best summary of another ladder to every copy. Returns the number of restarts."""
        error, copy = later.best()
        block = self.algorithm.prepare_later(later.algorithm, copy, first)
        combine = np.maximum if self.algorithm.error_is == "max" else np.add
        self.carried = combine(self.carried, error)
        self.lower_bound = max(self.lower_bound, later.lower_bound)
        return self.take(block)

    def best(self) -> tuple[float, Any]:
        """The least error, and the copy that has it."""
        error, _, number = min((self._error(number), guess, number) for number, guess in enumerate(self.guesses))
        return error, self.copies[number]

    def dump(self) -> State:
        return {
            "copies": self.copies,
            "guesses": self.guesses,
            "carried": self.carried,
            "span": self.span,
            "lower_bound": self.lower_bound,
            "shared": self.algorithm.shared,
        }

    def restore(self, state: State) -> None:
        self.copies, self.guesses, self.carried = state["copies"], state["guesses"], state["carried"]
        self.span, self.lower_bound, self.algorithm.shared = state["span"], state["lower_bound"], state["shared"]

    def _error(self, number: int) -> float:
        return float(self.algorithm.error(self.copies[number], self.guesses.item(number), self.carried.item(number)))

    def _disprove(self, guess: float, number: int) -> None:
        self.lower_bound = max(self.lower_bound, float(self.algorithm.lower_bound(guess, self.carried.item(number))))

    def _leave_zero(self, block: Any, stop: int) -> int:
        """Builds the ladder from the copy at the guess 0, which failed at `stop`. Returns the number of restarts."""
        algorithm = self.algorithm
        spacing = cheapest_spacing(type(algorithm), algorithm.settings.epsilon)
        base = algorithm.first_guess(self.copies[0], block, stop)
        self._disprove(base, 0)
        guesses = [max(base, math.ulp(0)) * spacing.step ** (number + 1) for number in range(spacing.copies)]
        copies = algorithm.spread(self.copies[0], spacing.copies)
        self.copies = [algorithm.restart(copy, guess) for copy, guess in zip(copies, guesses, strict=True)]
        self.guesses, self.carried, self.span = np.array(guesses), self.carried.repeat(spacing.copies), spacing.span
        failed = algorithm.feed_rest(self.copies, self.guesses, block, stop)
        return 1 + sum(self._climb(number, block, index) for number, index in failed)

    def _climb(self, number: int, block: Any, stop: int | None) -> int:
        """Restarts a copy that failed at `stop` until it has taken the block."""
        restarts, guess = 0, self.guesses.item(number)
        while stop is not None:
            if guess == math.inf:
                raise ValueError("feed failed at an infinite guess; it must return None when all records fit")
            self._disprove(guess, number)
            # What a merge brought may not all have been fed yet, so the copy's own error need not cover it.
            self.carried[number] = max(self._error(number), self.carried.item(number))
            self.guesses[number] = guess = guess * self.span
            self.copies[number] = self.algorithm.restart(self.copies[number], guess)
            stop = self.algorithm.feed(self.copies[number], guess, block, stop)
            restarts += 1
        return restarts


class StreamStrap(BlockSummarizer[Any]):
    """The summarizer of a threshold algorithm. Its ladder is built only when a block has filled."""

    def __init__(self, algorithm: type[ThresholdAlgorithm[Any]], settings: Any) -> None:
        super().__init__(settings)
        self._algorithm = algorithm

    @cached_property
    def ladder(self) -> Ladder:
        return Ladder(self._algorithm(self.settings))

    @property
    def any_cut(self) -> bool:  # type: ignore[override]
        """The first guess depends on the block in which 0 fails, so until then blocks go one at a time."""
        return self._algorithm.any_cut and self.taken > 0 and not self.ladder.exact

    def fresh(self) -> Self:
        return type(self)(self._algorithm, self.settings)

    def block_size(self, records: Records) -> int:
        # Where a test asks for smaller blocks, the algorithm's shortest shrinks in proportion.
        shortest = self._algorithm(self.settings).shortest_block_of(records.data.size // len(records))
        return max(super().block_size(records), shortest * self.block_records // BLOCK_RECORDS)

    def take(self, block: Records) -> None:
        self.restarts += self.ladder.take(self.ladder.algorithm.prepare(block))

    def solve(self, records: Records) -> Summary | None:
        return self._algorithm(self.settings).solve(records)

    def report(self) -> Summary:
        error, copy = self.ladder.best()
        return self.ladder.algorithm.report(copy, self.taken, Certificate(error, self.ladder.lower_bound))

    def merge(self, later: Self) -> None:
        if self._algorithm.prepare_later is ThresholdAlgorithm.prepare_later:
            self.absorb(later)  # refuses, even where the records are few enough to be passed on as they are
        super().merge(later)

    def absorb(self, later: Self) -> None:
        self.restarts += self.ladder.take_later(later.ladder, self.taken)

    def dump_blocks(self) -> State:
        return self.ladder.dump()

    def restore_blocks(self, state: State) -> None:
        self.ladder.restore(state)
