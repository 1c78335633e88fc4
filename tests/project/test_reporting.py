from tailrace.engine.progress import Phase, Progress
from tailrace.errors import UsageError
from tailrace.project import jobs
from tests.project.conftest import failures


def test_a_table_that_is_done_is_shown_as_idle(shop):
    shop.create("orders")
    assert list(failures(shop.sync(shop.connection("missing", "orders")))) == ["missing"]
    assert shop.is_in(Phase.IDLE, "orders")
    assert "missing" not in shop.phases
    shown = []
    jobs.verify([shop.connection("orders")], (), repair=False, stop=None, observe=lambda *report: shown.append(report))
    assert shown[-1] == ("orders", Progress(Phase.IDLE, items=1))


def test_errors_logs_and_findings_name_keys_of_the_file(sim, shop, caplog):
    sim.create_table("orders", stream=None, partitions=1)
    connection, advice = shop.connection("orders"), "Add enable_stream = true to turn one on."
    shop.sync(connection)
    assert advice in caplog.text
    error = shop.sync(connection, follow=True)["orders"].error
    assert isinstance(error, UsageError)
    assert str(error).endswith(f"which --follow needs. {advice}")
    findings = jobs.check([connection], (), follow=True)[0].result.findings
    assert any(advice in finding.detail for finding in findings)
