"""What this plugin offers."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_neighbors.summarizer import Neighbors

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [Neighbors]
