import json

import pytest

from tailrace.errors import BusyError, InputError, TailraceError, UsageError
from tailrace.migrate.lease import LEASE_SECONDS
from tailrace.migrate.state import FORMAT, MigrationPhase, Side
from tests.exports import ExportTree
from tests.migrate.moves import HOUR, contents, item, key, versions
from tests.sim import Faults

WRITES = ("CreateTable", "UpdateTable", "BatchWriteItem", "PutItem", "DeleteItem")


def test_a_copy_may_outlast_the_stream(small_target):
    move = small_target
    jumps = []

    def take_hours():
        state = move.state
        if len(jumps) < 3 and state and state.captures and state.pages.end > len(jumps):  # the last change is journaled
            jumps.append(state.phase)
            move.sim.advance(10 * HOUR)
            move.source.rollover()
            move.source.put(item("a", 1 + len(jumps)))
            move.source.delete(key(f"k{len(jumps)}"))

    for number in range(100):
        move.source.put(item(f"k{number}", 1))
    move.sim.faults = Faults(scan_page_items=2)
    move.on_step = take_hours
    move.start(max_wcu=3, workers=1)
    assert jumps == [MigrationPhase.COPYING] * 3
    assert (move.versions()["a"], len(move.versions()), move.state.gap) == (4, 100, None)


def test_an_export_replaces_the_scan(small_target, tmp_path):
    move = small_target
    source = move.source
    move.sim.advance(HOUR)
    exports = ExportTree(tmp_path / "export", key=("pk",), table_id=source.table_id, table_arn=source.arn)
    exports.full(source.items(), at=move.sim.now, files=2)
    source.delete(key("a"))
    source.put(item("b", 2))
    move.sim.advance(HOUR)
    assert move.start(from_export=str(exports.root)).status.copied == 3
    assert move.versions() == {"b": 2, "c": 1}
    assert "orders" not in move.sim.tables_asked("Scan")


def test_items_arrive_exactly_but_for_replication_attributes(verified):
    move = verified
    exact = key("a") | {"n": {"N": "1" * 38}, "b": {"BS": ["AA=="]}, "m": {"M": {"z": {"NULL": True}}}, "l": {"L": []}}
    move.source.put(exact | {"aws:rep:updateregion": {"S": "us-east-1"}})
    assert move.verify().differences == 0
    assert contents(move.target)["a"] == exact


def test_a_gap_is_repaired_deletes_included(verified):
    move = verified
    move.source.delete(key("a"))
    move.source.put(item("b", 2))
    move.sim.advance(25 * HOUR)
    move.source.put(item("d", 1))
    status = move.start().status
    assert move.versions() == {"b": 2, "c": 1, "d": 1}
    assert (status.gap, status.verified_at) == (None, None)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda move: move.sim.create_table("moved").put(item("x", 1)), "not empty.*--allow-items"),
        (lambda move: move.sim.create_table("moved", {"id": "N"}), r"its key is id \(N\), not pk \(S\)"),
        (lambda move: move.names.update({Side.TARGET: "orders"}), "the same table"),
        (lambda move: move.source.disable_stream(), "no stream.*--enable-stream"),
        (lambda move: (move.folder / "photos").mkdir(parents=True), "holds other files"),
    ],
)
def test_a_refusal_changes_nothing_and_a_dry_run_foretells_it(move, prepare, message):
    prepare(move)
    with pytest.raises(TailraceError, match=message) as refusal:
        move.start()
    assert not any(move.sim.calls[operation] for operation in WRITES)
    assert [finding.detail for finding in move.plan().findings if not finding.ok] == [str(refusal.value)]
    assert move.state is None


def test_a_dry_run_tries_each_kind_of_write_and_changes_nothing(move):
    move.sim.delete_table("orders")
    tables = [move.sim.create_table(name, {"pk": "N", "sk": "B"}, partitions=1) for name in ("orders", "moved")]
    assert move.plan().ok
    assert [table.items() for table in tables] == [[], []]
    for operation, side in (("BatchWriteItem", Side.SOURCE), ("PutItem", Side.TARGET), ("DeleteItem", Side.SOURCE)):
        move.sim.deny(operation, move.names[side])
        (failed,) = (finding for finding in move.plan().findings if not finding.ok)
        assert (failed.name, failed.detail.split()[0]) == (f"{side} writes", operation)
        assert "tailrace check" not in failed.detail
        move.sim.allow(operation, move.names[side])


def test_a_key_encrypts_a_new_target_and_is_never_ignored(move):
    ours, other = (f"arn:aws:kms:us-east-1:222222222222:key/{name}" for name in ("ours", "other"))
    with pytest.raises(UsageError, match="must be a key's ARN"):
        move.start(kms_key="alias/orders")
    assert ours in [each["Resource"] for each in move.plan(kms_key=ours).iam_policies["target"]["Statement"]]
    move.start(kms_key=ours)
    assert move.target.settings["SSEDescription"]["KMSMasterKeyArn"] == ours
    for journal in ("journal", "another"):
        move.folder = move.folder.with_name(journal)
        with pytest.raises(UsageError, match="not encrypted with that key"):
            move.start(kms_key=other, allow_items=True)


def test_the_copy_keeps_to_a_share_of_the_read_capacity(small_target):
    move = small_target
    move.source.read_capacity, move.source.write_capacity = 100, 100
    for number in range(30):
        move.source.put(key(f"k{number}") | {"padding": {"S": "x" * 39_000}})  # ten units
    times = []
    move.sim.before_request = lambda operation, _: operation == "Scan" and times.append(move.sim.now)
    move.start(max_rcu=None, read_percent=30)
    assert 8 <= times[-1] - times[0] <= 11


def test_a_target_that_is_busy_or_global_is_waited_for_and_keeps_its_stream(small_target):
    move = small_target
    move.sim.fail_next("BatchWriteItem", "ReplicatedWriteConflictException")
    move.sim.fail_next("UpdateTable", "ResourceInUseException")
    move.start()
    assert move.versions() == {"a": 1, "b": 1, "c": 1}
    move.target.settings["Replicas"] = [{"RegionName": "eu-west-1"}]
    asked = move.sim.calls[""]
    assert move.cleanup(keep_streams=False).streams_kept == [move.target.stream_arn]
    assert move.sim.calls[""] == asked  # not for want of an answer from Lambda


def test_warm_throughput_is_listed_once_it_exceeds_that_of_a_new_table(move):
    for move.source.warm_read_units, is_listed in ((12_000, False), (50_000, True)):
        assert ("warm throughput" in move.plan().left_behind) == is_listed


def test_the_policies_of_a_dry_run_cover_every_call(move):
    move.source.disable_stream()
    move.source.reported_count, move.source.reported_size = 10**6, 1500 * 10**6
    plan = move.plan(enable_stream=True, max_wcu=1000)
    assert plan.ok
    assert (plan.estimate.write_units, plan.estimate.copy_seconds) == (2 * 10**6, 2000)

    move.start(enable_stream=True)
    move.verify()
    move.cutover("v")
    for table, name in ((move.source, "a"), (move.target, "b")):
        table.put(item(f"new {name}", 1))
        table.delete(key(name))
    assert move.rollback().ready
    move.cleanup()
    for side, name in move.names.items():
        allowed = {action for statement in plan.iam_policies[side]["Statement"] for action in statement["Action"]}
        called = {operation for operation in move.sim.calls if operation and name in move.sim.tables_asked(operation)}
        assert {"PutItem", "DeleteItem", "UpdateTable"} <= called
        assert {f"dynamodb:{operation}" for operation in called} <= allowed


def test_items_that_were_in_the_target_stay_until_a_repair(move):
    move.sim.create_table("moved", partitions=1).put(item("x", 1))
    move.start(allow_items=True)
    assert [(each.key, each.problem) for each in move.verify().listed] == [('{"pk":"x"}', "extra")]
    assert not move.cutover().ready
    assert move.verify(repair=True).repaired == 1
    assert move.set_aside() == {("overwritten", "target", "x")}
    assert move.versions() == {"a": 1, "b": 1, "c": 1}


def test_later_commands_must_name_the_same_tables_and_a_known_format(small_target):
    move = small_target
    move.start(max_wcu=50)
    move.start()
    assert move.state.settings.max_wcu == 50
    move.names = {Side.SOURCE: "moved", Side.TARGET: "orders"}
    with pytest.raises(UsageError, match="Name SOURCE and TARGET as `start` did"):
        move.start()
    file = move.folder / "state.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": FORMAT + 1}))
    with pytest.raises(InputError, match="needs a newer Tailrace"):
        move.status()


def test_a_lease_is_waited_out_but_never_taken_from_a_command_at_work(small_target):
    move = small_target
    move.start()
    began, stalled = move.sim.now, move.process()
    lease = stalled.lease("verify")
    lease.take()
    move.on_step = lease.save
    with pytest.raises(BusyError, match="`tailrace migrate verify`"):
        move.cutover()

    move.on_step = None
    move.start()
    assert LEASE_SECONDS - 1 <= move.sim.now - began < LEASE_SECONDS + 10
    stalled.runtime.sleep(LEASE_SECONDS / 2)
    with pytest.raises(TailraceError, match="taken over"):
        lease.keep()


def test_lag_does_not_jump_when_another_command_takes_over_a_quiet_table(small_target):
    move, seen = small_target, []
    move.start()
    move.sim.advance(60)
    move.start()
    before = move.state.applied_to
    move.on_step = lambda: seen.append(move.state.applied_to)
    move.verify()
    assert min(seen) == before


def test_cleanup_tells_a_deleted_table_from_a_misspelled_one(small_target):
    move = small_target
    move.start()
    move.names[Side.SOURCE] = "odrers"
    with pytest.raises(TailraceError, match="no table odrers"):
        move.cleanup()
    move.names[Side.SOURCE] = "orders"
    move.sim.delete_table("orders")
    # The simulator has no Lambda, so nothing says that the stream is unused.
    assert move.cleanup(keep_streams=False).streams_kept == [move.target.stream_arn]
    assert (move.target.streaming, move.state.phase) == (True, MigrationPhase.FINISHED)
    assert versions(move.target) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("is_protected", [True, False])
def test_a_new_target_gets_the_sources_deletion_protection(move, is_protected):
    move.source.settings["DeletionProtectionEnabled"] = is_protected
    assert "deletion protection" not in move.plan().left_behind + move.start().status.left_behind
    assert move.target.settings.get("DeletionProtectionEnabled", False) == is_protected


def test_deletion_protection_is_listed_until_an_existing_target_has_it(small_target):
    move = small_target
    move.source.settings["DeletionProtectionEnabled"] = True
    assert "deletion protection" in move.plan().left_behind
    assert "deletion protection" in move.start().status.left_behind
    move.target.settings["DeletionProtectionEnabled"] = True
    assert "deletion protection" not in move.verify().left_behind


def test_start_and_its_dry_run_say_where_point_in_time_recovery_is_off(move, caplog):
    def warnings_of_start():
        caplog.clear()
        move.start()
        return [message for message in caplog.messages if "Point-in-time" in message]

    (foretold,) = move.plan().consequences
    assert "off on the source and the target." in foretold.text
    assert warnings_of_start() == [str(foretold)]
    move.source.recovery_days = 35
    assert "off on the target." in warnings_of_start()[0]
    move.target.recovery_days = 35
    assert (warnings_of_start(), move.plan().consequences) == ([], [])


def test_a_target_that_will_get_point_in_time_recovery_raises_no_alarm(move, caplog):
    move.source.recovery_days = 35
    assert move.plan().consequences == []
    move.start()
    assert "Point-in-time" not in caplog.text


@pytest.mark.parametrize("side", Side)
def test_an_error_says_which_table_it_is_about(verified, side):
    move, name = verified, verified.names[side]
    for operation in ("DescribeTable", "Scan", "GetRecords"):
        move.sim.deny(operation, name)
        with pytest.raises(TailraceError, match=f"{operation}.* the {side} table {name}"):
            move.verify()
        move.sim.allow(operation, name)
    move.sim.delete_table(name)
    with pytest.raises(TailraceError, match=f"The {side} was not found. There is no table {name}"):
        move.status()
    move.sim.create_table(name)
    with pytest.raises(TailraceError, match=f"The {side}, .* was deleted and created again"):
        move.status()
