"""Sessions with PostgreSQL and Redshift. Only the modules inside need psycopg."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
