"""Neither PostgreSQL nor Redshift can store U+0000. It is stored as `␀0`, and `␀` (U+2400) itself as `␀1`."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.layout import Layout
from tailrace.model.types import Kind

_MARK = "\u2400"
# A doubled backslash is matched too, so that the text \\u0000 is not taken for a NUL.
_JSON_ESCAPE = re.compile(r"\\\\|\\u0000")


def escape(rows: pa.Table, layout: Layout) -> pa.Table:
    for index, name in enumerate(rows.column_names):
        kind = layout.kinds.get(name)
        nul = r"\\u0000" if kind is Kind.JSON else r"\x00"
        if kind in (Kind.TEXT, Kind.JSON) and pc.any(pc.match_substring_regex(rows[name], f"{nul}|{_MARK}")).as_py():
            escaped = [text and _escape(text, kind) for text in rows[name].to_pylist()]
            rows = rows.set_column(index, name, pa.array(escaped, pa.string()))
    return rows


def unescape(text: str, kind: Kind) -> str:
    if _MARK not in text:
        return text
    return text.replace(f"{_MARK}0", r"\u0000" if kind is Kind.JSON else "\0").replace(f"{_MARK}1", _MARK)


def escaped_bytes(text: str) -> int:
    return len(_escape(text, Kind.TEXT).encode())


def _escape(text: str, kind: Kind) -> str:
    text = text.replace(_MARK, f"{_MARK}1")
    if kind is Kind.JSON:
        return _JSON_ESCAPE.sub(lambda match: match[0] if match[0] == "\\\\" else f"{_MARK}0", text)
    return text.replace("\0", f"{_MARK}0")
