-- What streaming ingestion and the views on it need: SUPER's paths, tests and casts, and the system views.
SET search_path = redshift;

-- Lax: a path that leads nowhere gives NULL.
CREATE FUNCTION member(value super, name text) RETURNS super IMMUTABLE
RETURN nullif(value::jsonb -> name, 'null')::super;

CREATE FUNCTION members(value super) RETURNS TABLE (name varchar, member super) IMMUTABLE BEGIN ATOMIC
    SELECT key, each.value::super FROM jsonb_each(CASE WHEN jsonb_typeof($1::jsonb) = 'object' THEN $1::jsonb END) AS each;
END;

-- Lax too: these casts round, and read numbers out of strings.
CREATE FUNCTION super_number(value super) RETURNS numeric IMMUTABLE
RETURN CASE WHEN value::jsonb #>> '{}' ~ '^-?[0-9]+([.][0-9]+)?$' THEN (value::jsonb #>> '{}')::numeric END;
CREATE FUNCTION super_integer(value super) RETURNS integer IMMUTABLE
RETURN CASE WHEN round(super_number(value)) BETWEEN -2147483648 AND 2147483647 THEN super_number(value)::integer END;
CREATE FUNCTION super_boolean(value super) RETURNS boolean IMMUTABLE
RETURN CASE jsonb_typeof(value::jsonb)
    WHEN 'boolean' THEN value::jsonb::boolean WHEN 'number' THEN value::jsonb::numeric <> 0
END;
CREATE CAST (super AS numeric) WITH FUNCTION super_number;
CREATE CAST (super AS integer) WITH FUNCTION super_integer;
CREATE CAST (super AS boolean) WITH FUNCTION super_boolean;

CREATE FUNCTION exact(value super) RETURNS numeric IMMUTABLE
RETURN CASE WHEN jsonb_typeof(value::jsonb) = 'number' AND length(translate(value::jsonb::text, '-.', '')) <= 38
    THEN value::jsonb::numeric END;

DO $$
DECLARE sign text;
BEGIN
    FOREACH sign IN ARRAY ARRAY['<', '<=', '>', '>='] LOOP
        EXECUTE format('CREATE FUNCTION %I(super, numeric) RETURNS boolean IMMUTABLE RETURN exact($1) %s $2', sign, sign);
        EXECUTE format('CREATE OPERATOR %s (LEFTARG = super, RIGHTARG = numeric, FUNCTION = %I)', sign, sign);
    END LOOP;
END $$;

CREATE FUNCTION is_a(value super, kind text) RETURNS boolean IMMUTABLE
RETURN coalesce(jsonb_typeof(value::jsonb) = kind, false);
CREATE FUNCTION is_object(value super) RETURNS boolean IMMUTABLE RETURN is_a(value, 'object');
CREATE FUNCTION is_varchar(value super) RETURNS boolean IMMUTABLE RETURN is_a(value, 'string');
CREATE FUNCTION is_boolean(value super) RETURNS boolean IMMUTABLE RETURN is_a(value, 'boolean');
CREATE FUNCTION is_decimal(value super) RETURNS boolean IMMUTABLE RETURN exact(value) IS NOT NULL;
CREATE FUNCTION decimal_scale(value super) RETURNS integer IMMUTABLE RETURN scale(exact(value));
CREATE FUNCTION decimal_precision(value super) RETURNS integer IMMUTABLE
RETURN length(translate(exact(value)::text, '-.', ''));
CREATE FUNCTION is_whole(value numeric, bound numeric) RETURNS boolean IMMUTABLE
RETURN coalesce(scale(value) = 0 AND value >= -bound AND value < bound, false);
CREATE FUNCTION is_integer(value super) RETURNS boolean IMMUTABLE RETURN is_whole(exact(value), 2147483648);
CREATE FUNCTION is_bigint(value super) RETURNS boolean IMMUTABLE RETURN is_whole(exact(value), 9223372036854775808);

CREATE FUNCTION can_json_parse(value varbyte) RETURNS boolean STRICT LANGUAGE plpgsql AS $$
BEGIN
    PERFORM redshift.json_parse(value);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END $$;

-- Where nothing matches, PostgreSQL's own gives NULL.
CREATE FUNCTION regexp_substr(value text, pattern text) RETURNS text IMMUTABLE STRICT
RETURN coalesce((regexp_match(value, '(' || pattern || ')'))[1], '');

CREATE FUNCTION dateadd(part text, amount integer, moment timestamp) RETURNS timestamp STABLE
RETURN moment + (amount || ' ' || part)::interval;
CREATE FUNCTION getdate() RETURNS timestamp STABLE RETURN date_trunc('second', now() AT TIME ZONE 'UTC');

-- PostgreSQL would let a replaced view gain columns.
CREATE FUNCTION column_count(relation text) RETURNS text STABLE
RETURN coalesce((SELECT relnatts::text FROM pg_class WHERE oid = to_regclass(relation)), '');
CREATE PROCEDURE note_columns(relation text) LANGUAGE sql AS $$
    SELECT set_config('redshift.columns', redshift.column_count(relation), false)
$$;
CREATE PROCEDURE require_same_columns(relation text) LANGUAGE sql AS $$
    SELECT redshift.refuse('cannot change number of columns in view')
    WHERE current_setting('redshift.columns') NOT IN ('', redshift.column_count(relation))
$$;

CREATE TABLE external_schemas (schema oid, region text, role text);
CREATE VIEW svv_external_schemas AS
SELECT nspname AS schemaname FROM external_schemas JOIN pg_namespace ON schema = pg_namespace.oid;

-- A streaming view is a table, and a row here.
CREATE TABLE streaming_views (
    relation oid, external_schema oid, stream text, query text, keeps_case boolean, autorefresh boolean,
    state integer DEFAULT 1, positions jsonb DEFAULT '{}'
);
CREATE VIEW svv_mv_info AS
SELECT current_database() AS database_name, nspname AS schema_name, relname AS name, state,
    CASE WHEN autorefresh THEN 't' ELSE 'f' END AS autorefresh
FROM streaming_views JOIN pg_class ON relation = pg_class.oid JOIN pg_namespace ON relnamespace = pg_namespace.oid;

-- So is one on tables. It does not hold on to their columns, and pg_views shows its text.
CREATE TABLE table_views (relation oid, definition text);
CREATE VIEW pg_views AS
SELECT schemaname, viewname, definition FROM pg_catalog.pg_views
UNION ALL
SELECT nspname, relname, definition
FROM table_views JOIN pg_class ON relation = pg_class.oid JOIN pg_namespace ON relnamespace = pg_namespace.oid;

CREATE TABLE sys_mv_refresh_history (
    database_name char(128), schema_name char(128), mv_name char(128), status text, start_time timestamp
);
CREATE TABLE sys_stream_scan_errors (
    external_schema_name char(128), mv_name char(128), "position" char(128), error_reason char(128)
);

CREATE VIEW svv_relation_privileges AS
SELECT nspname AS namespace_name, relname AS relation_name, privilege_type,
    coalesce(regexp_replace(rolname, '^(role|group):', ''), 'public') AS identity_name,
    CASE WHEN grantee = 0 THEN 'public' ELSE coalesce(substring(rolname FROM '^(role|group):'), 'user') END
        AS identity_type
FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
CROSS JOIN aclexplode(relacl) LEFT JOIN pg_roles ON grantee = pg_roles.oid
WHERE grantee <> relowner AND (pg_has_role('pg_monitor', 'MEMBER') OR pg_has_role(rolname, 'MEMBER'));

GRANT SELECT ON ALL TABLES IN SCHEMA redshift TO PUBLIC;
GRANT ALL ON table_views, external_schemas, streaming_views, sys_mv_refresh_history, sys_stream_scan_errors TO PUBLIC;
