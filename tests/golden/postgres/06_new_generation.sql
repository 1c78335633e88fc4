BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
CREATE TABLE "public"."_tailrace__trial_RANDOM" (id INTEGER PRIMARY KEY);
CREATE TEMP TABLE pg_temp._tailrace_staged AS SELECT id FROM "public"."_tailrace__trial_RANDOM" WITH NO DATA;
COPY pg_temp._tailrace_staged FROM STDIN (FORMAT csv);
INSERT INTO "public"."_tailrace__trial_RANDOM" SELECT id FROM pg_temp._tailrace_staged; UPDATE "public"."_tailrace__trial_RANDOM" SET id = 2; DELETE FROM "public"."_tailrace__trial_RANDOM";
ROLLBACK;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_advisory_xact_lock_shared(5312479980640984921); SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SAVEPOINT ending;
RELEASE ending;
SELECT pg_advisory_xact_lock($1::BIGINT);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_checkpoints" (table_name TEXT NOT NULL, source_name TEXT NOT NULL, format INTEGER NOT NULL, owner BIGINT NOT NULL, commits BIGINT NOT NULL, part INTEGER NOT NULL, checkpoint TEXT, layouts TEXT);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_gaps" (table_name TEXT NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL, cause TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_connections" (connection_name TEXT NOT NULL, part INTEGER NOT NULL, roster TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_derived_tables" (table_name TEXT NOT NULL, belongs_to TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_erased" (source TEXT NOT NULL, seal VARCHAR(128) NOT NULL, digest VARCHAR(32) NOT NULL, erased_at TIMESTAMP NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_masks" (table_name TEXT NOT NULL, source TEXT NOT NULL, secret_check VARCHAR(16), part INTEGER NOT NULL, record TEXT NOT NULL);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_advisory_xact_lock_shared(5312479980640984921); SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SAVEPOINT ending;
RELEASE ending;
SELECT pg_advisory_xact_lock($1::BIGINT);
SELECT pg_advisory_xact_lock($1::BIGINT);
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_advisory_xact_lock_shared(5312479980640984921); SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
INSERT INTO "public"."_tailrace_gaps" VALUES ($1, $2, $3, $4);
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_advisory_xact_lock_shared(5312479980640984921); SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
CREATE TEMP TABLE pg_temp._tailrace_staged AS SELECT "_tailrace_key", "_tailrace_version", "_tailrace_deleted", "_tailrace_expired", "pk", "price", "email", "note", "photo", "tags", "paid" FROM "public"."orders" WITH NO DATA;
COPY pg_temp._tailrace_staged FROM STDIN (FORMAT csv);
SAVEPOINT settings; SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = on; SET LOCAL jit = off; SET LOCAL work_mem = '16MB'; SELECT set_config('effective_io_concurrency', '64', TRUE) WHERE current_setting('effective_io_concurrency')::INTEGER BETWEEN 1 AND 64; SELECT count(_tailrace_version) FROM "public"."orders" WHERE _tailrace_key = ANY (ARRAY(SELECT _tailrace_key FROM pg_temp._tailrace_staged WHERE _tailrace_version >= '0000000001-000001-0000000000000000000000000000000000000000' LIMIT 100000)); ROLLBACK TO settings; RELEASE settings;
INSERT INTO "public"."orders" AS stored ("_tailrace_key", "_tailrace_version", "_tailrace_deleted", "_tailrace_expired", "pk", "price", "email", "note", "photo", "tags", "paid", _tailrace_synced) SELECT *, $1::TIMESTAMP FROM pg_temp._tailrace_staged ON CONFLICT (_tailrace_key) DO UPDATE SET "_tailrace_version" = excluded."_tailrace_version", "_tailrace_synced" = excluded."_tailrace_synced", "_tailrace_deleted" = excluded."_tailrace_deleted", "_tailrace_expired" = excluded."_tailrace_expired", "pk" = excluded."pk", "price" = excluded."price", "email" = excluded."email", "photo" = excluded."photo", "tags" = excluded."tags", "paid" = excluded."paid", "note" = excluded."note", "_tailrace_rescued" = excluded."_tailrace_rescued" WHERE stored._tailrace_version < excluded._tailrace_version;
DROP TABLE pg_temp._tailrace_staged;
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_advisory_xact_lock_shared(5312479980640984921); SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
SELECT pg_advisory_xact_lock($1::BIGINT);
UPDATE "public"."orders" SET _tailrace_deleted = TRUE, _tailrace_synced = CAST($1 AS TIMESTAMP) WHERE _tailrace_version < $2 AND NOT _tailrace_deleted AND NOT _tailrace_expired;
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;
