"""What this plugin offers."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_clustering.k_center import KCenter
from streamkit_clustering.k_median import KMedian

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [KCenter, KMedian]
