"""`fitline export` and `fitline import`, which work on the database, running service or not."""

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from service.cli.flags import load_settings
from service.runtime.errors import ServiceError
from service.runtime.notices import counted
from service.storage import backup
from service.storage.database import StoreSetupError
from service.storage.opening import open_store, parse_address
from service.storage.store import Store


def run(arguments: Namespace) -> int:
    settings = load_settings(database_url=arguments.database_url)
    try:
        if arguments.command == "export":
            url = parse_address(settings.database_url)
            path = Path(url.database or "") if url.drivername == "sqlite" else None
            if path is not None and not path.exists():
                raise StoreSetupError(f"There is no store at {path}. Check FITLINE_DATABASE_URL.")
            if path is not None and arguments.file.exists() and arguments.file.samefile(path):
                raise StoreSetupError("FILE is the store itself. Choose another name.")
            print(f"Exported {counted(_export(open_store(settings), arguments.file), 'version')}.")
        else:
            with arguments.file.open("rb") as lines:
                count = backup.restore(open_store(settings), lines, settings)
            print(f"Imported {counted(count, 'version')}.")
    except (ServiceError, StoreSetupError) as error:
        print(f"fitline: {error}", file=sys.stderr)
        return 1
    return 0


def _export(store: Store, path: Path) -> int:
    """An earlier backup of the same name is replaced only by a whole one."""
    count = 0
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fitline-") as folder:
        partial = Path(folder, path.name)
        partial.touch(0o600)
        with partial.open("wb") as file:
            for line in backup.dump(store):
                file.write(line + b"\n")
                count += line.startswith(b'{"format"')
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return count
