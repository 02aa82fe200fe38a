"""Defects that the experiments must catch, to show that they can fail."""

from duebook_fuzz.patching import Patch

PROCESS_DEFECTS = {
    "unfenced": Patch(
        "duebook.core.settling:settle_all",
        "fire is None or fire.lane != lane or fire.attempt != outcome.attempt",
        "fire is None or fire.ended is not None",
    ),
    "settled_unrun": Patch(
        "duebook.core.settling:_count_loss", "wait_again(change, fire)", "end_fire(change, fire, 'completed')"
    ),
}

# Each with the door at which it shows.
PARSER_DEFECTS = {
    "unchecked_type": (
        "time",
        Patch("duebook.time.instants:parse_instant", "not isinstance(text, str)", "False"),
    ),
    "unchecked_offset": ("time", Patch("duebook.time.spelling:_offset_ms", "hour > 14", "False")),
    "unchecked_nesting": (
        "tool",
        Patch("duebook.agents.tools.arguments:as_object", "RecursionError", "ValueError"),
    ),
}
