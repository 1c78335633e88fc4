"""Redshift: where a database is, how to log in to it, and what it tells of its backends."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC
from urllib.parse import unquote, urlsplit

import msgspec
from botocore.httpsession import get_cert_path

from tailrace.clients.aws.access import AwsAccess, query_settings
from tailrace.clients.aws.policy import IamStatement, allow
from tailrace.clients.sql.connection import SqlConnection
from tailrace.clients.sql.login import LoginLimits
from tailrace.clients.sql.server import Backend, Holder, SqlServer, connect, held_by
from tailrace.errors import TailraceError, UsageError

log = logging.getLogger(__name__)

PASSWORD_VARIABLE = "TAILRACE_REDSHIFT_PASSWORD"

_SETTINGS = ("cluster", "workgroup", "secret", "iam_role", "sslmode", "sslrootcert")
_SSL_MODES = ("verify-full", "verify-ca", "require", "disable")  # not "prefer", which repeats a refused login
_HOST = re.compile(r"([^.]+)\.[^.]+\.([^.]+)\.redshift(-serverless)?\.amazonaws\.com(?:\.cn)?")
_ROLE = r"arn:[a-z-]+:iam::\d{12}:role/[\w+=.@/-]+"
_ROLES = re.compile(rf"{_ROLE}(?:,{_ROLE})*", re.ASCII)  # it goes into SQL, where COPY takes no parameters


class _Secret(msgspec.Struct):
    username: str
    password: str


@dataclass(frozen=True)
class RedshiftAddress:
    host: str
    port: int
    database: str
    user: str | None
    access: AwsAccess
    cluster: str | None = None
    workgroup: str | None = None
    secret: str | None = None
    iam_role: str | None = None
    """The role that COPY assumes. None is the warehouse's default role."""
    sslmode: str = "verify-full"
    sslrootcert: str | None = None
    password: str | None = field(default=None, repr=False)
    """In place of the variable's. It never comes from a URL."""

    @classmethod
    def parse(cls, location: str) -> "RedshiftAddress":
        shape = "Write redshift://[USER@]HOST[:PORT]/DATABASE"
        no_password = f"a password goes in {PASSWORD_VARIABLE}, never in the URL"
        try:
            url = urlsplit(location)
            port = url.port or 5439
        except ValueError:
            raise UsageError(f"The destination is not a valid Redshift URL. {shape}; {no_password}.") from None
        database = url.path.strip("/")
        # A password with a slash, question mark or hash in it spills over into the parts that errors quote.
        has_password = url.password is not None or url.fragment or "@" in url.path + url.query
        if has_password or not (url.hostname and database):
            raise UsageError(f"The destination is not a valid Redshift URL. {shape}; {no_password}.")
        settings = query_settings(url.query, also=_SETTINGS)
        own = {name: settings.pop(name) for name in _SETTINGS if name in settings}
        if known := _HOST.fullmatch(url.hostname):
            settings.setdefault("region", known[2])
            own.setdefault("workgroup" if known[3] else "cluster", known[1])
        user = url.username and unquote(url.username)
        address = cls(url.hostname, port, unquote(database), user, AwsAccess(**settings), **own)
        return address._validated()

    def __str__(self) -> str:
        return f"Redshift at {self.host}/{self.database}"

    def connect(self, limits: LoginLimits | None = None) -> SqlConnection:
        # Fetched for each connection, since a temporary password expires and a secret rotates.
        user, password = self._login()
        settings = {"host": self.host, "port": self.port, "dbname": self.database, "user": user, "password": password}
        settings |= {"sslmode": self.sslmode, "gssencmode": "disable"}
        if self.sslmode.startswith("verify"):
            settings["sslrootcert"] = self.sslrootcert or get_cert_path(True)
        return connect(str(self), settings, limits)

    def iam_statements(self) -> list[IamStatement]:
        partition, region = self.access.partition, self.access.region or "*"
        if self.secret:
            named = f"arn:{partition}:secretsmanager:{region}:*:secret:{self.secret}-??????"
            arn = self.secret if self.secret.startswith("arn:") else named
            return [allow("RedshiftLogin", "secretsmanager", ["GetSecretValue"], arn)]
        if self.password or os.environ.get(PASSWORD_VARIABLE):
            return []
        if self.workgroup:  # its ARN holds an id, not its name
            arn = f"arn:{partition}:redshift-serverless:{region}:*:workgroup/*"
            return [allow("RedshiftLogin", "redshift-serverless", ["GetCredentials"], arn)]
        resources = [f"arn:{partition}:redshift:{region}:*:dbname:{self.cluster}/{self.database}"]
        if not self.user:
            return [allow("RedshiftLogin", "redshift", ["GetClusterCredentialsWithIAM"], resources)]
        resources.append(f"arn:{partition}:redshift:{region}:*:dbuser:{self.cluster}/{self.user}")
        return [allow("RedshiftLogin", "redshift", ["GetClusterCredentials"], resources)]

    def _validated(self) -> "RedshiftAddress":
        if self.sslmode not in _SSL_MODES:
            raise UsageError(f"sslmode is {self.sslmode!r}, but must be one of {', '.join(_SSL_MODES)}.")
        if self.cluster and self.workgroup:
            raise UsageError("The Redshift URL names both a cluster and a Serverless workgroup.", "Name one.")
        if self.iam_role and self.iam_role.lower() == "default":
            return replace(self, iam_role=None)
        if self.iam_role and not _ROLES.fullmatch(self.iam_role):
            raise UsageError("iam_role is not the ARN of a role, as in arn:aws:iam::123456789012:role/NAME.")
        return self

    def _login(self) -> tuple[str, str]:
        subject = f"the login to {self}"
        if self.secret:
            reply = self.access.client("secretsmanager", subject).attempt("get_secret_value", SecretId=self.secret)
            try:
                secret = msgspec.json.decode(reply.get("SecretString", ""), type=_Secret)
            except msgspec.DecodeError:
                raise TailraceError(f"The secret {self.secret} is not JSON with a username and a password.") from None
            return secret.username, secret.password
        if password := self.password or os.environ.get(PASSWORD_VARIABLE):
            if not self.user:
                raise UsageError(
                    f"{PASSWORD_VARIABLE} is set, but the URL names no user.", "Write redshift://USER@HOST/…"
                )
            return self.user, password
        if self.workgroup:
            client = self.access.client("redshift-serverless", subject)
            reply = client.attempt("get_credentials", workgroupName=self.workgroup, dbName=self.database)
            return reply["dbUser"], reply["dbPassword"]
        if self.cluster:
            client, request = self.access.client("redshift", subject), {"DbName": self.database}
            if self.user:
                reply = client.attempt(
                    "get_cluster_credentials", ClusterIdentifier=self.cluster, DbUser=self.user, **request
                )
            else:
                reply = client.attempt("get_cluster_credentials_with_iam", ClusterIdentifier=self.cluster, **request)
            return reply["DbUser"], reply["DbPassword"]
        raise UsageError(
            f"There is no way to log in to {self}.",
            f"Add ?cluster=ID or ?workgroup=NAME for IAM, ?secret=ARN for Secrets Manager, or set {PASSWORD_VARIABLE}.",
        )


class RedshiftServer(SqlServer):
    """Its pg_stat_activity is that of PostgreSQL 8.0."""

    waking_seconds = 180
    locks_time_out = False
    _lock_table: str | None = None
    _idle: set[tuple[object, ...]]

    @contextmanager
    def succeeding(self, lock_table: str) -> Iterator[None]:
        """Meanwhile a frozen writer is ended. It is known by its user, and by the table that only writers lock."""
        self._lock_table, self._idle = lock_table, set()
        try:
            yield
        finally:
            self._lock_table = None

    def _begin(self, connection: SqlConnection, begin: str) -> None:
        # Not within the transaction, whose snapshot must not be taken before its lock.
        backend = connection.backend or (str(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]),)
        connection.backend = None
        connection.execute(begin)
        connection.backend = backend

    def _is_busy(self, connection: SqlConnection, backend: Backend) -> bool:
        select = "SELECT procpid, procpid = pg_backend_pid() FROM pg_stat_activity WHERE current_query NOT LIKE $1"
        busy = connection.execute(select, ["<IDLE>%"]).fetchall()
        # A view that misses this very query proves nothing.
        return not any(is_own for _, is_own in busy) or any((str(pid),) == backend for pid, _ in busy)

    def _end(self, connection: SqlConnection, backend: Backend) -> None:
        select = "SELECT procpid FROM pg_stat_activity WHERE usename = current_user AND current_query LIKE $1"
        for (pid,) in connection.execute(select, ["<IDLE> in transaction%"]).fetchall():
            if (str(pid),) == backend:
                connection.execute(f"SELECT pg_terminate_backend({int(pid)})")

    def _blockers(self, connection: SqlConnection, backend: Backend) -> list[Holder]:
        select = (
            "SELECT DISTINCT held.pid, held.txn_owner, held.txn_start FROM svv_transactions AS held "
            "JOIN svv_transactions AS wanted ON held.relation = wanted.relation AND held.pid <> wanted.pid "
            f"WHERE wanted.pid = {int(backend[0])} AND held.granted AND NOT wanted.granted"
        )
        rows = connection.execute(select).fetchall()
        return [(pid, None, user.strip(), since.replace(tzinfo=UTC)) for pid, user, since in rows]

    def _clear_way(self, connection: SqlConnection, backend: Backend) -> None:
        """Frozen is what two looks in a row find idle after the same statement."""
        if self._lock_table is None:
            return
        select = (
            "SELECT DISTINCT held.pid, held.txn_owner, held.txn_start, a.query_start FROM svv_transactions AS held "
            "JOIN svv_transactions AS wanted ON held.relation = wanted.relation "
            "JOIN pg_catalog.pg_class AS c ON held.relation = c.oid JOIN pg_stat_activity AS a ON held.pid = a.procpid "
            f"WHERE wanted.pid = {int(backend[0])} AND held.granted AND NOT wanted.granted AND c.relname = $1 "
            "AND held.lock_mode = 'AccessExclusiveLock' AND a.usename = current_user AND a.current_query LIKE $2"
        )
        idle = connection.execute(select, [self._lock_table, "<IDLE> in transaction%"]).fetchall()
        earlier, self._idle = self._idle, set(idle)
        for pid, user, since, _ in (row for row in idle if row in earlier):
            connection.execute(f"SELECT pg_terminate_backend({int(pid)})")
            holder = (pid, None, user.strip(), since.replace(tzinfo=UTC))
            log.warning("Ended the session of a former sync, frozen in a commit%s", held_by([holder]))
