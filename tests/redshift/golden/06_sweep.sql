BEGIN;
LOCK "shop"."_tailrace_checkpoints";
SELECT source_name, format, owner, commits, checkpoint, layouts FROM "shop"."_tailrace_checkpoints" WHERE table_name = $1 ORDER BY part;
SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM pg_catalog.pg_attribute AS a JOIN pg_catalog.pg_class AS c ON a.attrelid = c.oid JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped;
UPDATE "shop"."orders" SET _tailrace_deleted = TRUE, _tailrace_synced = CAST($1 AS TIMESTAMP) WHERE _tailrace_version < $2 AND NOT _tailrace_deleted AND NOT _tailrace_expired;
INSERT INTO "shop"."_tailrace_gaps" VALUES ($1, $2, $3, $4);
DELETE FROM "shop"."_tailrace_checkpoints" WHERE table_name = $1;
INSERT INTO "shop"."_tailrace_checkpoints" VALUES ($1, $2, 2, $3, $4, 0, $5, $6);
COMMIT;
