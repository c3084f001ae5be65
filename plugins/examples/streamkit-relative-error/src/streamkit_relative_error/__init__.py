"""The type `relative-error`: an example of a `ThresholdAlgorithm`."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_relative_error.histogram import RelativeError

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [RelativeError]
