import sys
from pathlib import Path

import pytest

from duebook.sources.folder import imports as folder_imports
from duebook.work import register


@pytest.fixture(autouse=True)
def fresh_imports(monkeypatch, tmp_path):
    """Each test starts as a new process would, with no folder imported."""
    scratch = str(tmp_path.parent)  # where other tests of this process have served folders
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not each.startswith(scratch)])
    finders = [each for each in sys.meta_path if not isinstance(each, folder_imports.Importer)]
    monkeypatch.setattr(sys, "meta_path", finders)
    for name in [name for name in sys.modules if name.partition(".")[0] in folder_imports.PARTS]:
        del sys.modules[name]
    for owner, name in ((register, "_defined"), (register, "_chosen"), (folder_imports, "_importers")):
        monkeypatch.setattr(owner, name, {})
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        spec = str(sys.modules[name].__dict__.get("__spec__"))
        if name.partition(".")[0] in ("tasks", "cron", "shop", "lib") or repr(str(tmp_path))[1:-1] in spec:
            del sys.modules[name]


@pytest.fixture
def write(tmp_path):
    """Makes or changes a folder. A text of None removes its file."""

    def write(folder, files):
        for name, text in files.items():
            path = Path(tmp_path, folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_bytes(text.encode())
        return tmp_path / folder

    return write
