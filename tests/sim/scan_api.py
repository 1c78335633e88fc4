"""Scan: segments, pages, and the empty pages that AWS is allowed to send."""

from typing import NamedTuple

from tests.sim.errors import invalid, refuse_unsimulated
from tests.sim.item_api import capacity_report, projection
from tests.sim.values import HASH_SPACE, normalised_value

MAX_PAGE_BYTES = 2**20


class Cursor(NamedTuple):
    position: tuple
    empty_pages: int = 0


def scan(catalog, request):
    refuse_unsimulated(request, "FilterExpression", "IndexName", "ScanFilter")
    table = catalog.table(request["TableName"])
    world = catalog.world
    consistent = request.get("ConsistentRead", False)
    project = projection(request)
    hashes = _segment_hashes(request)
    cursor = _cursor(table, request, hashes)
    if cursor.empty_pages < world.faults.max_empty_pages and world.happens(world.faults.empty_page):
        page, last_key = [], _bookmark(table, Cursor(cursor.position, cursor.empty_pages + 1))
    else:
        limit = min(filter(None, (request.get("Limit"), world.faults.scan_page_items)), default=None)
        page, last_key = _read_page(table, cursor.position, hashes, limit, consistent)
    response = {"Count": len(page), "ScannedCount": len(page)}
    if request.get("Select") != "COUNT":
        response["Items"] = [project(stored.item) for stored in page]
    if last_key:
        response["LastEvaluatedKey"] = last_key
    return response | capacity_report(request, table.charge_read(sum(stored.size for stored in page), consistent))


def query(catalog, request):
    """Only a count of one partition's items."""
    refuse_unsimulated(request, "FilterExpression", "IndexName", "ExclusiveStartKey")
    table = catalog.table(request["TableName"])
    name, _, value = request["KeyConditionExpression"].partition(" = ")
    name, value = request["ExpressionAttributeNames"][name], request["ExpressionAttributeValues"][value]
    if request.get("Select") != "COUNT" or (name, *value) != next(iter(table.key_types.items())):
        raise invalid("Query condition missed key schema element")
    count = sum(item[name] == normalised_value(value) for item in table.items())
    return dict.fromkeys(("Count", "ScannedCount"), min(count, request.get("Limit", count)))


def _segment_hashes(request):
    if ("Segment" in request) != ("TotalSegments" in request):
        raise invalid("Segment and TotalSegments must be given together")
    segment, total = request.get("Segment", 0), request.get("TotalSegments", 1)
    if not 0 <= segment < total <= 1_000_000:
        raise invalid("Segment must be less than TotalSegments, which must be at most 1000000")
    return range(HASH_SPACE * segment // total, HASH_SPACE * (segment + 1) // total)


def _cursor(table, request, hashes):
    if "ExclusiveStartKey" not in request:
        return Cursor((hashes.start,))
    position = table.position_of(table.exact_key(request["ExclusiveStartKey"]))
    cursor = table.scan_bookmarks.get(position, Cursor(position))
    if cursor.position[0] not in hashes:
        raise invalid("The provided Exclusive start key does not map to the provided Segment and TotalSegments values")
    return cursor


def _bookmark(table, cursor):
    """An empty page has no item to take its LastEvaluatedKey from, so make up a key that stands for the cursor."""
    # Thirty-two digits are a valid string, number and base64 text alike.
    digits = str(table.world.answer_random.randrange(10**31, 10**32))
    key = {name: {kind: digits} for name, kind in table.key_types.items()}
    table.scan_bookmarks[table.position_of(key)] = cursor
    return key


def _read_page(table, after, hashes, limit, consistent):
    page, size, full = [], 0, False
    for position in table.positions_after(after):
        if position[0] >= hashes.stop:
            break
        stored = table.read(position, consistent)
        if stored.item is None:
            continue
        size += stored.size
        if size <= MAX_PAGE_BYTES:
            page.append(stored)
        # As on AWS, a page that meets its limit carries a key without looking whether anything follows.
        if full := size > MAX_PAGE_BYTES or len(page) == limit:
            break
    world = table.world
    length = world.page_length(len(page))
    if page and (full or length < len(page) or world.happens(world.faults.empty_page)):
        return page[:length], table.key_of(page[length - 1].item)
    return page, None
