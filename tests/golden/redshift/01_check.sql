BEGIN;
CREATE TEMP TABLE _tailrace__staged ("digest" VARCHAR(32)) DISTKEY (digest);
COPY _tailrace__staged FROM 's3://BUCKET/FOLDER/manifest.json' IAM_ROLE default FORMAT AS PARQUET MANIFEST;
DROP TABLE _tailrace__staged;
COMMIT;
