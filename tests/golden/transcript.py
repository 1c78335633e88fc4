"""What is kept of the statements: all that changes data, in order, and the rest once each."""

import re

_VARYING = {
    r"s3://[^']+/manifest": "s3://BUCKET/FOLDER/manifest",
    r"\.tailrace-\w+/": "DRAFT/",
    r"(?<=')[0-9a-f]{32}(?=')": "KEYED DIGEST",
    r"(?<=_)[0-9a-f]{16}\b": "RANDOM",
}
_is_look = re.compile(r"(SELECT|FROM|SHOW|USE|SET) (?!pg_advisory)|ATTACH \S+ AS \"|DETACH \"").match
_is_bookkeeping = re.compile(
    r"BEGIN|COMMIT|ROLLBACK|LOCK |SELECT pg_advisory|(DELETE FROM|INSERT INTO|UPDATE) \S+\"_tailrace_checkpoints\""
).match


class Transcript:
    """A timer decides how often the position is saved alone, so such a transaction counts among the rest."""

    def __init__(self, folder):
        self._folder = str(folder)
        self._stages = {}
        self._rest = set()

    def add(self, stage, statements):
        kept = []
        for transaction in _transactions(map(self._steady, statements)):
            self._rest.update(filter(_is_look, transaction))
            writes = [sql for sql in transaction if not _is_look(sql)]
            if all(map(_is_bookkeeping, writes)):
                self._rest.update(writes)
            else:
                kept.append(_text(writes))
        self._stages[f"{len(self._stages) + 1:02}_{stage}.sql"] = "\n".join(kept)

    def files(self):
        return {name: text for name, text in self._stages.items() if text} | {"rest.sql": _text(sorted(self._rest))}

    def _steady(self, sql):
        for pattern, name in _VARYING.items():
            sql = re.sub(pattern, name, sql)
        return sql.replace(self._folder, "FOLDER")


def _transactions(statements):
    """A statement outside any is one by itself."""
    begun = []
    for sql in statements:
        begun.append(sql)
        if sql.startswith(("COMMIT", "ROLLBACK")) or not begun[0].startswith("BEGIN"):
            yield begun
            begun = []
    yield begun


def _text(statements):
    return "".join(f"{sql};\n" for sql in statements)
