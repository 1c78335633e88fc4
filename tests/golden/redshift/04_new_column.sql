BEGIN;
CREATE TEMP TABLE _tailrace__staged ("digest" VARCHAR(32)) DISTKEY (digest);
COPY _tailrace__staged FROM 's3://BUCKET/FOLDER/manifest.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;
DROP TABLE _tailrace__staged;
COMMIT;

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
LOCK "public"."orders";
ALTER TABLE "public"."orders" ADD COLUMN "note" VARCHAR(65535);
CREATE TEMP TABLE _tailrace__staged ("_tailrace_key" VARCHAR(32), "_tailrace_version" VARCHAR(58), "_tailrace_deleted" BOOLEAN, "_tailrace_expired" BOOLEAN, "pk" VARCHAR(1), "note" VARCHAR(3)) DISTKEY (_tailrace_key);
COPY _tailrace__staged FROM 's3://BUCKET/FOLDER/manifest.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;
DELETE FROM "public"."orders" USING _tailrace__staged WHERE "public"."orders"._tailrace_key = _tailrace__staged._tailrace_key AND "public"."orders"._tailrace_version < _tailrace__staged._tailrace_version;
INSERT INTO "public"."orders" ("_tailrace_key", "_tailrace_version", "_tailrace_deleted", "_tailrace_expired", "pk", "note", _tailrace_synced) SELECT _tailrace__staged."_tailrace_key", _tailrace__staged."_tailrace_version", _tailrace__staged."_tailrace_deleted", _tailrace__staged."_tailrace_expired", _tailrace__staged."pk", _tailrace__staged."note", CAST($1 AS TIMESTAMP) FROM _tailrace__staged WHERE NOT EXISTS (SELECT 1 FROM "public"."orders" AS stored WHERE stored._tailrace_key = _tailrace__staged._tailrace_key);
DROP TABLE _tailrace__staged;
DELETE FROM "public"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "public"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;
