import pytest
from msgspec.structs import replace

from tailrace.transfer.definition import (
    Definition,
    Index,
    Throughput,
    create_like,
    enable_ttl,
    is_empty,
    mismatches,
    read_definition,
)
from tests.sim import Faults
from tests.transfer.tables import item, table_named

ON_DEMAND = Definition(
    key=("pk", "at"),
    types={"pk": "S", "at": "N", "state": "S", "shop": "B"},
    indexes=[
        Index("by_state", ["state", "shop"], ["at"], "INCLUDE", ["total"]),
        Index("by_shop", ["pk"], ["shop"], "KEYS_ONLY", local=True),
    ],
    throughput=Throughput(write=500),
    table_class="STANDARD_INFREQUENT_ACCESS",
    tags={f"tag{number}": "x" for number in range(12)},
    kms=True,
    point_in_time_recovery=True,
    recovery_days=7,
    ttl_attribute="expires",
)
PROVISIONED = Definition(
    key=("pk",),
    types={"pk": "S", "state": "S"},
    indexes=[Index("by_state", ["state"], [], "ALL", throughput=Throughput(3, 4))],
    on_demand=False,
    throughput=Throughput(5, 6),
)


@pytest.mark.parametrize("definition", [ON_DEMAND, PROVISIONED])
def test_a_table_reads_back_as_it_was_defined(sim, runtime, definition):
    table = table_named("target", runtime)
    sim.faults = Faults(dropped_connection=0.3, throttle=0.1)
    assert create_like(table, definition, runtime)
    assert not create_like(table, definition, runtime)
    assert sim.table("target").ttl_attribute is None
    enable_ttl(table, definition, runtime)
    enable_ttl(table, definition, runtime)
    assert replace(read_definition(table, runtime), left_behind=[]) == definition


def test_what_stays_behind_or_is_denied_is_listed(sim, runtime):
    source = sim.create_table("source", stream=None)
    source.resource_policy = "{}"
    source.settings = {"Replicas": [{"RegionName": "eu-west-1"}]}
    source.tags = {"aws:cloudformation:stack-name": "shop", "team": "a"}
    sim.deny("DescribeTimeToLive")
    definition = read_definition(table_named("source"), runtime)
    assert definition.tags == {"team": "a"}
    assert definition.left_behind == [
        "the resource policy",
        "the replica in eu-west-1",
        "TTL, if any: DescribeTimeToLive was denied",
    ]


def test_keys_and_indexes_must_match_but_billing_need_not():
    assert mismatches(PROVISIONED, replace(PROVISIONED, on_demand=True, tags={"a": "b"})) == []
    assert mismatches(PROVISIONED, ON_DEMAND) == [
        "its key is pk (S), at (N), not pk (S)",
        "it has an extra index, by_shop",
        "its index by_state is global on state (S), shop (B) sorted by at (N) with INCLUDE total, "
        "not global on state (S) with ALL",
        "its TTL deletes items by expires, which the source's does not",
    ]


def test_empty_pages_and_a_stale_count_do_not_make_a_table_empty(sim, runtime):
    table = sim.create_table("target")
    table.reported_count = 0
    sim.faults.empty_page = 1
    assert is_empty(table_named("target"), runtime)
    table.put(item("a"))
    assert not is_empty(table_named("target"), runtime)


def test_a_table_that_was_there_gains_recovery_but_keeps_its_own_period(sim, runtime):
    table, definition = sim.create_table("target"), replace(PROVISIONED, point_in_time_recovery=True, recovery_days=7)
    for table.recovery_days, expected in ((None, 7), (35, 35)):
        create_like(table_named("target", runtime), definition, runtime)
        assert table.recovery_days == expected
    table.recovery_days = None
    sim.deny("DescribeContinuousBackups")
    sim.deny("UpdateContinuousBackups")
    assert not create_like(table_named("target", runtime), definition, runtime)
