"""The URL, each way to log in, and TLS."""

import json
import logging
import traceback
import uuid
from contextlib import closing

import pytest

import tailrace
from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, RedshiftAddress
from tailrace.destinations.protocol import Target
from tailrace.errors import TailraceError, UsageError
from tailrace.replica.replica import replica_at
from tailrace.runtime import Runtime
from tests.redshift.login_api import USER, running_login_api
from tests.redshift.standin.cluster import ADMIN, PASSWORD, cut


def peek(cluster, url, between=None):
    """With `between`, it peeks again and loses its connection in doing so."""
    with closing(replica_at(url, Target("orders"), Runtime(), 5)) as destination:
        assert destination.peek() is None
        if between:
            between()
            cluster.once("before", "BEGIN", cut)
            assert destination.peek() is None


@pytest.mark.parametrize(
    ("settings", "action", "request_fields"),
    [
        (
            {"user": "loader", "cluster": "shop"},
            "GetClusterCredentials",
            {"ClusterIdentifier": "shop", "DbUser": "loader", "DbName": "dev"},
        ),
        ({"cluster": "shop"}, "GetClusterCredentialsWithIAM", {"ClusterIdentifier": "shop", "DbName": "dev"}),
        ({"workgroup": "shop"}, "RedshiftServerless.GetCredentials", {"workgroupName": "shop", "dbName": "dev"}),
    ],
)
def test_a_temporary_password_is_fetched_for_each_connection(cluster, monkeypatch, settings, action, request_fields):
    monkeypatch.delenv(PASSWORD_VARIABLE)
    with running_login_api(cluster) as (endpoint, calls):
        settings = {"user": None, "endpoint": endpoint} | settings
        url = cluster.url(**settings)
        peek(cluster, url, between=cluster.passwords.clear)
    assert calls == [(action, request_fields)] * 2
    assert (cluster.logins, cluster.failed_logins) == ([USER] * 2, {})
    (statement,) = RedshiftAddress.parse(url).iam_statements()
    assert [name.partition(":")[2] for name in statement["Action"]] == [action.rpartition(".")[2]]


def test_a_secret_is_read_again_after_it_has_rotated(cluster, ministack):
    manager, name = ministack.client("secretsmanager"), f"redshift-{uuid.uuid4().hex}"

    def rotate():
        cluster.passwords[ADMIN] = "it's a \\ new one"
        text = json.dumps({"username": ADMIN, "password": cluster.passwords[ADMIN], "engine": "redshift"})
        manager.put_secret_value(SecretId=name, SecretString=text)

    manager.create_secret(Name=name, SecretString=json.dumps({"username": ADMIN, "password": PASSWORD}))
    peek(cluster, cluster.url(user=None, secret=name), between=rotate)
    assert (cluster.logins, cluster.failed_logins) == ([ADMIN] * 2, {})

    manager.put_secret_value(SecretId=name, SecretString="hunter2")
    with pytest.raises(TailraceError, match="not JSON with a username") as failure:
        peek(cluster, cluster.url(secret=name))
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("command", [tailrace.sync, tailrace.verify, tailrace.status, tailrace.check])
def test_a_refused_login_is_tried_once_and_its_password_is_not_shown(cluster, sim, monkeypatch, caplog, command):
    sim.create_table("orders", partitions=1)
    monkeypatch.setenv(PASSWORD_VARIABLE, "hunter2")
    caplog.set_level(logging.DEBUG)
    try:
        outcome = repr(command("dynamodb://orders", cluster.url(), staging="s3://staging/refused"))
    except TailraceError as error:
        outcome = "".join(traceback.format_exception(error))
    assert "password authentication failed" in outcome
    assert "hunter2" not in outcome + caplog.text
    assert cluster.failed_logins == {ADMIN: 1}


def test_a_login_refused_on_reconnecting_is_tried_once(cluster):
    with pytest.raises(TailraceError, match="Cannot log in"):
        peek(cluster, cluster.url(), between=cluster.passwords.clear)
    assert cluster.failed_logins == {ADMIN: 1}


def test_tls_is_verified_unless_the_url_says_otherwise(cluster):
    def refused(message, **settings):
        with pytest.raises(TailraceError, match=message):
            peek(cluster, cluster.url(**settings))

    refused("certificate verify failed", sslrootcert=None)
    cluster.present_certificate("another.invalid")
    refused("does not match host name")
    cluster.tls = None
    refused("does not support SSL")
    assert (cluster.logins, cluster.failed_logins) == ([], {})

    peek(cluster, cluster.url(sslmode="disable"))
    cluster.present_certificate("another.invalid")
    peek(cluster, cluster.url(sslmode="verify-ca"))
    peek(cluster, cluster.url(sslmode="require", sslrootcert=None))


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("shop.c0ffee.eu-west-1.redshift.amazonaws.com", ("shop", None, "eu-west-1")),
        ("shop.123456789012.us-east-2.redshift-serverless.amazonaws.com", (None, "shop", "us-east-2")),
        ("warehouse.invalid", (None, None, None)),
    ],
)
def test_the_host_names_the_warehouse_and_its_region(host, expected):
    address = RedshiftAddress.parse(f"redshift://{host}/dev")
    assert (address.cluster, address.workgroup, address.access.region, address.port) == (*expected, 5439)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        *((f"me:{password}@127.0.0.1/dev", "never in the URL") for password in ("hunter2", "1/hunter2", "1#hunter2")),
        ("me:1/a?hunter2@127.0.0.1/dev", "never in the URL"),
        ("127.0.0.1", "not a valid Redshift URL"),
        ("127.0.0.1/dev?password=hunter2", "'password' is not a setting"),
        ("127.0.0.1/dev?sslmode=prefer", "must be one of"),
        ("127.0.0.1/dev?cluster=a&workgroup=b", "Name one"),
        ("127.0.0.1/dev?iam_role=it's", "not the ARN of a role"),
    ],
)
def test_a_wrong_url_is_refused_without_repeating_a_password(rest, message):
    with pytest.raises(UsageError, match=message) as refusal:
        RedshiftAddress.parse(f"redshift://{rest}")
    assert "hunter2" not in str(refusal.value)


def test_a_url_without_a_way_to_log_in_is_refused(cluster, monkeypatch):
    with pytest.raises(UsageError, match="names no user"):
        peek(cluster, cluster.url(user=None))
    monkeypatch.delenv(PASSWORD_VARIABLE)
    with pytest.raises(UsageError, match="no way to log in"):
        peek(cluster, cluster.url())
