-- Redshift's types, functions and system views. The database's encoding is SQL_ASCII, so lengths count bytes.
CREATE SCHEMA redshift;
SET search_path = redshift;

-- Eight bytes each would not let a thousand columns fit PostgreSQL's page.
CREATE DOMAIN int64 AS numeric(19, 0) CHECK (VALUE BETWEEN -9223372036854775808 AND 9223372036854775807);

-- Comparisons ignore trailing blanks.
DO $$
DECLARE sign text;
BEGIN
    FOREACH sign IN ARRAY ARRAY['=', '<>', '<', '<=', '>', '>='] LOOP
        EXECUTE format(
            'CREATE FUNCTION %I(varchar, varchar) RETURNS boolean IMMUTABLE RETURN $1::bpchar %s $2::bpchar', sign, sign
        );
        EXECUTE format('CREATE OPERATOR %s (LEFTARG = varchar, RIGHTARG = varchar, FUNCTION = %I)', sign, sign);
    END LOOP;
END $$;

CREATE FUNCTION refuse(message text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RAISE internal_error USING MESSAGE = message;
END $$;

CREATE FUNCTION is_on(setting text) RETURNS boolean STABLE
RETURN coalesce(nullif(current_setting('redshift.' || setting, true), '')::boolean, false);

-- VARBYTE and SUPER are types of their own, so that none of PostgreSQL's functions takes them.
CREATE TYPE varbyte;
CREATE FUNCTION varbyte_in(cstring) RETURNS varbyte IMMUTABLE STRICT LANGUAGE internal AS 'byteain';
CREATE FUNCTION varbyte_out(varbyte) RETURNS cstring IMMUTABLE STRICT LANGUAGE internal AS 'byteaout';
CREATE TYPE varbyte (INPUT = varbyte_in, OUTPUT = varbyte_out, TYPMOD_IN = varbittypmodin, LIKE = bytea);
CREATE CAST (varbyte AS bytea) WITHOUT FUNCTION;
CREATE CAST (bytea AS varbyte) WITHOUT FUNCTION;

CREATE FUNCTION sized(value varbyte, size integer) RETURNS varbyte IMMUTABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
    IF length(value::bytea) > size THEN PERFORM redshift.refuse('value too long for type binary varying'); END IF;
    RETURN value;
END $$;
CREATE CAST (varbyte AS varbyte) WITH FUNCTION sized AS IMPLICIT;

CREATE FUNCTION as_varchar(value text) RETURNS varchar STRICT
RETURN CASE WHEN length(value) > 65535 THEN refuse('the text exceeds 65535 bytes') ELSE value END;

CREATE FUNCTION from_varbyte(value varbyte, format text) RETURNS varchar STRICT
RETURN as_varchar(replace(encode(value::bytea, format), E'\n', ''));

CREATE TYPE super;
CREATE FUNCTION super_in(cstring) RETURNS super IMMUTABLE STRICT LANGUAGE internal AS 'jsonb_in';
CREATE FUNCTION super_out(super) RETURNS cstring IMMUTABLE STRICT LANGUAGE internal AS 'jsonb_out';
CREATE TYPE super (INPUT = super_in, OUTPUT = super_out, LIKE = jsonb);
CREATE CAST (super AS jsonb) WITHOUT FUNCTION;
CREATE CAST (jsonb AS super) WITHOUT FUNCTION;

-- A scalar becomes a SUPER scalar: text is not parsed. VARBYTE has no such cast.
DO $$
DECLARE scalar text;
BEGIN
    FOREACH scalar IN ARRAY ARRAY['varchar', 'numeric', 'integer', 'boolean'] LOOP
        EXECUTE format('CREATE FUNCTION to_super(%s) RETURNS super STRICT RETURN to_jsonb($1)::super', scalar);
        EXECUTE format('CREATE CAST (%1$s AS super) WITH FUNCTION to_super(%1$s) AS ASSIGNMENT', scalar);
    END LOOP;
END $$;

CREATE FUNCTION json_typeof(value super) RETURNS varchar STRICT RETURN jsonb_typeof(value::jsonb);
CREATE FUNCTION json_serialize(value super) RETURNS varchar STRICT RETURN as_varchar(value::jsonb::text);
CREATE FUNCTION json_size(value super) RETURNS integer STRICT RETURN octet_length(value::jsonb::text);
CREATE FUNCTION json_serialize_to_varbyte(value super) RETURNS varbyte STRICT
RETURN convert_to(value::jsonb::text, 'SQL_ASCII')::varbyte;
CREATE FUNCTION "substring"(value varbyte, start integer, size integer) RETURNS varbyte STRICT
RETURN substr(value::bytea, start, size)::varbyte;
CREATE FUNCTION super_string(value super) RETURNS varchar
RETURN CASE WHEN jsonb_typeof(value::jsonb) = 'string' THEN value::jsonb #>> '{}' END;
CREATE CAST (super AS varchar) WITH FUNCTION super_string;

CREATE FUNCTION parsed(value json) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    keeps_case boolean := redshift.is_on('enable_case_sensitive_super_attribute');
    result jsonb;
    members integer;
BEGIN
    CASE pg_catalog.json_typeof(value)
    WHEN 'object' THEN
        SELECT jsonb_object_agg(
            redshift.as_varchar(CASE WHEN keeps_case THEN name ELSE lower(name) END), redshift.parsed(member)
        ), count(*) INTO result, members FROM json_each(value) AS each(name, member);
        IF members > (SELECT count(*) FROM jsonb_object_keys(result))
            AND NOT redshift.is_on('json_parse_dedup_attributes') THEN
            PERFORM redshift.refuse('JSON_PARSE found a repeated attribute');
        END IF;
        RETURN coalesce(result, '{}');
    WHEN 'array' THEN
        RETURN (SELECT coalesce(jsonb_agg(redshift.parsed(element)), '[]') FROM json_array_elements(value) AS element);
    WHEN 'string' THEN
        IF redshift.is_on('json_parse_truncate_strings') THEN RETURN to_jsonb(left(value #>> '{}', 65535)); END IF;
        RETURN to_jsonb(redshift.as_varchar(value #>> '{}'));
    WHEN 'number' THEN
        -- What no DECIMAL(38) holds becomes a float.
        IF value::text ~* 'e' OR length(translate(value::text, '-.', '')) > 38 THEN
            RETURN to_jsonb(value::text::float8);
        END IF;
    ELSE
    END CASE;
    RETURN value::jsonb;
END $$;

CREATE FUNCTION json_parse(value text) RETURNS super STRICT RETURN parsed(as_varchar(value)::json)::super;
CREATE FUNCTION json_parse(value varbyte) RETURNS super STRICT
RETURN parsed(convert_from(value::bytea, 'UTF8')::json)::super;

CREATE FUNCTION format_type(type oid, size integer) RETURNS text STABLE
RETURN CASE type
    WHEN 'int64'::regtype THEN 'bigint'
    WHEN 'varbyte'::regtype THEN 'binary varying(' || size || ')'
    ELSE pg_catalog.format_type(type, size)
END;

-- A column's comment says whether it is a distribution or sort key.
CREATE VIEW pg_table_def AS
SELECT nspname AS schemaname, relname AS tablename, attname AS "column", attrelid,
    redshift.format_type(atttypid, atttypmod) AS type,
    coalesce(col_description(attrelid, attnum), '') LIKE '%distkey%' AS distkey,
    (coalesce(col_description(attrelid, attnum), '') LIKE '%sortkey%')::integer AS sortkey
FROM pg_attribute JOIN pg_class ON attrelid = pg_class.oid JOIN pg_namespace ON relnamespace = pg_namespace.oid
WHERE attnum > 0 AND NOT attisdropped;

CREATE PROCEDURE mark_key(relation regclass, identifier text, kind text) LANGUAGE plpgsql AS $$
DECLARE attribute pg_attribute;
BEGIN
    SELECT * INTO STRICT attribute FROM pg_attribute WHERE attrelid = relation AND attname = (parse_ident(identifier))[1];
    IF attribute.atttypid = 'redshift.super'::regtype THEN PERFORM redshift.refuse('SUPER cannot be a ' || kind); END IF;
    kind := concat(col_description(relation, attribute.attnum), kind);
    EXECUTE format('COMMENT ON COLUMN %s.%s IS %L', relation, identifier, kind);
END $$;

CREATE PROCEDURE protect_keys(relation regclass, identifier text) LANGUAGE sql AS $$
    SELECT redshift.refuse('cannot drop a distkey or sortkey column') FROM redshift.pg_table_def
    WHERE attrelid = relation AND "column" = (parse_ident(identifier))[1] AND (distkey OR sortkey > 0)
$$;

-- pg_monitor stands for ACCESS SYSTEM TABLE, without which a user sees only the grants to itself.
CREATE VIEW svv_column_privileges AS
SELECT nspname AS namespace_name, relname AS relation_name, attname AS column_name, privilege_type,
    coalesce(regexp_replace(rolname, '^(role|group):', ''), 'public') AS identity_name,
    CASE WHEN grantee = 0 THEN 'public' ELSE coalesce(substring(rolname FROM '^(role|group):'), 'user') END
        AS identity_type
FROM pg_attribute JOIN pg_class ON attrelid = pg_class.oid JOIN pg_namespace ON relnamespace = pg_namespace.oid
CROSS JOIN aclexplode(attacl) LEFT JOIN pg_roles ON grantee = pg_roles.oid
WHERE NOT attisdropped AND nspname <> 'pg_catalog'
    AND (pg_has_role('pg_monitor', 'MEMBER') OR pg_has_role(rolname, 'MEMBER'));

CREATE VIEW svv_system_privileges AS
SELECT text 'ACCESS SYSTEM TABLE' AS system_privilege, substr(rolname, 6) AS identity_name FROM pg_roles
WHERE rolname LIKE 'role:%' AND pg_has_role(oid, 'pg_monitor', 'MEMBER') AND pg_has_role(oid, 'MEMBER');

CREATE VIEW pg_stat_activity AS
SELECT datname, pid AS procpid, usename, query_start,
    CASE state WHEN 'active' THEN query WHEN 'idle' THEN '<IDLE>' ELSE '<IDLE> in transaction' END AS current_query
FROM pg_catalog.pg_stat_activity WHERE backend_type = 'client backend';

CREATE VIEW svv_transactions AS
SELECT usename::text AS txn_owner, pid, xact_start AT TIME ZONE 'UTC' AS txn_start, relation, granted,
    datname::text AS txn_db, mode AS lock_mode
FROM pg_locks JOIN pg_catalog.pg_stat_activity USING (pid);

CREATE TABLE sys_load_error_detail (
    file_name char(256), line_number bigint, column_name char(127), error_code integer, error_message char(512)
);

GRANT USAGE ON SCHEMA redshift TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA redshift TO PUBLIC;
GRANT CREATE ON SCHEMA public TO PUBLIC;
