"""Seeded defects: named, realistic faults, applied to the product from outside it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from duebook_fuzz.defects.catalogue import DEFECTS, Defect
from duebook_fuzz.patching import patched

__all__ = ["DEFECTS", "Defect", "applied"]


@contextmanager
def applied(name: str) -> Iterator[None]:
    """Inside this, the product has the defect. Raises `StalePatchError` if the product no longer fits it."""
    patches = DEFECTS[name].patches
    with ExitStack() as stack:
        for target in {each.target for each in patches}:
            stack.enter_context(patched(target, [each for each in patches if each.target == target]))
        yield
