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

# For each kind of event, the rules that log it with each reason.
EVENT_RULES: dict[str, dict[str | None, str]] = {
    "created": {None: "U2"},
    "edited": {None: "U5"},
    "replaced": {None: "U3"},
    "paused": {None: "U6", "failures": "F6"},
    "resumed": {None: "U6"},
    "skipped": {"window": "A1", "missed": "A4", "overflow": "A5", "times": "A6", "repeated": "A6"},
    "ended": {"done": "F7", "missed": "F7", "failed": "F7", "expired": "A1", "cancelled": "U8, F7"},
    "corrected": {None: "C4"},
    "rewound": {None: "C4"},
    "made": {None: "A6", "triggered": "U7", "notice": "A1", "alarm": "F6"},
    "absorbed": {None: "A6"},
    "started": {None: "F4, W6 to W9"},
    "adopted": {None: "H2"},
    "retry": {None: "T3"},
    "returned": {None: "T4"},
    "checked": {None: "T5"},
    "lost": {None: "L5"},
    "reported": {None: "U10"},
    "delivered": {None: "T2"},
    "completed": {None: "T2", "quiet": "T5"},
    "failed": {None: "T3", "losses": "L5"},
    "missed": {"window": "A1, F5", "unreachable": "A2"},
    "cancelled": {
        "correction": "C5",
        "satisfied": "T5",
        "deleted": "U8, F5",
        "cancelled": "U9",
        "stopped": "U12, F5",
    },
    "joined": {"worker": "W4", "host": "W4", "runner": "H2"},
    "released": {"dead": "L3", "lapsed": "L2, L3", "left": "H1"},
    "session": {None: "U11"},
    "stopped": {None: "U12"},
}
