"""The Redshift end of the pipeline: the stream as a materialized view, and the views that make a table of it."""

from tailrace.streaming.warehouse.applying import apply
from tailrace.streaming.warehouse.definition import Views
from tailrace.streaming.warehouse.erasing import Erasures
from tailrace.streaming.warehouse.health import findings
from tailrace.streaming.warehouse.removing import remove
from tailrace.streaming.warehouse.review import script
from tailrace.streaming.warehouse.session import name_of
from tailrace.streaming.warehouse.snapshot import require_agreement, require_staging

__all__ = [
    "Erasures",
    "Views",
    "apply",
    "findings",
    "name_of",
    "remove",
    "require_agreement",
    "require_staging",
    "script",
]
