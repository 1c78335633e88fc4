"""The real command, from ministack's DynamoDB into the stand-in."""

import json
import signal
import uuid
from contextlib import closing

from tests.cli.conftest import Shell
from tests.items import item, key
from tests.redshift.standin.cluster import PASSWORD


def test_check_a_crash_sync_status_and_repair(warehouse, cluster, ministack, monkeypatch, tmp_path):
    dynamodb, table = ministack.client("dynamodb"), f"orders-{uuid.uuid4().hex}"
    dynamodb.create_table(
        TableName=table,
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
    )
    for pk in "abc":
        dynamodb.put_item(TableName=table, Item=item(pk))
    dynamodb.delete_item(TableName=table, Key=key("c"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "aws-secret")
    arguments = f"dynamodb://{table}", warehouse.location, "--dest-table", "orders", "--staging", warehouse.staging
    live_rows = "SELECT pk, v FROM orders WHERE NOT _tailrace_deleted ORDER BY pk"
    shown = []

    def run(command, *options):
        done = shell.run(command, *arguments, "--json", *options)
        assert done.returncode == 0, done.stderr
        shown.append(done.stdout + done.stderr)
        return json.loads(done.stdout)

    with closing(Shell(tmp_path)) as shell:
        policy = run("check")["iam_policy"]["Statement"]
        assert policy[-2]["Resource"] == f"arn:aws:s3:::{warehouse.staging.removeprefix('s3://')}/*"

        crashing = shell.start("sync", *arguments)
        cluster.once("after", "COPY", crashing.kill)
        assert crashing.wait(60) == -signal.SIGKILL
        assert len(warehouse.objects("staged")) == 2

        run("sync")
        assert (warehouse.query(live_rows), warehouse.objects()) == ([("a", 1), ("b", 1)], [])
        assert run("status")["live_rows"] == 2

        warehouse.execute(
            "UPDATE orders SET v = 9 WHERE pk = 'a'; INSERT INTO orders SELECT * FROM orders WHERE pk = 'b'"
        )
        assert run("verify", "--repair")["repaired"] == 2
        assert (warehouse.query(live_rows), warehouse.objects()) == ([("a", 1), ("b", 1)], [])

    sent = repr(cluster.received)
    assert '"commit_interval":60.0' in sent
    assert [secret for secret in (PASSWORD, "aws-secret") if secret in sent + "".join(shown)] == []
