import pytest

from tailrace.engine.progress import Phase
from tailrace.model.consequences import RefusedError
from tailrace.model.lookalikes import lookalikes, nearly_matches, shares_name
from tailrace.project import jobs
from tailrace.settings import TablePlan
from tests.project.conftest import QUICK, eventually, failures


def sections(*names):
    return dict.fromkeys(names, TablePlan(QUICK))


def test_what_counts_as_a_slip():
    slips = ["ShopOrders1", "shop-order-1", "shop-orders", "shop-orders-1 ", "shop-ordres-1", "shop_orderz_1"]
    others = ["shop-orders-1", "shop-orders-2", "shop-orders-10", "shop-users-1", "shop-orders-1-old"]
    assert lookalikes("shop-orders-1", slips + others) == slips


def test_what_counts_as_a_slip_in_a_pattern_or_a_prefix():
    slips = ["prod-secrets", "prod_secret", "ProdSecret", "prod-secert", "prod-secrt"]
    others = ["prod-secretary", "topsecret", "secret-prod"]
    assert [name for name in slips + others if nearly_matches(name, "*-secret")] == slips
    assert not nearly_matches("log-2025", "*-2024")
    assert [name for name in ("prod-users", "UsersV2", "prod-user", "abusers") if not shares_name(name, "users")] == [
        "abusers"
    ]


@pytest.mark.parametrize("include", [["*"], ["orders", "users"]])
def test_a_table_is_held_back_while_a_section_seems_to_misspell_it(sim, shop, include):
    shop.create("orders", "users")
    connection = shop.connection(*include, tables=sections("Orders"))
    errors = failures(shop.sync(connection))
    assert list(errors) == ["Orders", "orders"]
    assert "the rules for Orders may be meant for it" in str(errors["orders"])
    assert list(failures(shop.sync(connection, only=["orders"]))) == ["orders"]
    assert not jobs.check([connection], ["orders"], follow=False)[0].result.ok
    assert "orders" not in sim.tables_asked()
    assert shop.keys("users") == {"users"}


def test_a_lookalike_goes_on_once_the_table_of_the_section_answers(sim, shop, caplog):
    shop.create("user", "users")
    sim.deny("DescribeTable", "user")
    with shop.following(shop.connection("*", tables=sections("user"))) as outcomes:
        eventually(lambda: "users: It is held back" in caplog.text)
        sim.allow("DescribeTable", "user")
        eventually(lambda: shop.is_in(Phase.LIVE, "user", "users"))
    assert failures(outcomes) == {}


def test_a_table_is_held_back_by_a_misspelled_exclusion_unless_it_has_a_section(sim, shop):
    shop.create("secrets", "user", "users")
    exclude = ("Secrets", "user")
    errors = failures(shop.sync(shop.connection("*", exclude=exclude)))
    assert list(errors) == ["secrets"]
    assert "exclude has Secrets" in str(errors["secrets"])
    assert set(sim.tables_asked()) == {"users"}
    shop.sync(shop.connection("*", exclude=exclude, tables=sections("secrets")), only=["secrets"])
    assert shop.keys("secrets") == {"secrets"}


def test_an_exclusion_that_lacks_the_stage_holds_its_table_back(shop):
    shop.create("prod-secrets", "prod-users")
    errors = failures(shop.sync(shop.connection("prod-*", exclude=("secrets",))))
    assert {table: type(error) for table, error in errors.items()} == {"prod-secrets": RefusedError}
