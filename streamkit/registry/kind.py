"""A summary type as the runtime uses it, whichever base class it extends."""

from dataclasses import dataclass
from typing import Any, cast

from streamkit.api import (
    BlockSummarizer,
    Cell,
    Invalid,
    Records,
    Result,
    Settings,
    State,
    StreamkitError,
    Summarizer,
    SummaryType,
    ThresholdAlgorithm,
    UsageError,
)
from streamkit.registry.explaining import explained
from streamkit.streamstrap import StreamStrap
from streamkit.vetting import vet_flat_columns, vetted_flat, vetted_invalid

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
        return vetted_invalid(self.declared.validate(settings, records), len(records))

    def flatten(self, result: Result) -> list[Result]:
        try:
            return vetted_flat(self.declared.flatten(result))
        except Exception as error:
            raise self.blamed(error, "to flatten a result") from error

    def flat_columns(self, settings: Settings) -> dict[str, Cell]:
        try:
            vet_flat_columns(columns := self.declared.flat_columns(settings))
        except Exception as error:
            raise self.blamed(error, "to give its columns") from error
        return columns

    def blamed(self, error: Exception, doing: str) -> Exception:
        """What to raise in place of an exception that came out of the type."""
        if isinstance(error, MemoryError):
            return MemoryError()
        return StreamkitError(f"the type {self.name} of {self.package} failed {doing}: {explained(error)}")
