"""The installed plugins, and what they offer."""

from streamkit.registry.discovery import Offers, Registry, installed
from streamkit.registry.explaining import explained
from streamkit.registry.kind import Kind

__all__ = ["Kind", "Offers", "Registry", "explained", "installed"]
