"""Moving the positions of many tables on at once, where no row has changed."""

from collections.abc import Mapping
from typing import NamedTuple

from tailrace.destinations.protocol import Transaction
from tailrace.model.state import State


class Move(NamedTuple):
    before: State
    after: State


def move_states(moves: Mapping[str, Move], tx: Transaction) -> list[str]:
    """Returns the tables that were moved on: those that are free, and just as their owner has left them.

    An ordinary commit finds out what has happened to any other.
    """
    stored = tx.metadata.load_all(tx.lock_those_free(list(moves)))
    untouched = {name: state.catalog.tables for name, state in stored.items() if state == moves[name].before}
    filled = tx.with_rows([table for tables in untouched.values() for table in tables])
    moved = [
        name for name, tables in untouched.items() if all(each.has_rows == (each.name in filled) for each in tables)
    ]
    tx.metadata.save_all({name: moves[name].after for name in moved})
    return moved
