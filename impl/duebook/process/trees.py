"""Commands with all of their descendants, which end with the process that started them.

`Trees()` may fork, so make it before any thread or connection. `start(number, start, mark, earlier, listener)` returns
at once, and `stop(number)` ends that command early. It does not begin while a process is left whose mark is in
`earlier`. Once `is_broken`, every command has been lost and no more can be started.
"""

import sys

if sys.platform == "win32":
    from duebook.process.trees_windows import Trees
else:
    from duebook.process.trees_posix import Trees

__all__ = ["Trees"]
