-- Table orders_demo in Redshift.
-- `tailrace streaming deploy SOURCE DEST` does all this, and infers the columns from every item, not from a sample.
-- By hand: once the stack is up, attach its role to the warehouse, take the snapshot, and run this on one connection.
-- For the snapshot, give DEST the setting iam_role=arn:aws:iam::123456789012:role/loader.
--   tailrace resync SOURCE DEST --mode packed --dest-table orders_demo_snapshot --schema public --staging s3://BUCKET/PREFIX
SET enable_case_sensitive_super_attribute TO TRUE;
SET json_parse_truncate_strings TO FALSE;
SET json_parse_dedup_attributes TO FALSE;
SET enable_case_sensitive_identifier TO FALSE;

-- Marks the objects below as Tailrace's.
CREATE SCHEMA IF NOT EXISTS "public";
CREATE TABLE IF NOT EXISTS "public"."_tailrace_views" (
    name VARCHAR(127) NOT NULL, format INTEGER NOT NULL, table_name VARCHAR(255) NOT NULL,
    stream_name VARCHAR(128) NOT NULL, stream_region VARCHAR(64) NOT NULL, role_arn VARCHAR(2048) NOT NULL,
    snapshot_began TIMESTAMP, snapshot_stream VARCHAR(64), outdated_generation INTEGER
);
CREATE TABLE IF NOT EXISTS "public"."_tailrace_view_columns" (
    name VARCHAR(127) NOT NULL, place INTEGER NOT NULL, attribute VARCHAR(127) NOT NULL,
    column_name VARCHAR(127) NOT NULL, shape VARCHAR(256) NOT NULL
);
INSERT INTO "public"."_tailrace_views" (name, format, table_name, stream_name, stream_region, role_arn)
SELECT 'orders_demo', 1, 'orders_demo', 'orders_demo', 'us-east-1', 'arn:aws:iam::123456789012:role/loader'
WHERE NOT EXISTS (SELECT 1 FROM "public"."_tailrace_views" WHERE name = 'orders_demo');

-- Every Kinesis record, also those that are not JSON.
CREATE EXTERNAL SCHEMA "kinesis_public_orders_demo"
FROM KINESIS REGION 'us-east-1'
IAM_ROLE 'arn:aws:iam::123456789012:role/loader';
CREATE MATERIALIZED VIEW "public"."orders_demo_stream" AUTO REFRESH YES AS
SELECT
    approximate_arrival_timestamp,
    partition_key,
    shard_id,
    sequence_number,
    refresh_time,
    CASE WHEN CAN_JSON_PARSE(kinesis_data) THEN JSON_PARSE(kinesis_data) END AS payload,
    CASE WHEN NOT CAN_JSON_PARSE(kinesis_data) THEN kinesis_data END AS unparsed
FROM "kinesis_public_orders_demo"."orders_demo";
REFRESH MATERIALIZED VIEW "public"."orders_demo_stream";

-- The changes as they arrived, with their repeats.
CREATE OR REPLACE VIEW "public"."orders_demo_records" AS
SELECT
    m.shard_id,
    m.sequence_number,
    m.approximate_arrival_timestamp AS _tailrace_arrived,
    CAST(m.payload.key_digest AS VARCHAR(32)) AS _tailrace_key,
    COALESCE(CAST(m.payload.stream_label AS VARCHAR(64)), '') AS _tailrace_stream,
    CAST(m.payload.version AS VARCHAR(40)) AS _tailrace_version,
    CAST(m.payload.event_name AS VARCHAR(6)) AS _tailrace_event,
    CASE
        WHEN IS_DECIMAL(m.payload.event_time) AND DECIMAL_SCALE(m.payload.event_time) <= 6
            AND m.payload.event_time >= -62135596800 AND m.payload.event_time < 253402300800
            THEN DATEADD(microsecond, CAST(MOD(CAST(CAST(m.payload.event_time AS DECIMAL(24,6)) * 1000000 AS BIGINT), 1000000) AS INTEGER),
                DATEADD(second, CAST(TRUNC(MOD(CAST(CAST(m.payload.event_time AS DECIMAL(24,6)) * 1000000 AS BIGINT), 86400000000) / 1000000) AS INTEGER),
                DATEADD(day, CAST(TRUNC(CAST(CAST(m.payload.event_time AS DECIMAL(24,6)) * 1000000 AS BIGINT) / 86400000000) AS INTEGER),
                TIMESTAMP '1970-01-01')))
    END AS _tailrace_time,
    COALESCE(CAST(m.payload.expired AS BOOLEAN), FALSE) AS _tailrace_expired,
    CASE
        WHEN IS_OBJECT(m.payload.new_image) THEN m.payload.new_image
        WHEN IS_OBJECT(m.payload.old_image) AND CAST(m.payload.event_name AS VARCHAR(6)) = 'REMOVE'
            THEN m.payload.old_image
        ELSE m.payload.keys
    END AS _tailrace_item,
    m.payload.old_image AS _tailrace_old_item,
    m.payload.omitted AS _tailrace_omitted,
    CAST(m.payload.overflow AS VARCHAR(2048)) AS _tailrace_overflow
FROM "public"."orders_demo_stream" AS m
WHERE COALESCE(
    CAST(m.payload.format AS INTEGER) = 1
    AND CAST(m.payload.table_name AS VARCHAR(256)) = 'orders_demo'
    AND CAST(m.payload.event_name AS VARCHAR(64)) IN ('INSERT', 'MODIFY', 'REMOVE')
    AND CAST(m.payload.key_digest AS VARCHAR(64)) ~ '^[0-9a-f]{32}$'
    AND CAST(m.payload.version AS VARCHAR(64)) ~ '^[0-9]{40}$'
    AND (
        IS_OBJECT(m.payload.new_image) OR IS_VARCHAR(m.payload.overflow)
        OR CAST(m.payload.event_name AS VARCHAR(64)) = 'REMOVE'
    ),
    FALSE
);

-- All other records.
CREATE OR REPLACE VIEW "public"."orders_demo_rejected" AS
SELECT
    m.*,
    CAST(CASE WHEN m.unparsed IS NULL THEN 'not a change' ELSE 'not JSON' END AS VARCHAR(32)) AS _tailrace_reason
FROM "public"."orders_demo_stream" AS m
WHERE NOT COALESCE(
    CAST(m.payload.format AS INTEGER) = 1
    AND CAST(m.payload.table_name AS VARCHAR(256)) = 'orders_demo'
    AND CAST(m.payload.event_name AS VARCHAR(64)) IN ('INSERT', 'MODIFY', 'REMOVE')
    AND CAST(m.payload.key_digest AS VARCHAR(64)) ~ '^[0-9a-f]{32}$'
    AND CAST(m.payload.version AS VARCHAR(64)) ~ '^[0-9]{40}$'
    AND (
        IS_OBJECT(m.payload.new_image) OR IS_VARCHAR(m.payload.overflow)
        OR CAST(m.payload.event_name AS VARCHAR(64)) = 'REMOVE'
    ),
    FALSE
);

-- The records that can be deleted without changing the current state.
CREATE OR REPLACE VIEW "public"."orders_demo_superseded" AS
SELECT c.shard_id, c.sequence_number, c._tailrace_arrived
FROM (
    SELECT r.*, l.snapshot_began, l.snapshot_stream, ROW_NUMBER() OVER (
        PARTITION BY r._tailrace_key
        ORDER BY r._tailrace_stream DESC, r._tailrace_version DESC, r._tailrace_arrived, r.shard_id, r.sequence_number
    ) AS place
    FROM "public"."orders_demo_records" AS r
    LEFT JOIN "public"."_tailrace_views" AS l ON l.name = 'orders_demo'
) AS c
WHERE c.place > 1
    OR c._tailrace_stream < c.snapshot_stream
    OR c._tailrace_time < DATEADD(second, -600, c.snapshot_began);

-- The current items: each key's latest record, or else its row of the snapshot.
CREATE OR REPLACE VIEW "public"."orders_demo_items" AS
WITH latest AS (
    SELECT c.*
    FROM (
        SELECT r.*, l.snapshot_began, l.snapshot_stream, ROW_NUMBER() OVER (
            PARTITION BY r._tailrace_key
            ORDER BY r._tailrace_stream DESC, r._tailrace_version DESC, r._tailrace_arrived, r.shard_id, r.sequence_number
        ) AS place
        FROM "public"."orders_demo_records" AS r
        LEFT JOIN "public"."_tailrace_views" AS l ON l.name = 'orders_demo'
    ) AS c
    WHERE c.place = 1 AND NOT COALESCE(
        c._tailrace_stream < c.snapshot_stream
        OR c._tailrace_time < DATEADD(second, -300, c.snapshot_began)
        OR c._tailrace_arrived < DATEADD(second, -10, c.snapshot_began),
        FALSE
    )
)
SELECT _tailrace_key, _tailrace_time, _tailrace_item, _tailrace_omitted, _tailrace_overflow
FROM latest
WHERE _tailrace_event <> 'REMOVE'
UNION ALL
SELECT s._tailrace_key, CAST(NULL AS TIMESTAMP), s.data, CAST(NULL AS SUPER), CAST(s._tailrace_rescued AS VARCHAR(2048))
FROM "public"."orders_demo_snapshot" AS s
LEFT JOIN latest ON latest._tailrace_key = s._tailrace_key
WHERE NOT s._tailrace_deleted AND latest._tailrace_key IS NULL;

-- A view keeps the names' case as of its creation, whatever its readers' settings are.
SET enable_case_sensitive_identifier TO TRUE;

-- Each change once, with typed columns.
CREATE OR REPLACE VIEW "public"."orders_demo_changes" AS
SELECT t.*, CAST(NULLIF(RTRIM(
    CASE WHEN t."order_id" IS NULL AND JSON_TYPEOF(t._tailrace_item."order_id") <> 'null' THEN 'order_id ' ELSE '' END
    || CASE WHEN t."item_count" IS NULL AND JSON_TYPEOF(t._tailrace_item."item_count") <> 'null' THEN 'item_count ' ELSE '' END
    || CASE WHEN t."order_date" IS NULL AND JSON_TYPEOF(t._tailrace_item."order_date") <> 'null' THEN 'order_date ' ELSE '' END
    || CASE WHEN t."total_amount" IS NULL AND JSON_TYPEOF(t._tailrace_item."total_amount") <> 'null' THEN 'total_amount ' ELSE '' END
    || CASE WHEN t."gift_wrap" IS NULL AND JSON_TYPEOF(t._tailrace_item."GiftWrap") <> 'null' THEN 'gift_wrap ' ELSE '' END
    || CASE WHEN t."currency" IS NULL AND JSON_TYPEOF(t._tailrace_item."currency") <> 'null' THEN 'currency ' ELSE '' END
    || CASE WHEN t."customer_id" IS NULL AND JSON_TYPEOF(t._tailrace_item."customer_id") <> 'null' THEN 'customer_id ' ELSE '' END
    || CASE WHEN t."status" IS NULL AND JSON_TYPEOF(t._tailrace_item."status") <> 'null' THEN 'status ' ELSE '' END
), '') AS VARCHAR(65535)) AS _tailrace_misfits
FROM (
    SELECT
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."order_id") THEN c._tailrace_item."order_id" END AS VARCHAR(65535)) AS "order_id",
        CAST(CASE WHEN IS_INTEGER(c._tailrace_item."item_count") THEN c._tailrace_item."item_count" END AS INTEGER) AS "item_count",
        CASE
            WHEN IS_VARCHAR(c._tailrace_item."order_date")
                AND CAST(c._tailrace_item."order_date" AS VARCHAR(65535)) ~ '^(([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6}0*)?)?(Z|[+-]([01][0-9]|2[0-3])(:?[0-5][0-9])?)?)?$'
                THEN DATEADD(
                    minute,
                    CAST(LEFT(REPLACE(REGEXP_SUBSTR(SUBSTRING(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), 17), '[+-].*'), ':', '') || '00000', 5) AS INTEGER) / 100 * 40
                    - CAST(LEFT(REPLACE(REGEXP_SUBSTR(SUBSTRING(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), 17), '[+-].*'), ':', '') || '00000', 5) AS INTEGER),
                    CAST(REPLACE(REGEXP_SUBSTR(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), '^.{10}(.[0-9:]+([.][0-9]{1,6})?)?'), 'T', ' ') AS TIMESTAMP)
                )
            WHEN IS_DECIMAL(c._tailrace_item."order_date") AND DECIMAL_SCALE(c._tailrace_item."order_date") <= 6
                AND c._tailrace_item."order_date" >= -62135596800 AND c._tailrace_item."order_date" < 253402300800
                THEN DATEADD(microsecond, CAST(MOD(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT), 1000000) AS INTEGER),
                    DATEADD(second, CAST(TRUNC(MOD(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT), 86400000000) / 1000000) AS INTEGER),
                    DATEADD(day, CAST(TRUNC(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT) / 86400000000) AS INTEGER),
                    TIMESTAMP '1970-01-01')))
        END AS "order_date",
        CAST(CASE
            WHEN IS_DECIMAL(c._tailrace_item."total_amount") AND DECIMAL_SCALE(c._tailrace_item."total_amount") <= 2
                AND c._tailrace_item."total_amount" BETWEEN -99999999.99 AND 99999999.99
                THEN c._tailrace_item."total_amount"
        END AS DECIMAL(10,2)) AS "total_amount",
        CAST(CASE WHEN IS_BOOLEAN(c._tailrace_item."GiftWrap") THEN c._tailrace_item."GiftWrap" END AS BOOLEAN) AS "gift_wrap",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."currency") THEN c._tailrace_item."currency" END AS VARCHAR(65535)) AS "currency",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."customer_id") THEN c._tailrace_item."customer_id" END AS VARCHAR(65535)) AS "customer_id",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."status") THEN c._tailrace_item."status" END AS VARCHAR(65535)) AS "status",
        c._tailrace_event,
        c._tailrace_expired,
        c._tailrace_arrived,
        c._tailrace_stream,
        c._tailrace_version,
        c._tailrace_key,
        c._tailrace_time,
        c._tailrace_item,
        c._tailrace_omitted,
        c._tailrace_overflow,
        c._tailrace_old_item
    FROM (
        SELECT r.*, ROW_NUMBER() OVER (
            PARTITION BY r._tailrace_key, r._tailrace_stream, r._tailrace_version ORDER BY r._tailrace_arrived, r.shard_id, r.sequence_number
        ) AS place
        FROM "public"."orders_demo_records" AS r
    ) AS c
    WHERE c.place = 1
) AS t;

-- The table as it is now, with typed columns.
CREATE OR REPLACE VIEW "public"."orders_demo_current" AS
SELECT t.*, CAST(NULLIF(RTRIM(
    CASE WHEN t."order_id" IS NULL AND JSON_TYPEOF(t._tailrace_item."order_id") <> 'null' THEN 'order_id ' ELSE '' END
    || CASE WHEN t."item_count" IS NULL AND JSON_TYPEOF(t._tailrace_item."item_count") <> 'null' THEN 'item_count ' ELSE '' END
    || CASE WHEN t."order_date" IS NULL AND JSON_TYPEOF(t._tailrace_item."order_date") <> 'null' THEN 'order_date ' ELSE '' END
    || CASE WHEN t."total_amount" IS NULL AND JSON_TYPEOF(t._tailrace_item."total_amount") <> 'null' THEN 'total_amount ' ELSE '' END
    || CASE WHEN t."gift_wrap" IS NULL AND JSON_TYPEOF(t._tailrace_item."GiftWrap") <> 'null' THEN 'gift_wrap ' ELSE '' END
    || CASE WHEN t."currency" IS NULL AND JSON_TYPEOF(t._tailrace_item."currency") <> 'null' THEN 'currency ' ELSE '' END
    || CASE WHEN t."customer_id" IS NULL AND JSON_TYPEOF(t._tailrace_item."customer_id") <> 'null' THEN 'customer_id ' ELSE '' END
    || CASE WHEN t."status" IS NULL AND JSON_TYPEOF(t._tailrace_item."status") <> 'null' THEN 'status ' ELSE '' END
), '') AS VARCHAR(65535)) AS _tailrace_misfits
FROM (
    SELECT
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."order_id") THEN c._tailrace_item."order_id" END AS VARCHAR(65535)) AS "order_id",
        CAST(CASE WHEN IS_INTEGER(c._tailrace_item."item_count") THEN c._tailrace_item."item_count" END AS INTEGER) AS "item_count",
        CASE
            WHEN IS_VARCHAR(c._tailrace_item."order_date")
                AND CAST(c._tailrace_item."order_date" AS VARCHAR(65535)) ~ '^(([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6}0*)?)?(Z|[+-]([01][0-9]|2[0-3])(:?[0-5][0-9])?)?)?$'
                THEN DATEADD(
                    minute,
                    CAST(LEFT(REPLACE(REGEXP_SUBSTR(SUBSTRING(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), 17), '[+-].*'), ':', '') || '00000', 5) AS INTEGER) / 100 * 40
                    - CAST(LEFT(REPLACE(REGEXP_SUBSTR(SUBSTRING(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), 17), '[+-].*'), ':', '') || '00000', 5) AS INTEGER),
                    CAST(REPLACE(REGEXP_SUBSTR(CAST(c._tailrace_item."order_date" AS VARCHAR(65535)), '^.{10}(.[0-9:]+([.][0-9]{1,6})?)?'), 'T', ' ') AS TIMESTAMP)
                )
            WHEN IS_DECIMAL(c._tailrace_item."order_date") AND DECIMAL_SCALE(c._tailrace_item."order_date") <= 6
                AND c._tailrace_item."order_date" >= -62135596800 AND c._tailrace_item."order_date" < 253402300800
                THEN DATEADD(microsecond, CAST(MOD(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT), 1000000) AS INTEGER),
                    DATEADD(second, CAST(TRUNC(MOD(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT), 86400000000) / 1000000) AS INTEGER),
                    DATEADD(day, CAST(TRUNC(CAST(CAST(c._tailrace_item."order_date" AS DECIMAL(24,6)) * 1000000 AS BIGINT) / 86400000000) AS INTEGER),
                    TIMESTAMP '1970-01-01')))
        END AS "order_date",
        CAST(CASE
            WHEN IS_DECIMAL(c._tailrace_item."total_amount") AND DECIMAL_SCALE(c._tailrace_item."total_amount") <= 2
                AND c._tailrace_item."total_amount" BETWEEN -99999999.99 AND 99999999.99
                THEN c._tailrace_item."total_amount"
        END AS DECIMAL(10,2)) AS "total_amount",
        CAST(CASE WHEN IS_BOOLEAN(c._tailrace_item."GiftWrap") THEN c._tailrace_item."GiftWrap" END AS BOOLEAN) AS "gift_wrap",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."currency") THEN c._tailrace_item."currency" END AS VARCHAR(65535)) AS "currency",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."customer_id") THEN c._tailrace_item."customer_id" END AS VARCHAR(65535)) AS "customer_id",
        CAST(CASE WHEN IS_VARCHAR(c._tailrace_item."status") THEN c._tailrace_item."status" END AS VARCHAR(65535)) AS "status",
        c._tailrace_key,
        c._tailrace_time,
        c._tailrace_item,
        c._tailrace_omitted,
        c._tailrace_overflow
    FROM "public"."orders_demo_items" AS c
) AS t;

-- To prune, run this now and then:
--   DELETE FROM "public"."orders_demo_stream"
--   USING "public"."orders_demo_superseded" AS s
--   WHERE "orders_demo_stream".shard_id = s.shard_id AND "orders_demo_stream".sequence_number = s.sequence_number
--       AND s._tailrace_arrived < DATEADD(day, -7, GETDATE());
