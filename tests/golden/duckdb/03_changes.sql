BEGIN;
CREATE SCHEMA IF NOT EXISTS "shop"."main";
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_checkpoints" (table_name TEXT NOT NULL, source_name TEXT NOT NULL, format INTEGER NOT NULL, owner BIGINT NOT NULL, commits BIGINT NOT NULL, part INTEGER NOT NULL, checkpoint TEXT, layouts TEXT);
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_gaps" (table_name TEXT NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL, cause TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_connections" (connection_name TEXT NOT NULL, part INTEGER NOT NULL, roster TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_derived_tables" (table_name TEXT NOT NULL, belongs_to TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_erased" (source TEXT NOT NULL, seal VARCHAR(128) NOT NULL, digest VARCHAR(32) NOT NULL, erased_at TIMESTAMP NOT NULL);
CREATE TABLE IF NOT EXISTS "shop"."main"."_tailrace_masks" (table_name TEXT NOT NULL, source TEXT NOT NULL, secret_check VARCHAR(16), part INTEGER NOT NULL, record TEXT NOT NULL);
COMMIT;

BEGIN;
CREATE OR REPLACE TEMP TABLE met AS SELECT stored.place, stored._tailrace_key AS digest, incoming._tailrace_version AS version, incoming._tailrace_deleted AS deleted, incoming._tailrace_expired AS expired, stored._tailrace_version < incoming._tailrace_version AS outranked FROM (SELECT rowid AS place, _tailrace_key, _tailrace_version FROM "shop"."main"."orders" WHERE TRUE) AS stored JOIN incoming ON stored._tailrace_key = incoming._tailrace_key::UUID;
DELETE FROM "shop"."main"."orders" WHERE rowid IN (SELECT place FROM met WHERE outranked);
INSERT INTO "shop"."main"."orders" ("_tailrace_key", "_tailrace_version", "_tailrace_deleted", "_tailrace_expired", "pk", "price", "email", _tailrace_synced) SELECT "_tailrace_key", "_tailrace_version", "_tailrace_deleted", "_tailrace_expired", "pk", "price", "email", ? FROM incoming WHERE TRUE;
DELETE FROM "shop"."main"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "shop"."main"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;
