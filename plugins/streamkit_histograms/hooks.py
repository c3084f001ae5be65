"""What this plugin offers."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_histograms.max_error import MaxError
from streamkit_histograms.segments import Segments
from streamkit_histograms.v_optimal import VOptimal

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [MaxError, VOptimal, Segments]
