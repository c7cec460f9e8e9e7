"""The read-only pages of `serve`. This module has only their addresses, which Dagster links to.

`server.py` listens, `site.py` has the routes, and `access.py` decides who gets in. `records.py` and
`monitoring.py` make the pages. Nothing is kept between two requests, except the metrics for some seconds.
"""

from urllib.parse import urlencode
from uuid import UUID

TOKEN_VARIABLE = "ARCHIVE_PIPELINE_SERVE_TOKEN"
URL_VARIABLE = "ARCHIVE_PIPELINE_SERVE_URL"


def history_path(etalon_id: UUID | str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"/history/{etalon_id}" + (f"?{query}" if query else "")
