-- What Redshift remembers of each COPY, also of one that was rolled back, and identity columns.
SET search_path = redshift;

CREATE SEQUENCE numbers;
CREATE FUNCTION identity() RETURNS integer RETURN nextval('numbers');
CREATE FUNCTION default_text(expression pg_node_tree, relation oid) RETURNS text
RETURN regexp_replace(pg_get_expr(expression, relation), '^(redshift\.)?identity\(\)$', '"identity"(1, 0, ''1,1''::text)');

CREATE FUNCTION pg_last_copy_count() RETURNS bigint
RETURN coalesce(nullif(current_setting('redshift.last_copy_count', true), ''), '0')::bigint;

ALTER TABLE sys_load_error_detail ADD COLUMN query_id bigint, ADD COLUMN session_id integer;

CREATE TABLE loads (
    query_id bigint, transaction_id bigint, user_name name, database_name text, status text, table_name text,
    data_source text, loaded_rows bigint, end_time timestamp DEFAULT (now() AT TIME ZONE 'UTC')
);
CREATE TABLE loaded_files (query_id bigint, file_name char(256), lines_scanned bigint);

-- An ordinary user sees only its own loads, and nothing of transactions.
CREATE VIEW sys_load_history AS
SELECT DISTINCT query_id, transaction_id, database_name, status, table_name, data_source, loaded_rows, end_time
FROM loads
WHERE user_name = current_user OR current_setting('is_superuser')::boolean;

CREATE VIEW sys_load_detail AS
SELECT DISTINCT * FROM loaded_files WHERE query_id IN (SELECT query_id FROM sys_load_history);

CREATE VIEW sys_transaction_history AS
SELECT DISTINCT transaction_id, replace(status, 'aborted', 'rolledback') AS status
FROM (SELECT transaction_id, pg_xact_status(transaction_id::text::xid8) AS status FROM loads) AS transactions
WHERE status <> 'in progress'
UNION SELECT 0, 'committed'; -- for all the transactions without a load

GRANT USAGE ON SEQUENCE numbers TO PUBLIC;
GRANT INSERT ON loads, loaded_files TO PUBLIC;
GRANT SELECT ON sys_load_history, sys_load_detail TO PUBLIC;
