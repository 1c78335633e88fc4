import pytest

from tailrace.engine.progress import Phase
from tailrace.errors import UsageError
from tailrace.project import jobs
from tailrace.project.table_filter import TableFilter, address_of, list_tables
from tailrace.runtime import Runtime
from tailrace.settings import AllowNew, Connection, Options, TablePlan
from tests.project.conftest import QUICK, eventually, failures
from tests.sim import Faults


def test_the_listing_is_paged(sim, shop):
    shop.create("ccc", "aaa", "bbb")
    sim.faults = Faults(listing_page_size=2)
    assert list_tables("dynamodb://?region=us-east-1", Runtime()) == ["aaa", "bbb", "ccc"]
    assert sim.calls["ListTables"] == 2


@pytest.mark.parametrize(
    ("source", "address"),
    [
        ("dynamodb://", "dynamodb://orders"),
        ("dynamodb://?region=eu-west-1&profile=a", "dynamodb://orders?region=eu-west-1&profile=a"),
        ("s3://bucket/export", "s3://bucket/export"),
    ],
)
def test_the_address_of_a_table(source, address):
    assert address_of(source, "orders") == address


def test_every_job_keeps_to_the_selected_tables(sim, shop):
    shop.create("shop_orders", "shop_tmp", "users", "secrets")
    plans = {"users": TablePlan(QUICK, dest_table="people"), "shop_tmp": TablePlan(QUICK)}
    connections = [shop.connection("shop_*", exclude=("*_tmp",), tables=plans)]
    checked = jobs.check(connections, (), follow=True)
    assert [(outcome.table, outcome.result.ok) for outcome in checked] == [("shop_orders", True), ("users", True)]
    assert checked[0].result.iam_policy["Statement"][-1]["Action"] == ["dynamodb:ListTables"]
    assert not shop.warehouse.path.exists()

    assert failures(shop.sync(*connections)) == {}
    assert (shop.keys("shop_orders"), shop.keys("people")) == ({"shop_orders"}, {"users"})
    verified = jobs.verify(connections, (), repair=False, stop=None, observe=lambda *_: None)
    assert [(outcome.result.items, outcome.result.differences) for outcome in verified] == [(1, 0), (1, 0)]
    assert set(sim.tables_asked()) == {"shop_orders", "users"}

    sim.calls.clear()
    assert [outcome.result.table for outcome in jobs.status(connections, ())] == ["shop_orders", "people"]
    assert [replica.table for replica in jobs.replicas(connections, ["users"])] == ["people"]
    assert not sim.calls


def test_exact_names_need_no_listing_and_one_table_can_be_resynced(sim, shop):
    shop.create("orders", "users")
    connection = shop.connection("orders", "users")
    shop.sync(connection)
    sim.requests.clear()
    assert shop.sync(connection, only=["users"], resync=True)["users"].result.generation == 2
    assert (set(sim.tables_asked()), sim.calls["ListTables"]) == ({"users"}, 0)


@pytest.mark.parametrize(
    ("table", "advice"),
    [("Shop_order", "Did you mean shop_orders"), ("shop_tmp", "is excluded"), ("users", "add it to include")],
)
def test_a_table_that_is_not_selected_cannot_be_asked_for(sim, shop, table, advice):
    shop.create("shop_orders", "shop_tmp", "users")
    with pytest.raises(UsageError, match=advice):
        jobs.check([shop.connection("shop_*", exclude=("*_tmp",))], [table], follow=False)
    assert sim.tables_asked() == []


def test_a_source_may_be_one_table_or_a_file(shop, tmp_path):
    shop.create("orders")
    path = tmp_path / "items.json"
    path.write_text('{"pk": {"S": "a"}}\n')
    plan = TablePlan(Options(key=("pk",)), dest_table="items")
    connections = (
        shop.connection(source="dynamodb://orders"),
        shop.connection(name="file", source=str(path), defaults=plan),
    )
    with shop.following(*connections) as outcomes:
        eventually(lambda: shop.is_in(Phase.LIVE, "shop/orders") and shop.rows("items"))
    assert failures(outcomes) == {}
    assert (shop.keys("orders"), shop.keys("items")) == ({"orders"}, {"a"})


def test_a_new_table_is_found_while_following(shop):
    shop.create("shop_orders")
    with shop.following(shop.connection("shop_*")) as outcomes:
        eventually(lambda: shop.is_in(Phase.LIVE, "shop_orders"))
        shop.create("shop_returns", "secrets")
        eventually(lambda: shop.is_in(Phase.LIVE, "shop_returns"))
    assert (list(outcomes), failures(outcomes)) == (["shop_orders", "shop_returns"], {})
    assert shop.keys("shop_returns") == {"shop_returns"}


def test_a_new_table_is_withheld_and_reported_once_until_it_is_named(sim, shop, caplog):
    shop.create("shop_orders")
    connection = shop.connection("shop_*", allow_new=AllowNew.ATTRIBUTES)
    shop.sync(connection)
    shop.create("shop_returns")
    with shop.following(connection) as outcomes:
        eventually(lambda: sim.calls["ListTables"] > 4)
    assert list(outcomes) == ["shop_orders"]
    assert caplog.text.count("Table shop_returns is new") == 1
    with pytest.raises(UsageError, match="allow_new keeps it out"):
        shop.sync(connection, only=["shop_returns"])
    assert "shop_returns" not in sim.tables_asked()
    shop.sync(shop.connection("shop_*", "shop_returns", allow_new=AllowNew.ATTRIBUTES))
    assert [outcome.table for outcome in jobs.status([connection], ())] == ["shop_orders", "shop_returns"]


@pytest.mark.parametrize(
    ("settings", "let_in"),
    [
        ({}, set()),
        ({"allow_new": AllowNew.ALL}, {"shop_new"}),
        ({"include": ("shop_*", "log_*")}, {"log_old"}),
        ({"include": ("shop_*", "shop_new")}, {"shop_new"}),
        ({"exclude": ()}, {"shop_tmp"}),
    ],
)
def test_what_the_user_asks_for_is_let_in(settings, let_in):
    def selection(**changes):
        usual = {"include": ("shop_*",), "exclude": ("*_tmp",), "allow_new": AllowNew.NONE}
        return TableFilter(Connection("shop", "dynamodb://", "shop.duckdb", **usual | changes))

    old = ["shop_old", "shop_tmp", "log_old"]
    first = selection().admit(old, None)
    assert selection(**settings).admit([*old, "shop_new"], first).tables == {"shop_old"} | let_in
