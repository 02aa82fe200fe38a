"""A command with all of its descendants, which end with the process that started them.

`Tree()` may fork, so make it before any thread or connection. Then: `take_turn(path)` until it is true,
`start`, read `output` while calling `wait` (and `stop`, to end it early), `close`. Trees that take their turn
at one path never run side by side.
"""

import sys

if sys.platform == "win32":
    from duebook.process.tree_windows import Tree
else:
    from duebook.process.tree_posix import Tree

__all__ = ["Tree"]
