"""An exception in a plugin stops the run with a message that names the plugin and the key."""

from streamkit.api import StreamkitError
from streamkit.config.pipeline import SummarySpec
from streamkit.engine.host import HostLostError
from streamkit.registry import explained


class PluginError(StreamkitError):
    pass


def blamed(error: Exception, spec: SummarySpec, keys: list[str | None]) -> Exception:
    """What to raise in place of an exception that came out of a summary's type while it worked on these keys."""
    if isinstance(error, HostLostError | PluginError | MemoryError):
        return error
    named = ", ".join(map(repr, keys[:3])) + (" and others" if len(keys) > 3 else "")
    on_key = "" if keys == [None] else f" for the key{'s' * (len(keys) > 1)} {named}"
    plugin = f"the type {spec.kind.name} of {spec.kind.package}"
    return PluginError(f"{plugin} failed in the summary {spec.name!r}{on_key}: {explained(error)}")
