"""Duebook as a pure function: `step(state, command, clocks) -> (state, reply)`. SPEC.md states its rules."""

from duebook_model.codec import command_from_json, command_to_json, from_json, to_json
from duebook_model.machine import step
from duebook_model.records import Clocks, Limits, State

__all__ = [
    "Clocks",
    "Limits",
    "State",
    "command_from_json",
    "command_to_json",
    "from_json",
    "step",
    "to_json",
]
