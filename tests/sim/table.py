"""One table: its items, their history, and the handles by which a test disturbs its stream."""

import json
import math
import uuid
from bisect import bisect_right, insort
from typing import NamedTuple

from tests.sim.errors import invalid, not_found
from tests.sim.stream import Stream
from tests.sim.values import item_size, normalised_item, same_item, sortable, stable_hash, value_size
from tests.sim.world import atomic

MAX_ITEM_BYTES = 400 * 1024
MAX_KEY_BYTES = (2048, 1024)
STALE_READ_CHANCE = 0.5
RECOVERY_DELAY_SECONDS = 300


class Change(NamedTuple):
    time: float
    key: dict
    old: dict | None
    new: dict | None


class Stored(NamedTuple):
    item: dict | None
    size: int


ABSENT = Stored(None, 0)


def _write_units(*items):
    return max(1, *(math.ceil(item_size(item or {}) / 1024) for item in items))


class Table:
    """Items are filed by position: the hash of the partition key, then the key's values. That is also scan order."""

    def __init__(self, world, random, name, key, partitions, read_capacity, account, region):
        self.world = world
        self.random = random
        self.name = name
        self.key_types = dict(key)
        self.partitions = partitions
        self.read_capacity = read_capacity
        self.region = region
        self.arn = f"arn:aws:dynamodb:{region}:{account}:table/{name}"
        self.table_id = str(uuid.UUID(int=random.getrandbits(128), version=4))
        self.created_at = world.now
        self.max_read_units = None
        self.warm_read_units = None
        self.reported_size = None
        self.reported_count = None
        self.consumed_read_units = 0.0
        self.consumed_write_units = 0.0
        self.write_capacity = read_capacity
        self.max_write_units = -1
        self.settings = {}  # further fields of its description, such as indexes
        self.tags = {}
        self.ttl_attribute = None
        self.ttl_changed_at = -math.inf
        self.recovery_days = None
        self.recovery_since = world.now
        self.exports = []
        self.kinesis_destination = None  # its ARN; what is sent there is up to the test
        self.resource_policy = None
        self.index_key_types = {}
        self.size = 0
        self.count = 0
        self.log = []
        self.streams = []
        self.scan_bookmarks = {}
        self._current = {}
        self._previous = {}
        self._positions = []  # deleted keys stay, since a stale scan may still see them

    @property
    def stream(self):
        """The latest stream, enabled or not."""
        return self.streams[-1] if self.streams else None

    @property
    def stream_arn(self):
        return self.stream and self.stream.arn

    @property
    def streaming(self):
        return bool(self.streams) and self.stream.enabled

    @property
    def restorable(self):
        """The earliest and latest time of point-in-time recovery."""
        earliest = max(self.recovery_since, self.world.now - self.recovery_days * 24 * 3600)
        return earliest, max(earliest, self.world.now - RECOVERY_DELAY_SECONDS)

    @atomic
    def put(self, item):
        new = self.checked(item)
        self._write(self.key_of(new.item), new, by_ttl=False)

    @atomic
    def delete(self, key, ttl=False):
        self._write(self.key_of(key), ABSENT, by_ttl=ttl)

    @atomic
    def items(self):
        stored = (self._current[position].item for position in self._positions)
        # A copy that the test may change. deepcopy is several times slower.
        return json.loads(json.dumps([item for item in stored if item]))

    @atomic
    def open_shards(self):
        return [shard.id for shard in self.stream.open] if self.streams else []

    @atomic
    def rollover(self, shard_id=None):
        return self._enabled_stream().hand_over(shard_id, 1)

    @atomic
    def split(self, shard_id=None):
        return self._enabled_stream().hand_over(shard_id, 2)

    @atomic
    def trim(self, shard_id=None):
        if shard_id is not None:
            self._stream_with(shard_id).shard(shard_id).trim_all()
            return
        for stream in self.streams:
            for shard in stream.shards.values():
                shard.trim_all()

    @atomic
    def vanish(self, shard_id):
        self._stream_with(shard_id).vanish(shard_id)

    @atomic
    def disable_stream(self):
        self._enabled_stream().disable()

    @atomic
    def enable_stream(self, view="NEW_AND_OLD_IMAGES"):
        if self.streaming:
            raise invalid(f"Table already has an enabled stream: TableName: {self.name}")
        self.streams.append(Stream(self, view))

    def checked(self, item):
        item = normalised_item(item)
        new = Stored(item, item_size(item))
        if new.size > MAX_ITEM_BYTES:
            raise invalid("Item size has exceeded the maximum allowed size")
        for name, kind in self.index_key_types.items():
            if name in item and not item[name].get(kind):
                raise invalid(f"The index key {name} is empty or is not of type {kind}")
        return new

    def key_of(self, item):
        for (name, kind), max_bytes in zip(self.key_types.items(), MAX_KEY_BYTES, strict=False):
            if kind not in item.get(name, ()):
                raise invalid(f"The key {name} is missing or is not of type {kind}")
            if not 0 < value_size(item[name]) <= max_bytes:
                raise invalid(f"The key {name} must have between 1 and {max_bytes} bytes")
        return normalised_item({name: item[name] for name in self.key_types})

    def exact_key(self, key):
        """Requests, unlike tests, may not pass a whole item where a key belongs."""
        if key.keys() != self.key_types.keys():
            raise invalid("The provided key element does not match the schema")
        return self.key_of(key)

    @staticmethod
    def position_of(key):
        values = list(key.values())
        return (stable_hash(*values[0].values()), *map(sortable, values))

    def positions_after(self, position):
        start = bisect_right(self._positions, position)
        return (self._positions[index] for index in range(start, len(self._positions)))

    def read(self, position, consistent):
        # Staleness never wears off here, so that a missing ConsistentRead shows wherever the clock stands.
        stale = not consistent and self.world.happens(STALE_READ_CHANCE)
        return (self._previous if stale else self._current).get(position, ABSENT)

    def charge_read(self, size, consistent):
        units = max(1, -(-size // 4096)) * (1.0 if consistent else 0.5)
        self.consumed_read_units += units
        return units

    def charge_write(self, old, new, applied=True):
        """The larger of the two items, and each entry of an index that comes, goes or changes."""
        units = _write_units(old, new)
        indexes = self.settings.get("GlobalSecondaryIndexes", []) + self.settings.get("LocalSecondaryIndexes", [])
        for index in indexes if applied else ():
            key = [part["AttributeName"] for part in index["KeySchema"]]
            before, after = (self._index_entry(index["Projection"], key, item) for item in (old, new))
            if before and after and any(before[name] != after[name] for name in key):
                units += _write_units(before) + _write_units(after)
            elif before != after:
                units += _write_units(before, after)
        self.consumed_write_units += units
        return float(units)

    def _index_entry(self, projection, key, item):
        if not item or not item.keys() >= set(key):
            return None
        kept = {*self.key_types, *key, *projection.get("NonKeyAttributes", ())}
        return item if projection["ProjectionType"] == "ALL" else {name: item[name] for name in kept & item.keys()}

    def _write(self, key, new, by_ttl):
        position = self.position_of(key)
        old = self._current.get(position, ABSENT)
        if old.size == new.size and (new is ABSENT or same_item(old.item, new.item)):
            return
        if position not in self._current:
            insort(self._positions, position)
        self._previous[position], self._current[position] = old, new
        self.size += new.size - old.size
        self.count += (new is not ABSENT) - (old is not ABSENT)
        change = Change(self.world.now, key, old.item, new.item)
        self.log.append(change)
        if self.streaming:
            self.stream.publish(change, by_ttl)

    def _enabled_stream(self):
        if not self.streaming:
            raise invalid(f"Table {self.name} has no enabled stream")
        return self.stream

    def _stream_with(self, shard_id):
        for stream in self.streams:
            if shard_id in stream.shards:
                return stream
        raise not_found(f"Shard: {shard_id}")
