"""Seeded defects: named, realistic faults, applied to the product from outside it."""

from collections.abc import Iterator
from contextlib import contextmanager

from duebook_fuzz.defects.catalogue import DEFECTS, Defect
from duebook_fuzz.patching import all_patched

__all__ = ["DEFECTS", "Defect", "applied"]


@contextmanager
def applied(name: str) -> Iterator[None]:
    """Inside this, the product has the defect. Raises `StalePatchError` if the product no longer fits it."""
    with all_patched(DEFECTS[name].patches):
        yield
