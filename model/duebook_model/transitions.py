"""Every move that a schedule or a fire can make, with the rules that make it. `None` is "not yet made".

`Draft` changes a state in no other way.
"""

Moves = dict[tuple[str | None, str], str]

SCHEDULE_MOVES: Moves = {
    (None, "active"): "U2",
    ("active", "paused"): "U6, F6",
    ("paused", "active"): "U6",
    ("active", "done"): "F7",
    ("paused", "done"): "F7",
    ("active", "missed"): "F7",
    ("paused", "missed"): "F7",
    ("active", "failed"): "F7",
    ("paused", "failed"): "F7",
    ("active", "expired"): "A1",
    ("paused", "expired"): "A1",
    ("active", "cancelled"): "U8, F7",
    ("paused", "cancelled"): "U8, F7",
}

FIRE_MOVES: Moves = {
    (None, "waiting"): "F1",
    ("waiting", "running"): "F4",
    ("waiting", "missed"): "A1, A2",
    ("waiting", "cancelled"): "C5, T5, U8, U9, U12",
    ("running", "waiting"): "F5",
    ("running", "delivered"): "T2",
    ("running", "completed"): "T2, T5",
    ("running", "failed"): "T3, L5",
    ("running", "missed"): "F5",
    ("running", "cancelled"): "F5",
}
