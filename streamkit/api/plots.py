"""Pictures that a type draws of its results."""

from typing import Any

Plot = Any
