"""A follower outlives what may pass, and never looks well meanwhile. Try more seeds with TAILRACE_SEEDS=5000."""

import math
import os
import time
from contextlib import closing, suppress

import pytest

import tailrace
from tailrace import health
from tailrace.clients.aws.client import AwsError, CredentialsError
from tailrace.engine.status import status
from tailrace.engine.sync import Sync
from tailrace.errors import OvertakenError, TransientError, TypeChangeError
from tailrace.model.rules import Rules, TypeChange
from tailrace.sources.scheduler import Read, Scheduler
from tailrace.sources.table import NoSuchTableError
from tests.engine.outages import FAULTS, follow
from tests.engine.virtual import VirtualRuntime, source_of
from tests.items import item, put

SEEDS = max(len(FAULTS), int(os.environ.get("TAILRACE_SEEDS", "0")) // 20)


def test_health_is_true_throughout():
    assert {fault for seed in range(SEEDS) for fault in follow(seed)} == set(FAULTS)


def test_an_outage_that_is_noticed_late_is_caught(monkeypatch):
    monkeypatch.setattr(health, "FAILING_SECONDS", 70)
    with pytest.raises(AssertionError, match="goes unnoticed"):
        list(map(follow, range(SEEDS)))


@pytest.fixture
def follower(sim, replica):
    """Runs until `observe` stops it, or for ten minutes."""
    put(sim.create_table("orders", partitions=1), a=1)

    def run(observe, **options):
        replica.runtime = runtime = VirtualRuntime(sim, on_step=lambda: runtime.now() > 600 and runtime.stop.set())
        runtime.patience = math.inf
        with closing(replica.destination(runtime)) as destination:
            return Sync(source_of(runtime, follow=True, **options), destination, observe).run_with_restarts()

    return run


def status_of(sim, replica, later=0):
    return status(replica.destination(), sim.now + later)


def test_status_says_which_end_fails_and_why_while_commits_go_on(sim, replica, follower):
    seen = []

    def observe(progress):
        if progress.phase == "live" and not seen:
            seen.append(None)
            sim.fail_next("GetRecords", "InternalServerError", times=1000)
        elif replica.runtime.now() > 50:
            seen.extend([progress, status_of(sim, replica)])
            replica.runtime.stop.set()

    follower(observe)
    _, progress, found = seen
    (outage,) = found.outages
    assert (progress.phase, found.phase, found.running, progress.outages) == ("stalled", "stalled", True, (outage,))
    assert (outage.end, outage.code, "InternalServerError" in outage.cause) == ("source", "unavailable", True)
    assert found.lag_seconds > 40
    assert status_of(sim, replica).phase == "failed"  # stopping has mended nothing


def test_after_an_outage_it_catches_up_before_it_is_live(sim, replica, follower):
    phases = []

    def observe(progress):
        if progress.phase not in phases[-1:]:
            phases.append(progress.phase)
            if progress.phase == "live" and "stalled" in phases:
                replica.runtime.stop.set()
            elif progress.phase == "live":
                sim.fail_next("GetRecords", "InternalServerError", times=20)

    follower(observe)
    assert phases[-4:] == ["live", "stalled", "catching-up", "live"]


def test_status_tells_of_a_failed_sync_until_one_works(sim, replica, follower):
    with pytest.raises(CredentialsError):
        follower(lambda progress: progress.phase == "live" and sim.fail_next("GetRecords", "ExpiredTokenException"))
    found = status_of(sim, replica)
    assert (found.phase, found.running, found.ok) == ("failed", False, False)
    assert [(each.end, "ExpiredToken" in each.cause) for each in found.outages] == [("source", True)]
    sim._dispatcher.scripted_errors.clear()
    replica.sync()
    assert status_of(sim, replica).ok


def test_status_tells_of_a_sync_that_no_longer_commits(sim, replica, follower):
    def kill(progress):
        if replica.runtime.now() > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        follower(kill)
    assert [status_of(sim, replica, later).phase for later in (0, 60, 130)] == ["live", "stalled", "failed"]


def test_a_follower_that_cannot_begin_ends(sim, follower):
    sim.deny("DescribeStream")
    with pytest.raises(AwsError, match="AccessDenied"):
        follower(lambda _: None)


def test_a_restart_goes_on_with_the_snapshot_that_was_asked_for(sim, replica, follower):
    replica.sync()
    sim.fail_next("Scan", "AccessDeniedException", times=5)
    result = follower(lambda progress: progress.phase == "live" and replica.runtime.stop.set(), resync=True)
    assert (result.generation, replica.live()) == (2, {"a": 1})


def test_a_restart_takes_the_table_from_no_process_that_came_meanwhile(sim, replica, follower):
    sim.fail_next("Scan", "AccessDeniedException")
    with pytest.raises(OvertakenError):
        follower(lambda progress: progress.phase == "stalled" and replica.destination().open())


def test_a_wrong_clock_raises_no_alarm(sim, replica, follower, monkeypatch):
    monkeypatch.setattr(VirtualRuntime, "clock_error", 200)
    phases = set()
    follower(lambda _: 100 < replica.runtime.now() < 130 and phases.add(status_of(sim, replica, later=200).phase))
    assert phases == {"live"}


@pytest.mark.parametrize("fault", [TypeChangeError, NoSuchTableError])
def test_what_only_a_person_can_mend_ends_a_follower(sim, replica, follower, fault):
    def observe(progress):
        if progress.phase == "live" and not done:
            done.append(True)
            if fault is NoSuchTableError:
                sim.delete_table("orders")
            else:
                sim.table("orders").put(item("b") | {"v": {"S": "text"}})

    done = []
    with pytest.raises(fault):
        follower(observe, rules=Rules(on_type_change=TypeChange.FAIL))
    assert replica.runtime.now() < 100


def test_a_read_that_is_held_back_or_not_yet_taken_is_no_outage(sim):
    def fail():
        raise TransientError("Once.")

    runtime = VirtualRuntime(sim)
    well, scheduler = health.Health(runtime.now), Scheduler(runtime)
    queue = scheduler.queue(workers=2)
    with well.watching():
        queue.add(Read(fail, print))
        queue.add(Read(lambda: None, lambda _: None))
        queue.start_due()
        runtime.wait_for_all(scheduler.running)
        scheduler.step(paused=True)
        queue.add(Read(lambda: None, print))
        queue.start_due()
        runtime.wait_for_all(scheduler.running)
        runtime.sleep(2 * health.SILENT_SECONDS)
        well.review()
    assert well.outages == ()


def test_status_says_that_a_follower_runs_between_its_restarts(sim, replica, follower):
    def observe(progress):
        if progress.phase == "stalled":
            seen.append(status(replica.destination(), time.time()))
            replica.runtime.stop.set()

    seen = []
    sim.deny("GetRecords")
    with pytest.raises(AwsError):
        follower(observe)
    assert [(each.phase, each.running) for each in seen] == [("stalled", True)]


@pytest.mark.parametrize("by_file", [False, True])
def test_status_tells_of_a_run_that_could_not_begin(sim, duckdb_warehouse, tmp_path, by_file):
    put(sim.create_table("orders", partitions=1), a=1)
    ends = ("dynamodb://orders", duckdb_warehouse.location)
    (file := tmp_path / "t.toml").write_text('[connections.shop]\nsource = "{}"\ndestination = "{}"'.format(*ends))
    tailrace.sync(*ends)
    with pytest.raises(tailrace.UsageError):
        tailrace.sync(*ends, mode="packed")
    assert tailrace.status(*ends).phase == "idle"
    sim.deny("DescribeTable")
    with suppress(AwsError):
        tailrace.Config(file).sync() if by_file else tailrace.sync(*ends)
    found = tailrace.status(*ends)
    assert (found.phase, [each.end for each in found.outages]) == ("failed", ["source"])
