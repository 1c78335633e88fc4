BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_checkpoints" (table_name TEXT NOT NULL, source_name TEXT NOT NULL, format INTEGER NOT NULL, owner BIGINT NOT NULL, commits BIGINT NOT NULL, part INTEGER NOT NULL, checkpoint TEXT, layouts TEXT);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_gaps" (table_name TEXT NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL, cause TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_connections" (connection_name TEXT NOT NULL, part INTEGER NOT NULL, roster TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_derived_tables" (table_name TEXT NOT NULL, belongs_to TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_erased" (source TEXT NOT NULL, seal VARCHAR(128) NOT NULL, digest VARCHAR(32) NOT NULL, erased_at TIMESTAMP NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_masks" (table_name TEXT NOT NULL, source TEXT NOT NULL, secret_check VARCHAR(16), part INTEGER NOT NULL, record TEXT NOT NULL);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
SELECT pg_advisory_xact_lock($1::BIGINT);
INSERT INTO "public"."_tailrace_erased" VALUES ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP)), ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP)), ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP));
SELECT pg_advisory_xact_lock($1::BIGINT);
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
DELETE FROM "public"."orders" WHERE _tailrace_key IN ('KEYED DIGEST') AND TRUE;
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
ANALYZE "public"."orders";
COMMIT;
