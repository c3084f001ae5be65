"""The one page of plots, which a service shows live and `report` writes to a file."""

from streamkit.web.page.html import assets, live_html
from streamkit.web.page.live import LivePage
from streamkit.web.page.report import report_html

__all__ = ["LivePage", "assets", "live_html", "report_html"]
