SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA shop;
CREATE TABLE shop._tailrace_checkpoints (
    table_name text NOT NULL,
    source_name text NOT NULL,
    format integer NOT NULL,
    owner bigint NOT NULL,
    commits bigint NOT NULL,
    part integer NOT NULL,
    checkpoint text,
    layouts text
);
CREATE TABLE shop._tailrace_connections (
    connection_name text NOT NULL,
    part integer NOT NULL,
    roster text NOT NULL
);
CREATE TABLE shop._tailrace_derived_tables (
    table_name text NOT NULL,
    belongs_to text NOT NULL
);
CREATE TABLE shop._tailrace_erasures (
    table_name text NOT NULL,
    digest character varying(32) NOT NULL,
    erased_at timestamp without time zone NOT NULL
);
CREATE TABLE shop._tailrace_gaps (
    table_name text NOT NULL,
    window_start timestamp without time zone NOT NULL,
    window_end timestamp without time zone NOT NULL,
    cause text NOT NULL
);
CREATE TABLE shop.events (
    pk text,
    data jsonb,
    _fivetran_deleted boolean NOT NULL,
    _fivetran_expired boolean NOT NULL,
    _fivetran_synced timestamp without time zone NOT NULL,
    _fivetran_version text NOT NULL COLLATE pg_catalog."C",
    _fivetran_key uuid NOT NULL,
    _fivetran_rescued jsonb
)
WITH (fillfactor='90');
CREATE TABLE shop.people (
    pk text,
    sk text,
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb
)
WITH (fillfactor='90');
CREATE TABLE shop.people_history (
    pk text,
    sk text,
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb,
    _tailrace_start timestamp without time zone,
    _tailrace_end timestamp without time zone NOT NULL,
    _tailrace_active boolean,
    _tailrace_content text
);
CREATE TABLE shop.people_orders (
    pk text,
    sk text,
    total numeric(12,2),
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb
)
WITH (fillfactor='90');
CREATE TABLE shop.people_orders_history (
    pk text,
    sk text,
    total numeric(12,2),
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb,
    _tailrace_start timestamp without time zone,
    _tailrace_end timestamp without time zone NOT NULL,
    _tailrace_active boolean,
    _tailrace_content text
);
CREATE TABLE shop.people_profiles (
    pk text,
    sk text,
    email text,
    card jsonb,
    gsi_1_pk text,
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb
)
WITH (fillfactor='90');
CREATE TABLE shop.people_profiles_history (
    pk text,
    sk text,
    email text,
    card jsonb,
    gsi_1_pk text,
    _tailrace_deleted boolean NOT NULL,
    _tailrace_expired boolean NOT NULL,
    _tailrace_synced timestamp without time zone NOT NULL,
    _tailrace_version text NOT NULL COLLATE pg_catalog."C",
    _tailrace_key uuid NOT NULL,
    _tailrace_rescued jsonb,
    _tailrace_start timestamp without time zone,
    _tailrace_end timestamp without time zone NOT NULL,
    _tailrace_active boolean,
    _tailrace_content text
);
INSERT INTO shop._tailrace_checkpoints VALUES ('people', 'people', 1, 5752595157074097421, 2, 0, '{"source":"arn:aws:dynamodb:us-east-1:123456789012:table/users","source_id":"594e13f5-7758-4c48-9e31-e9da05ff3562","key":["pk","sk"],"generation":1,"started_at":1700172800.0,"mode":"unpacked","next_mode":null,"rules":{"block":["card.number"],"hash":["email"],"history":true,"keep_expired":true,"types":{"total":{"kind":"number","digits":10,"scale":2,"pin":"decimal(12,2)"}},"on_type_change":"rescue","rename":{"GSI1PK":"gsi_1_pk"},"split":{"by":"sk","prefixes":{"profiles":"PROFILE","orders":"ORDER#"}}},"secret_check":"00a4fa7ecbad3915","admitted":null,"baseline":null,"loads":[],"stream":{"arn":"arn:aws:dynamodb:us-east-1:123456789012:table/users/stream/2023-11-14T22:13:20.000","floor":1700172500.0,"listed_at":1700172920.0,"shards":{"shardId-00000001700000000000-2efaf249":[null,0,"skipped",1700172500.0,true,null,1700172800.0],"shardId-00000001700172800000-5979208b":["shardId-00000001700000000000-2efaf249",1,"unfinished",1700172860.0,false,"9999999999999999998673200002",null]},"caught_up":true,"recorded":{},"feed":null,"retention_seconds":86400},"export_location":null,"exported_until":null,"shadowed_items":0,"is_partial":false,"gap":null,"needs_resync":false,"current_to":1700172920.0,"saved_at":1700172920.0,"commit_interval":null}', '{"tables":[{"name":"people","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":false},"entity":""},{"name":"people_profiles","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}},"email":{"name":"email","shape":{"kind":"text"}},"card":{"name":"card","shape":{"kind":"json"}},"GSI1PK":{"name":"gsi_1_pk","shape":{"kind":"text"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":false},"entity":"profiles"},{"name":"people_orders","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}},"total":{"name":"total","shape":{"kind":"number","digits":10,"scale":2,"pin":"decimal(12,2)"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":false},"entity":"orders"},{"name":"people_history","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":true},"entity":""},{"name":"people_profiles_history","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}},"email":{"name":"email","shape":{"kind":"text"}},"card":{"name":"card","shape":{"kind":"json"}},"GSI1PK":{"name":"gsi_1_pk","shape":{"kind":"text"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":true},"entity":"profiles"},{"name":"people_orders_history","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}},"sk":{"name":"sk","shape":{"kind":"text"}},"total":{"name":"total","shape":{"kind":"number","digits":10,"scale":2,"pin":"decimal(12,2)"}}},"packed":null,"unpacked":true,"system_prefix":"_tailrace","history":true},"entity":"orders"}],"erasures":1,"has_remnants":false,"recorded_gap":null,"receipt":""}');
INSERT INTO shop._tailrace_checkpoints VALUES ('events', 'events', 1, 1612930544862881435, 2, 0, '{"source":"arn:aws:dynamodb:us-east-1:123456789012:table/events","source_id":"1a6f67bd-d319-4815-86a8-0d3ba6c4dff4","key":["pk"],"generation":1,"started_at":1700172920.0,"mode":"packed","next_mode":null,"rules":{"system_prefix":"_fivetran"},"secret_check":null,"admitted":null,"baseline":null,"loads":[{"name":"scan","full":true,"segments":1,"cursors":{"0":"{\"pk\":{\"S\":\"e33\"}}"},"items":10,"expected_items":40,"order":null}],"stream":{"arn":"arn:aws:dynamodb:us-east-1:123456789012:table/events/stream/2023-11-14T22:13:20.001","floor":1700172620.0,"listed_at":1700172920.0,"shards":{"shardId-00000001700000000000-2f4d592a":[null,0,"skipped",1700172620.0,true,null,1700172920.0],"shardId-00000001700172800000-5364c5a3":["shardId-00000001700000000000-2f4d592a",1,"unfinished",1700172800.0,true,null,null]},"caught_up":false,"recorded":{},"feed":null,"retention_seconds":86400},"export_location":null,"exported_until":null,"shadowed_items":0,"is_partial":false,"gap":null,"needs_resync":false,"current_to":1700172920.0,"saved_at":1700172920.0,"commit_interval":null}', '{"tables":[{"name":"events","layout":{"columns":{"pk":{"name":"pk","shape":{"kind":"text"}}},"packed":"data","unpacked":false,"system_prefix":"_fivetran","history":false},"entity":""}],"erasures":0,"has_remnants":false,"recorded_gap":null,"receipt":""}');
INSERT INTO shop._tailrace_derived_tables VALUES ('people_history', 'people');
INSERT INTO shop._tailrace_derived_tables VALUES ('people_profiles', 'people');
INSERT INTO shop._tailrace_derived_tables VALUES ('people_profiles_history', 'people');
INSERT INTO shop._tailrace_derived_tables VALUES ('people_orders', 'people');
INSERT INTO shop._tailrace_derived_tables VALUES ('people_orders_history', 'people');
INSERT INTO shop._tailrace_erasures VALUES ('people', 'afcef1e196ebc113bcacccdd00f3be8f', '2023-11-16 22:15:20');
INSERT INTO shop.events VALUES ('e12', '{"v": 12, "pk": "e12", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', '9bbfc31c-5ee5-0e45-a127-0e36ac35db61', NULL);
INSERT INTO shop.events VALUES ('e32', '{"v": 32, "pk": "e32", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', '7e98f1f7-2896-dffd-ecec-f5eae228cd88', NULL);
INSERT INTO shop.events VALUES ('e0', '{"v": 0, "pk": "e0", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', '7c57b4be-6870-7ed6-d907-c76f7a8565e0', NULL);
INSERT INTO shop.events VALUES ('e1', '{"v": 1, "pk": "e1", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'd74d5ced-9e1d-f8a9-2304-f8fd941ce16b', NULL);
INSERT INTO shop.events VALUES ('e9', '{"v": 9, "pk": "e9", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'f53a2066-48e0-7109-cef0-ecc7ab10fe8b', NULL);
INSERT INTO shop.events VALUES ('e16', '{"v": 16, "pk": "e16", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', '3049fbc1-b83a-5eea-1db8-ca3ec4e07b6a', NULL);
INSERT INTO shop.events VALUES ('e35', '{"v": 35, "pk": "e35", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'ababbfd3-5616-76c9-d5da-60cf625bc3fb', NULL);
INSERT INTO shop.events VALUES ('e37', '{"v": 37, "pk": "e37", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'a591a837-d2d1-ab50-dd58-772c04ad67e1', NULL);
INSERT INTO shop.events VALUES ('e15', '{"v": 15, "pk": "e15", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'fe466a74-7d7e-a852-177d-a8f2d2629f75', NULL);
INSERT INTO shop.events VALUES ('e33', '{"v": 33, "pk": "e33", "email": "shown"}', false, false, '2026-12-31 02:53:21.394235', '0000000001-000000-0000000000000000000000000000000000000000', 'd5830b7d-4e6c-c174-6bae-56174cb0f239', NULL);
INSERT INTO shop.people_orders VALUES ('ann', 'ORDER#1', 1.50, false, false, '2026-12-31 02:53:16.633985', '0000000001-000000-0000000000000000000000000000000000000000', '119d216f-3e37-b761-26a5-0c8bcd450f20', NULL);
INSERT INTO shop.people_orders VALUES ('ann', 'ORDER#2', 2.00, true, false, '2026-12-31 02:53:17.915324', '0000000001-000003-0000000000009999999999999999998592600002', 'ba72e80e-ed18-3bfc-2636-f618816eeaf5', NULL);
INSERT INTO shop.people_orders VALUES ('ann', 'ORDER#3', 3.00, false, true, '2026-12-31 02:53:17.915324', '0000000001-000003-0000000000009999999999999999998611200002', '5913f2f5-0e00-0f82-08d8-c983ddeb2633', NULL);
INSERT INTO shop.people_orders_history VALUES ('ann', 'ORDER#1', 1.50, false, false, '2026-12-31 02:53:16.633985', '0000000001-000000-0000000000000000000000000000000000000000', '119d216f-3e37-b761-26a5-0c8bcd450f20', NULL, '2023-11-16 22:13:20', '9999-12-31 23:59:59.999', true, 'bdd07559f4be491b737cb96ab8d99bfa');
INSERT INTO shop.people_orders_history VALUES ('ann', 'ORDER#3', 3.00, false, false, '2026-12-31 02:53:16.633985', '0000000001-000000-0000000000000000000000000000000000000000', '5913f2f5-0e00-0f82-08d8-c983ddeb2633', NULL, '2023-11-16 22:13:20', '9999-12-31 23:59:59.999', true, '43637a25181058388ee7315750a76b8a');
INSERT INTO shop.people_orders_history VALUES ('ann', 'ORDER#2', 2.00, true, false, '2026-12-31 02:53:17.915324', '0000000001-000000-0000000000000000000000000000000000000000', 'ba72e80e-ed18-3bfc-2636-f618816eeaf5', NULL, '2023-11-16 22:13:20', '2023-11-16 22:14:19.999999', false, '11a01e9b1c98a355fc7abb2c75654ab4');
INSERT INTO shop.people_profiles VALUES ('ann', 'PROFILE', 'b51a6d6fcea2b97b9a2e95b1a5d02387297bc0a9676529356b00956f597264e9', '{"brand": "amex"}', 'member', false, false, '2026-12-31 02:53:17.915324', '0000000001-000003-0000000000009999999999999999998555700002', '869b9ff2-821a-7a23-0a22-755a1a12fb3e', NULL);
INSERT INTO shop.people_profiles VALUES (NULL, NULL, NULL, NULL, NULL, true, false, '2026-12-31 02:53:20.161133', '0000000001-000003-0000000000009999999999999999998673200002', 'afcef1e1-96eb-c113-bcac-ccdd00f3be8f', NULL);
INSERT INTO shop.people_profiles_history VALUES ('ann', 'PROFILE', 'b51a6d6fcea2b97b9a2e95b1a5d02387297bc0a9676529356b00956f597264e9', '{"brand": "visa"}', 'member', false, false, '2026-12-31 02:53:17.915324', '0000000001-000000-0000000000000000000000000000000000000000', '869b9ff2-821a-7a23-0a22-755a1a12fb3e', NULL, '2023-11-16 22:13:20', '2023-11-16 22:14:19.999999', false, '47845daa33d8cb6a46448502cb18e4e1');
INSERT INTO shop.people_profiles_history VALUES ('ann', 'PROFILE', 'b51a6d6fcea2b97b9a2e95b1a5d02387297bc0a9676529356b00956f597264e9', '{"brand": "amex"}', 'member', false, false, '2026-12-31 02:53:17.915324', '0000000001-000003-0000000000009999999999999999998555700002', '869b9ff2-821a-7a23-0a22-755a1a12fb3e', NULL, '2023-11-16 22:14:20', '9999-12-31 23:59:59.999', true, 'eecde4e17e060e3d6f3967da353d65d4');
ALTER TABLE ONLY shop.people_orders_history
    ADD CONSTRAINT _tailrace_pk_1da949b95116f893 PRIMARY KEY (_tailrace_key, _tailrace_end);
ALTER TABLE ONLY shop.people
    ADD CONSTRAINT _tailrace_pk_20ab5b5936c3a998 PRIMARY KEY (_tailrace_key);
ALTER TABLE ONLY shop.people_profiles
    ADD CONSTRAINT _tailrace_pk_24e7b0298a7aa031 PRIMARY KEY (_tailrace_key);
ALTER TABLE ONLY shop.events
    ADD CONSTRAINT _tailrace_pk_609f04e5b5c38c24 PRIMARY KEY (_fivetran_key);
ALTER TABLE ONLY shop.people_orders
    ADD CONSTRAINT _tailrace_pk_6888d73caae6b8e7 PRIMARY KEY (_tailrace_key);
ALTER TABLE ONLY shop.people_history
    ADD CONSTRAINT _tailrace_pk_7011cd1ac24e62f5 PRIMARY KEY (_tailrace_key, _tailrace_end);
ALTER TABLE ONLY shop.people_profiles_history
    ADD CONSTRAINT _tailrace_pk_dddd11ada1385c26 PRIMARY KEY (_tailrace_key, _tailrace_end);
