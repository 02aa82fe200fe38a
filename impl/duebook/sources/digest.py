"""A short name for a text, for use in a schedule's key. Stored keys depend on it, so it must never change."""

import hashlib
import os


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
