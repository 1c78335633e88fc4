import re
from pathlib import Path

import pytest

from tailrace.model.checkpoint import Mode
from tailrace.model.rules import Rules, Split, TypeChange
from tailrace.model.types import pin
from tailrace.project import section as keys
from tailrace.settings import AllowNew, Connection, OnGap, Options, TablePlan

ROOT = Path(__file__).parents[2]
SHOP = '[connections.shop]\nsource = "dynamodb://?region=eu-west-1"\ndestination = "shop.duckdb"\n'
EVERY_KEY = """
version = 1

[connections.shop]
source = "dynamodb://?region=eu-west-1"
destination = "redshift://loader@127.0.0.1:5439/shop?secret=login"
schema = "raw"
staging = "s3://stage/tailrace"
lock_timeout = 5
include = ["shop-*"]
exclude = ["*-test"]
allow_new = "none"
snapshot_order = ["orders"]
parallel_snapshots = 2

[connections.shop.tables.orders]
dest_table = "sales"
mode = "packed"
interval = 2
key = ["pk", "sk"]
from_export = "s3://exports/orders"
export_to = "s3://exports/own"
max_rcu = 100
workers = 3
on_gap = "fail"
enable_stream = true
block = ["card.number"]
hash = ["email"]
history = true
history_table = "sales_versions"
keep_expired = true
types = { total = "decimal(12,2)" }
on_type_change = "rescue"
rename = { GSI1PK = "gsi_1_pk" }
system_prefix = "_fivetran"
split = { by = "sk", prefixes = { lines = "LINE#" } }
attributes = ["coupon"]
"""


def test_every_key_arrives(read):
    rules = Rules(
        block=("card.number",),
        hash=("email",),
        history=True,
        history_table="sales_versions",
        keep_expired=True,
        types={"total": pin("decimal(12,2)")},
        on_type_change=TypeChange.RESCUE,
        rename={"GSI1PK": "gsi_1_pk"},
        system_prefix="_fivetran",
        split=Split("sk", prefixes={"lines": "LINE#"}),
        allow_new_attributes=False,
        attributes=("coupon",),
    )
    options = Options(
        interval=2,
        mode=Mode.PACKED,
        key=("pk", "sk"),
        from_export="s3://exports/orders",
        export_to="s3://exports/own",
        max_rcu=100,
        workers=3,
        on_gap=OnGap.FAIL,
        enable_stream=True,
        rules=rules,
    )
    assert read(EVERY_KEY) == [
        Connection(
            "shop",
            "dynamodb://?region=eu-west-1",
            "redshift://loader@127.0.0.1:5439/shop?secret=login",
            schema="raw",
            staging="s3://stage/tailrace",
            lock_timeout=5,
            include=("shop-*",),
            exclude=("*-test",),
            allow_new=AllowNew.NONE,
            snapshot_order=("orders",),
            parallel_snapshots=2,
            defaults=TablePlan(Options(rules=Rules(allow_new_attributes=False))),
            tables={"orders": TablePlan(options, "sales")},
        )
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EVERY_KEY,
        EVERY_KEY.replace("\n", "\r\n"),
        re.sub(r'"(none|packed|fail|rescue|decimal)', lambda word: word[0].upper(), EVERY_KEY),
        EVERY_KEY.replace('["pk", "sk"]', '"pk, sk"').replace("version = 1", ""),
    ],
    ids=["bom", "crlf", "upper case", "other spellings"],
)
def test_a_file_means_the_same_however_it_is_saved(read, saved):
    assert read(saved) == read(EVERY_KEY)


def test_a_table_adds_to_its_connections_lists_and_overrides_its_settings(read):
    (shop,) = read(
        f"""{SHOP}
        block = ["ssn"]
        hash = ["email", "phone"]
        history = true
        workers = 2
        types = {{ total = "integer", day = "date" }}
        [connections.shop.tables.orders]
        block = ["Phone"]
        hash = ["name"]
        history = false
        types = {{ total = "bigint" }}
        [connections.shop.tables.users]
        block = []
        hash = []
        """
    )
    orders = shop.plan("orders").options
    assert orders.workers == 2
    assert orders.rules == Rules(
        block=("ssn", "Phone"), hash=("email", "name"), types={"total": pin("bigint"), "day": pin("date")}
    )
    assert shop.plan("users") == shop.plan("not named") == shop.defaults


def test_only_reveal_lifts_a_connections_mask(read):
    (shop,) = read(
        f"""{SHOP}
        block = ["email", "ssn"]
        hash = ["phone"]
        [connections.shop.tables.users]
        hash = ["email"]
        reveal = ["email", "phone"]
        """
    )
    assert shop.plan("users").options.rules == Rules(block=("ssn",), hash=("email",), reveal=("phone",))


def test_paths_are_relative_to_the_file(read, tmp_path):
    (files,) = read('[connections.files]\nsource = "in/items.json"\ndestination = "~/a.duckdb"\nkey = "id"')
    assert (files.source, files.destination) == (str(tmp_path / "in/items.json"), str(Path.home() / "a.duckdb"))
    assert files.defaults.options.key == ("id",)


def test_variables_are_filled_in_and_may_hold_a_password(read, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    monkeypatch.setenv("WAREHOUSE", "postgresql://me:hunter2@127.0.0.1/db")
    (shop,) = read('[connections.a]\nsource = "dynamodb://${STAGE}-orders"\ndestination = "${WAREHOUSE}"')
    assert (shop.source, shop.destination) == ("dynamodb://prod-orders", "postgresql://me:hunter2@127.0.0.1/db")


def test_an_at_sign_after_a_port_is_no_password(read):
    url = "postgresql://127.0.0.1:5432/db?user=me@corp"
    assert read(SHOP.replace("shop.duckdb", url) + 'include = ["*"]')[0].destination == url


def test_the_manual_has_every_key_and_its_examples_are_valid(read):
    manual = (ROOT / "docs/configuration.md").read_text()
    manual += (ROOT / "docs/settings.md").read_text()
    assert [key for level in keys.LEVELS for key in level.forms if not re.search(rf"`\[?{key}\b", manual)] == []
    for example in [
        *re.findall(r"```toml\n(.*?)```", manual, re.DOTALL),
        (ROOT / "examples/tailrace.toml").read_text(),
    ]:
        assert read(example)
