"""What the readers of times, durations and rules raise among themselves, before a `Refused` names the field."""


class Misspelled(ValueError):
    """Why a text cannot be read, as the end of a sentence that starts with the text."""
