BEGIN;
CREATE TABLE IF NOT EXISTS "public"."_tailrace_checkpoints" (table_name VARCHAR(65535) NOT NULL, source_name VARCHAR(65535) NOT NULL, format INTEGER NOT NULL, owner BIGINT NOT NULL, commits BIGINT NOT NULL, part INTEGER NOT NULL, checkpoint VARCHAR(65535), layouts VARCHAR(65535));
CREATE TABLE IF NOT EXISTS "public"."_tailrace_gaps" (table_name VARCHAR(65535) NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL, cause VARCHAR(65535) NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_connections" (connection_name VARCHAR(65535) NOT NULL, part INTEGER NOT NULL, roster VARCHAR(65535) NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_derived_tables" (table_name VARCHAR(65535) NOT NULL, belongs_to VARCHAR(65535) NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_erased" (source VARCHAR(65535) NOT NULL, seal VARCHAR(128) NOT NULL, digest VARCHAR(32) NOT NULL, erased_at TIMESTAMP NOT NULL);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_masks" (table_name VARCHAR(65535) NOT NULL, source VARCHAR(65535) NOT NULL, secret_check VARCHAR(16), part INTEGER NOT NULL, record VARCHAR(65535) NOT NULL);
COMMIT;

BEGIN;
LOCK "public"."_tailrace_checkpoints";
INSERT INTO "public"."_tailrace_erased" VALUES ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP)), ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP)), ($1, $2, 'KEYED DIGEST', CAST('2023-11-16 22:24:20' AS TIMESTAMP));
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;

BEGIN;
LOCK "public"."_tailrace_checkpoints";
DELETE FROM "public"."orders" WHERE _tailrace_key IN ('KEYED DIGEST') AND TRUE;
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;
