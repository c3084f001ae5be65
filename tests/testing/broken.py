"""Two sound types, and for each check one or more that break them in the way which it is there to find."""

import random
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from streamkit.api import (
    Certificate,
    Chunk,
    Epsilon,
    Row,
    Summarizer,
    Summary,
    ThresholdAlgorithm,
    ValueSettings,
)

BROKEN = []


def caught_by(check, message):
    def register(broken):
        BROKEN.append((broken, check, message))
        return broken

    return register


def half_range(records):
    return np.ptp(records.data) / 2


class Middle(Summarizer):
    """The one number that is nearest to all values, and a row for every hundredth record."""

    name = "middle"
    settings_model = ValueSettings

    def __init__(self, settings):
        super().__init__(settings)
        self.count, self.ends = 0, []

    @classmethod
    def validate(cls, settings, records):
        return {"too large": np.abs(records.data) > 1e150}

    def update(self, records):
        self.take(len(records), records.data.tolist())
        return [Row(at, {"value": v}) for at, v in enumerate(records.data.tolist(), records.first) if at % 100 == 0]

    def take(self, count, values):
        self.count += count
        self.ends[:] = [min(self.ends + values), max(self.ends + values)] if values else self.ends

    def summary(self):
        low, high = self.ends or (0, 0)
        return Summary(self.count, {"value": (low + high) / 2}, Certificate((high - low) / 2, (high - low) / 2))

    def dump(self):
        return {"count": self.count, "ends": self.ends}

    def restore(self, state):
        self.count, self.ends = state["count"], state["ends"]

    def merge(self, later):
        self.take(later.count, later.ends)

    @classmethod
    def merge_results(cls, settings, parts):
        whole = Middle(settings)
        for part in parts:
            whole.take(part.count, [part.result["value"] + side * part.certificate.error for side in (-1, 1)])
        return whole.summary()

    @classmethod
    def errors(cls, settings, result, records):
        return np.abs(records.data - result["value"])

    @classmethod
    def flat_columns(cls, settings):
        return {"value": "number"}

    def changed(self, result=None, **certificate):
        sound = Middle.summary(self)
        bounds = {"error": sound.certificate.error, "lower_bound": sound.certificate.lower_bound} | certificate
        return Summary(sound.count, sound.result | (result or {}), Certificate(**bounds))


class WithEpsilon(ValueSettings):
    epsilon: Epsilon = 1.0


class First(ThresholdAlgorithm):
    """The first value stands for all."""

    name = "first"
    settings_model = WithEpsilon
    alpha = 2

    def start(self):
        return []

    def feed(self, copy, guess, block, start):
        copy[:] = copy or [block.data.item(start)]
        far = np.abs(block.data[start:] - copy[0]) > 2 * guess
        return start + int(far.argmax()) if far.any() else None

    def restart(self, copy, guess):
        return copy

    def result(self, copy):
        return {"value": copy[0] if copy else None}

    validate = Middle.validate
    errors = Middle.errors


class LossySettings(ValueSettings):
    scale: float | None = Field(None, exclude=True)

    def model_post_init(self, context):
        object.__setattr__(self, "scale", random.random())


@caught_by("settings_can_be_written", "read back changed: scale is")
class LosesASetting(Middle):
    settings_model = LossySettings


@caught_by("summaries_count_their_records", "the count is 2 after")
class CountsBatches(Middle):
    def take(self, count, values):
        super().take(1, values)


@caught_by("summaries_count_their_records", "of the type set, which JSON cannot hold")
class GivesASet(Middle):
    def summary(self):
        return self.changed({"ends": set(self.ends)})


@caught_by("summaries_count_their_records", r"result\['mean'\] is nan")
class DividesByNoRecords(Middle):
    def summary(self):
        return self.changed({"mean": sum(self.ends) / 2 if self.count else float("nan")})


@caught_by("rows_have_their_own_positions", "same position")
class NumbersRowsAlike(Middle):
    def update(self, records):
        return [Row(0, row.result) for row in super().update(records)]


@caught_by("batch_sizes_change_nothing", "other batch sizes give another output: certificate")
class AveragesEachBatch(Middle):
    def take(self, count, values):
        super().take(count, [float(np.mean(values))])


@caught_by("batch_sizes_change_nothing", "two runs differ")
class TossesCoins(Middle):
    def take(self, count, values):
        super().take(count, [value + random.random() for value in values])


@caught_by("summarizers_share_nothing", "changed another")
class SharesAList(Middle):
    counts: ClassVar[list[int]] = []

    def take(self, count, values):
        self.counts.append(count)

    def summary(self):
        return Summary(sum(self.counts), {})


@caught_by("lent_arrays_are_left_alone", "changed the arrays")
class SortsItsInput(Middle):
    def update(self, records):
        records.data.sort()
        return super().update(records)


@caught_by("lent_arrays_are_left_alone", "kept an array")
class KeepsAView(Middle):
    def update(self, records):
        self.latest = records.data[-1:]
        return super().update(records)

    def dump(self):
        return super().dump() | {"latest": self.latest}


@caught_by("asking_changes_nothing", "two answers")
class ForgetsWhenAsked(Middle):
    def summary(self):
        summary, self.ends = super().summary(), []
        return summary


@caught_by("asking_changes_nothing", "changed a later one")
class CompactsWhenAsked(Middle):
    def summary(self):
        self.ends = [sum(self.ends) / 2] * len(self.ends)
        return super().summary()


@caught_by("results_stay_as_given", "changed a result already given")
class HandsOutItsState(Middle):
    def summary(self):
        return self.changed({"ends": self.ends})


@caught_by("restored_state_goes_on_alike", "restoring after 1 records changed it")
class RestoresHalf(Middle):
    def restore(self, state):
        self.count = state["count"]


@caught_by("restored_state_goes_on_alike", "went on differently")
class LeavesOutItsGenerator(Middle):
    def __init__(self, settings):
        super().__init__(settings)
        self.rng = random.Random(0)

    def take(self, count, values):
        super().take(count, [value + self.rng.random() for value in values])


@caught_by("restored_state_goes_on_alike", "the chunk 'ends' changed its content")
class RewritesAChunk(Middle):
    def dump(self):
        return {"count": self.count, "ends": Chunk("ends", {"ends": self.ends})}

    def restore(self, state):
        self.count, self.ends = state["count"], state["ends"].content["ends"]


@caught_by("restored_state_goes_on_alike", "state cannot hold a Random")
class DumpsAnObject(Middle):
    def dump(self):
        return {"rng": random.Random(0)}


@caught_by("state_is_bounded", "keeps growing")
class KeepsEveryHundredth(Middle):
    kept: Any = ()

    def update(self, records):
        self.kept = [*self.kept, *records.data[::100].tolist()]

    def dump(self):
        return {"kept": self.kept}


@caught_by("odd_records_are_refused_or_taken", r"validate lets .*1\.7e\+308.* through")
class Overflows(Middle):
    @classmethod
    def validate(cls, settings, records):
        return {}


@caught_by("validation_judges_each_record_alone", "depends on its batch")
class RejectsOutliers(Middle):
    @classmethod
    def validate(cls, settings, records):
        return {"above the median": records.data > np.median(records.data)}


@caught_by("validation_judges_each_record_alone", "an array of booleans")
class RejectsByIndex(Middle):
    @classmethod
    def validate(cls, settings, records):
        return {"negative": np.flatnonzero(records.data < 0)}


@caught_by("tables_have_the_declared_columns", "'extra', which flat_columns lacks")
class HidesAColumn(Middle):
    def summary(self):
        return self.changed({"extra": 1})


@caught_by("tables_have_the_declared_columns", "declared as integer")
class MistypesAColumn(Middle):
    @classmethod
    def flat_columns(cls, settings):
        return {"value": "integer"}


@caught_by("certificates_hold", "above the certified")
class Understates(Middle):
    def summary(self):
        return self.changed(error=super().summary().certificate.error * 0.999, lower_bound=None)


@caught_by("certificates_hold", "too many for the confidence")
class IsOverconfident(Middle):
    def summary(self):
        return self.changed(error=super().summary().certificate.error * 0.999, lower_bound=None, confidence=0.99)


@caught_by("certificates_hold", "lower bound .* is above the true error")
class Boasts(Middle):
    def summary(self):
        error = 2 * super().summary().certificate.error
        return self.changed(error=error, lower_bound=error)


@caught_by("certificates_hold", "in the row")
class UnderstatesARow(Middle):
    def open_rows(self):
        return [Row(1, {"first": 0, "last": self.count - 1, "value": 0.0, "error": 0.0})]


@caught_by("certificates_hold", "above the certified")
class HasTooSmallAnAlpha(First):
    alpha = 1

    def lower_bound(self, guess, carried):
        return 0.0


@caught_by("lower_bounds_are_below_the_best", "above the best error")
class FailsTooEarly(First):
    def feed(self, copy, guess, block, start):
        return super().feed(copy, guess / 2, block, start)


@caught_by("ratio_is_as_promised", "not at most 3")
class HasALooseError(First):
    def error(self, copy, guess, carried):
        return 10 * super().error(copy, guess, carried)


@caught_by("merged_summarizers_stand_for_both", "above the certified")
class MergesOnlyTheCount(Middle):
    def merge(self, later):
        self.count += later.count


@caught_by("merged_summarizers_stand_for_both", "changed the later summarizer")
class EmptiesTheLater(Middle):
    def merge(self, later):
        super().merge(later)
        later.ends = []


@caught_by("merged_results_stand_for_all", "above the certified")
class MergesToTheFirstResult(Middle):
    @classmethod
    def merge_results(cls, settings, parts):
        return Summary(sum(part.count for part in parts), parts[0].result, parts[0].certificate)
