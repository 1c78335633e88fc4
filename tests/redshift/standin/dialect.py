"""Redshift's SQL as PostgreSQL's, and what Redshift refuses although PostgreSQL would not."""

import re

from tests.redshift.standin.names import cut, folded
from tests.redshift.standin.wire import RefusalError

TEMPLATE = "redshift_template"

_STATEMENT_BYTES = 16 * 2**20
_IDENTIFIER = r'(?:"(?:[^"]|"")*"|\w+)'
_TOKEN = re.compile(rf"'(?:[^']|'')*'|--[^\n]*|{_IDENTIFIER}(?:\.{_IDENTIFIER})*|\s+|;")
NAME = r'(?:\w+|"\d+")'
TABLE = rf"{NAME}(?:\.{NAME})?"
_SUPER_SETTINGS = (
    "enable_case_sensitive_(?:super_attribute|identifier)|json_parse_(?:truncate_strings|dedup_attributes)"
)

_UNSUPPORTED = {
    r"^(?!copy ).*?(\b(jsonb?|bytea|uuid|(big)?serial)\b|\barray ?\[|\[\])": "this type",  # in COPY, JSON is a format
    r"^create (unique )?(index|sequence|trigger)|^(deallocate all|savepoint|do)\b": "this statement",
    r"\bon conflict\b|\breturning\b|\bdistinct on\b|\bfilter ?\(|\bfor update\b|\bon commit\b": "this clause",
    r"\b(from|join|using) \(values\b": "VALUES as a table",
    r"\b(jsonb?_(agg|build\w+|each)|to_jsonb?|unnest|string_agg|pg_advisory\w+|to_regclass) ?\(": "this function",
    r"^copy .*\b(stdin|stdout)\b": "COPY through the client",
    r"^lock .* (in|nowait)\b": "a lock mode",
    r"^alter table .*, ?(add|drop|alter)\b": "more than one change in ALTER TABLE",
    r"^alter table .* add (column )?if not exists": "ADD COLUMN IF NOT EXISTS",
    r"^alter table .* alter (column )?\S+ type (?!varchar\(\d+\)$)": "ALTER TYPE to anything but a VARCHAR",
    r"^with .*\bmerge into\b|^merge .* matched and\b": "MERGE with a condition or WITH",
    r"^merge (?!.* when matched .* when not matched )": "MERGE without both of its clauses",
    rf"^set (?!({_SUPER_SETTINGS}|(local )?statement_timeout|timezone|datestyle)\b)": "this setting",
}
_NOT_IN_TRANSACTIONS = re.compile(r"alter table .* alter (column )?\S+ type |vacuum|(create|drop) database")

_SPELLINGS = {
    r"\btext\b|\bvarchar\b(?! ?\()": "varchar(256)",
    r"\bvarchar ?\(max\)": "varchar(65535)",
    r"\bvarbyte\b(?! ?\()": "varbyte(64000)",
    r"\b(decimal|numeric)\b(?! ?\()": "decimal(18,0)",
    r"\bbigint\b": "redshift.int64",
    r", ?(primary key|unique) ?\([^)]*\)| (primary key|unique)\b": "",  # declared, and never enforced
    rf"^set ({_SUPER_SETTINGS})": r"set redshift.\1",
    r"^create database \S+$": rf"\g<0> template {TEMPLATE}",
    r"^drop database \S+$": r"\g<0> with (force)",
    r" password disable$": "",
    r"\bidentity ?\(\d+, ?\d+\)": "not null default redshift.identity()",
    r"\bpg_get_expr\b": "redshift.default_text",
    r"\bdatetime\b": "timestamp",
    r"\bdateadd ?\( ?(\w+),": r"dateadd('\1',",
    rf"\bunpivot (.+?) as ({NAME}) at ({NAME})": r"redshift.members(\1) as unpivoted(\3, \2)",
    r"^grant access system table\b": "grant pg_monitor",
}
_LAYOUT_KEY = re.compile(rf" (distkey|sortkey) ?\(({NAME})\)")
_GRANTEE = re.compile(rf"\b(role|group) (?!by\b)({NAME})")


class Statement:
    """`shape` is its text in lower case, with a number in place of each literal and quoted name."""

    def __init__(self, shape, hidden):
        self.shape = shape
        self._hidden = hidden

    def spelled(self, shape):
        return re.sub(r"""(['"])(\d+)\1""", lambda number: self._hidden[int(number[2])], shape)

    def respelled(self, shape):
        return self.spelled(_in_postgres(shape))

    def literal(self, shape):
        return self.spelled(shape)[1:-1].replace("''", "'")

    def check(self, in_transaction):
        for pattern, feature in _UNSUPPORTED.items():
            if re.search(pattern, self.shape):
                raise RefusalError(f"{feature} is not supported", "0A000")
        if in_transaction and _NOT_IN_TRANSACTIONS.match(self.shape):
            raise RefusalError("this statement cannot run inside a transaction block", "25001")
        for precision, scale in re.findall(r"\b(?:decimal|numeric) ?\((\d+)(?:, ?(\d+))?\)", self.shape):
            if int(precision) > 38 or int(scale or 0) > min(37, int(precision)):
                raise RefusalError("DECIMAL takes a precision of up to 38 and a scale of up to 37", "22023")
        for kind, length in re.findall(r"\b(varchar|varbyte) ?\((\d+)\)", self.shape):
            if int(length) > (65_535 if kind == "varchar" else 1_024_000):  # as older warehouses limit VARBYTE
                raise RefusalError(f"length for type {kind} is too large", "22023")

    def translated(self, in_transaction):
        """One or more statements. The first to have a result gives the client's."""
        shape = _in_postgres(self.shape)
        if shape.startswith(("create role", "create group", "grant", "revoke")):
            shape = _GRANTEE.sub(self._grantee, shape)
        main = self.spelled(_LAYOUT_KEY.sub("", shape))
        if created := re.match(rf"create (?:temp )?table (?:if not exists )?({TABLE})", shape):
            keys = _LAYOUT_KEY.findall(shape)
            return [main, *(self._call("mark_key", created[1], column, kind) for kind, column in keys)]
        if dropped := re.match(rf"alter table ({TABLE}) drop (?:column )?({NAME})", shape):
            return [self._call("protect_keys", *dropped.groups()), main]
        if replaced := re.match(rf"create or replace view ({TABLE})", shape):
            return [self._call("note_columns", replaced[1]), main, self._call("require_same_columns", replaced[1])]
        if shape.startswith("truncate") and in_transaction:
            return [main, "commit and chain"]
        return [main]

    def _call(self, procedure, *names):
        arguments = ", ".join(f"$name${self.spelled(name)}$name$" for name in names)
        return f"call redshift.{procedure}({arguments})"

    def _grantee(self, match):
        """Users, groups and roles are apart in Redshift, and all alike in PostgreSQL."""
        kind, name = match[1], self.spelled(match[2]).strip('"')
        return f'{"role " * self.shape.startswith("create")}"{kind}:{name}"'


def _in_postgres(shape):
    for pattern, spelling in _SPELLINGS.items():
        shape = re.sub(pattern, spelling, shape)
    return shape


def statements(sql, settings):
    """`settings` are those that are on. A statement is read only after the one before it has run, and changed them."""
    if len(sql.encode()) > _STATEMENT_BYTES:
        raise RefusalError("Statement is too large. Maximum Allowed: 16777216 bytes", "54000")
    start = 0
    for end in [*(token.start() for token in _TOKEN.finditer(sql) if token[0] == ";"), len(sql)]:
        statement = _Reader(sql[start:end], settings).statement()
        start = end + 1
        if statement.shape:
            yield statement


class _Reader:
    def __init__(self, sql, settings):
        self._sql = sql
        self._settings = settings
        self._aliases = {alias.lower() for alias in re.findall(r"(?i)\bas (\w+)", sql)}
        self._hidden = []

    def statement(self):
        return Statement(_TOKEN.sub(lambda token: self._shape(token[0]), self._sql).strip(), self._hidden)

    def _shape(self, token):
        if token.isspace() or token.startswith("--"):
            return " "
        if token[0] == "'":
            return self._hide(token)
        steps = re.findall(_IDENTIFIER, token)
        if len(steps) < 3 or steps[0].lower() not in self._aliases:
            return ".".join(map(self._identifier, steps))
        path = ".".join(map(self._identifier, steps[:2]))
        for step in steps[2:]:
            path = f"redshift.member({path}, {self._attribute(step)})"
        return path

    def _identifier(self, token):
        if token[0] != '"':
            return folded(token)
        name = folded(_unquoted(token), "enable_case_sensitive_identifier" in self._settings)
        return self._hide('"' + name.replace('"', '""') + '"')

    def _attribute(self, token):
        """Decided as the statement is read, so a view keeps the settings that it was created with."""
        setting = "enable_case_sensitive_identifier" if token[0] == '"' else "enable_case_sensitive_super_attribute"
        return self._hide("'" + cut(_unquoted(token), setting in self._settings).replace("'", "''") + "'")

    def _hide(self, token):
        self._hidden.append(token)
        return f"{token[0]}{len(self._hidden) - 1}{token[0]}"


def _unquoted(identifier):
    return identifier[1:-1].replace('""', '"') if identifier[0] == '"' else identifier
