"""A summary type as the runtime uses it, whichever base class it extends."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from streamkit.api import (
    BlockSummarizer,
    Buffering,
    Cell,
    Invalid,
    ItemLists,
    ManySeries,
    PointSettings,
    Records,
    Result,
    Row,
    RowColumns,
    Settings,
    State,
    StreamkitError,
    Summaries,
    Summarizer,
    Summary,
    SummaryType,
    ThresholdAlgorithm,
    UsageError,
)
from streamkit.api.blocks import BLOCK_RECORDS
from streamkit.contracts import (
    validate_flat_columns,
    validated_buffering,
    validated_flat,
    validated_flat_lists,
    validated_invalid,
    validated_many,
    validated_rows,
)
from streamkit.registry.explaining import explained
from streamkit.streamstrap import StreamStrap

_BASES = (SummaryType, Summarizer, BlockSummarizer, ThresholdAlgorithm)


@dataclass(frozen=True)
class Kind:
    """A summary type, and the package that it came from."""

    declared: type[SummaryType[Any]]
    package: str

    @property
    def name(self) -> str:
        return self.declared.name

    def defines(self, *methods: str) -> bool:
        """Whether the type has its own version of any of these optional methods."""
        return any(name in vars(base) for base in self.declared.__mro__ if base not in _BASES for name in methods)

    @property
    def merges(self) -> bool:
        return self.defines("merge", "absorb", "prepare_later")

    @cached_property
    def has_rows(self) -> bool:
        """Whether `update` may return rows, which that of a block summarizer or a threshold algorithm never does."""
        return getattr(self.declared, "update", BlockSummarizer.update) is not BlockSummarizer.update

    def validates(self, settings: Settings) -> bool:
        """Whether `invalid` can find anything."""
        return self.defines("validate") or isinstance(settings, PointSettings)

    def buffering(self, settings: Settings) -> Buffering:
        """The type's `buffering`, with the defaults filled in."""
        try:
            given = validated_buffering(self.declared.buffering(settings), bulk=self.defines("summarize_many"))
        except Exception as error:
            raise self.plugin_error(error, "to give its buffering") from error
        wide = any(read.kind == "vector" for read in settings.reads().values())
        prompt = self.has_rows and not given.independent if given.prompt is None else given.prompt
        return replace(given, records=given.records or (BLOCK_RECORDS // 16 if wide else BLOCK_RECORDS), prompt=prompt)

    def summarize_many(self, settings: Settings, series: ManySeries) -> Summaries | list[Summary]:
        return validated_many(self.declared.summarize_many(settings, series), series)

    def finish_blocks(self, settings: Settings, blocks: ManySeries) -> list[Row]:
        """The row of each block of an `independent` type."""
        results: Any = self.declared.summarize_many(settings, blocks)
        validated_rows(map(Row, range(len(blocks)), results))
        return [Row(*pair) for pair in zip(blocks.firsts.tolist(), results, strict=True)]

    def start(self, settings: Settings) -> Summarizer[Any]:
        if issubclass(self.declared, ThresholdAlgorithm):
            return StreamStrap(self.declared, settings)
        return cast("Summarizer[Any]", self.declared(settings))

    def restore(self, settings: Settings, state: State, version: int) -> Summarizer[Any]:
        """Raises `UsageError` if the installed plugin cannot read the state."""
        known = self.declared.state_version
        try:
            if version > known:
                raise UsageError(f"a newer release of the plugin wrote it, as version {version}; this one has {known}")
            if version < known:
                state = self.declared.migrate(state, version)
            summarizer = self.start(settings)
            summarizer.restore(state)
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(
                f"the type {self.name} of {self.package} cannot read the stored state: {explained(error)}; "
                "install the release that wrote it, or start anew"
            ) from error
        return summarizer

    def invalid(self, settings: Settings, records: Records) -> Invalid:
        return validated_invalid(self.declared.validate(settings, records), len(records))

    def flatten(self, result: Result) -> list[Result]:
        try:
            return validated_flat(self.declared.flatten(result))
        except Exception as error:
            raise self.plugin_error(error, "to flatten a result") from error

    def flatten_many(self, rows: RowColumns) -> ItemLists | None:
        try:
            lists = self.declared.flatten_many(rows)
            return None if lists is None else validated_flat_lists(lists, len(rows))
        except Exception as error:
            raise self.plugin_error(error, "to flatten its rows") from error

    def flat_columns(self, settings: Settings) -> dict[str, Cell]:
        try:
            validate_flat_columns(columns := self.declared.flat_columns(settings))
        except Exception as error:
            raise self.plugin_error(error, "to give its columns") from error
        return columns

    def plugin_error(self, error: Exception, doing: str) -> Exception:
        """What to raise in place of an exception that came out of the type."""
        if isinstance(error, MemoryError):
            return MemoryError()
        return StreamkitError(f"the type {self.name} of {self.package} failed {doing}: {explained(error)}")
