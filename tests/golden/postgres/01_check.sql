BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; SELECT pg_backend_pid()::TEXT, extract(epoch FROM now())::TEXT;
CREATE TABLE "public"."_tailrace__trial_RANDOM" (id INTEGER PRIMARY KEY);
CREATE TEMP TABLE pg_temp._tailrace_staged AS SELECT id FROM "public"."_tailrace__trial_RANDOM" WITH NO DATA;
COPY pg_temp._tailrace_staged FROM STDIN (FORMAT csv);
INSERT INTO "public"."_tailrace__trial_RANDOM" SELECT id FROM pg_temp._tailrace_staged; UPDATE "public"."_tailrace__trial_RANDOM" SET id = 2; DELETE FROM "public"."_tailrace__trial_RANDOM";
ROLLBACK;
