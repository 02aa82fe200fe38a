"""What the readers of times, durations and rules raise among themselves, before a `Refused` names the field."""

EXAMPLE = "2027-03-01T09:00:00+08:00"


class Misspelled(ValueError):
    """Why a text cannot be read, as the end of a sentence that starts with the text."""
