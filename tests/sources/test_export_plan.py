import pytest

from tailrace.errors import InputError
from tailrace.sources.export.discovery import plan_exports
from tailrace.sources.export.manifests import Export


def full(at, table_id="a"):
    return Export(f"full {at}", "arn", table_id, True, None, at, 0, False, None)


def window(since, until, table_id="a"):
    return Export(f"{since}-{until}", "arn", table_id, False, since, until, 0, False, None)


@pytest.mark.parametrize(
    ("exports", "loaded_until", "expected", "hole"),
    [
        pytest.param([window(20, 30), full(10), window(10, 20)], None, ["full 10", "10-20", "20-30"], None, id="chain"),
        pytest.param([full(10), window(10, 20), window(20, 30)], 20, ["20-30"], None, id="later run"),
        pytest.param([full(10), window(10, 20)], 20, [], None, id="nothing new"),
        pytest.param([full(10)], 10, [], None, id="full already loaded"),
        pytest.param([full(0), window(0, 5)], 0, ["0-5"], None, id="time zero is a time"),
        pytest.param([window(10, 20)], 10, ["10-20"], None, id="full export since removed"),
        pytest.param([full(10), window(10, 20), full(30), window(30, 40)], 10, ["full 30", "30-40"], None, id="newer"),
        pytest.param([full(10), window(10, 20), window(25, 30)], None, ["full 10", "10-20"], (20, 25), id="hole"),
        pytest.param([window(40, 50), window(25, 30)], 20, [], (20, 25), id="hole again"),
        pytest.param([window(10, 25), window(10, 20), window(20, 30)], 10, ["10-20", "20-30"], None, id="furthest"),
        pytest.param([window(5, 15), window(10, 20)], 10, ["10-20"], None, id="straddler passed"),
        pytest.param([window(10, 20), window(15, 25)], 10, ["10-20"], None, id="straddler waits"),
        pytest.param([window(10, 20), window(10, 20)], 10, ["10-20"], None, id="exported twice"),
        pytest.param([full(10), window(10, 20), full(30, "b")], None, ["full 30"], None, id="recreated"),
    ],
)
def test_plan(exports, loaded_until, expected, hole):
    plan = plan_exports(exports, loaded_until)
    assert ([export.id for export in plan.exports], plan.hole) == (expected, hole)


def test_a_straddling_window_is_refused_with_the_time_to_export_from():
    with pytest.raises(InputError, match=r"15-25 covers .* export from 1970-01-01T00:00:20\.125Z"):
        plan_exports([window(15, 25)], 20.125)


@pytest.mark.parametrize("exports", [[window(10, 20)], [full(10), window(30, 40, "b")]])
def test_incrementals_need_a_full_export_of_their_own_table(exports):
    with pytest.raises(InputError, match="need a full export"):
        plan_exports(exports, None)
