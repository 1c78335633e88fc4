"""The statements that reach a database, overheard at its driver or on the wire."""

import duckdb

_ENCRYPTION_REQUESTS = (80877103, 80877104)


class DuckDBTap:
    """Stands in for `duckdb.connect`, and passes everything on."""

    def __init__(self):
        self.statements = []
        self._connect = duckdb.connect

    def __call__(self, *arguments, **options):
        return _TappedConnection(self._connect(*arguments, **options), self.statements)


class _TappedConnection:
    def __init__(self, connection, statements):
        self._connection = connection
        self._statements = statements

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def __getattr__(self, name):
        method = getattr(self._connection, name)

        def call(*arguments, **options):
            if name in ("execute", "executemany", "sql", "query"):
                self._statements.append(arguments[0])
            elif name in ("begin", "commit", "rollback"):
                self._statements.append(name.upper())
            result = method(*arguments, **options)
            is_connection = isinstance(result, duckdb.DuckDBPyConnection)
            return _TappedConnection(result, self._statements) if is_connection else result

        return call if callable(method) else method


class PostgresTap:
    """Reads what one client sends, in version 3 of PostgreSQL's protocol."""

    def __init__(self, statements):
        self._statements = statements
        self._unread = b""
        self._has_started = False
        self._prepared = {}

    def __call__(self, data):
        self._unread += data
        while True:
            start = 1 if self._has_started else 0  # the first messages have no kind
            end = start + int.from_bytes(self._unread[start : start + 4])
            if len(self._unread) < max(end, start + 4):
                return
            kind, body, self._unread = self._unread[:start], self._unread[start + 4 : end], self._unread[end:]
            self._note(kind, body)

    def _note(self, kind, body):
        first, second, *_ = *body.split(b"\0", 2), b""
        if not kind:
            self._has_started = int.from_bytes(body[:4]) not in _ENCRYPTION_REQUESTS
        elif kind == b"Q":
            self._statements.append(first.decode())
        elif kind == b"P":
            self._prepared[first] = second.decode()
        elif kind == b"B":
            self._statements.append(self._prepared[second])
