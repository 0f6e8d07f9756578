"""Writing a file so that a failure at any moment leaves the former one whole."""

import contextlib
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

_ABANDONED_SECONDS = 600


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if the block ends without an error.

    A link is followed, and an existing file keeps its permissions.
    """
    final = Path(os.path.realpath(path))
    check_writable(f"cannot write {os.fspath(path)}", final)
    prefix = f".{zlib.crc32(os.fsencode(final.name)):08x}-"
    _remove_abandoned(final.parent, f"{prefix}*.partial*")
    temporary = final.with_name(f"{prefix}{uuid.uuid4().hex}.partial{final.suffix}")
    try:
        if final.exists():
            temporary.touch(0o600)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, temporary)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, pattern: str) -> None:
    """What killed writers left is told by its age, as locks are unreliable on the shared file systems of clusters."""
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def check_writable(problem: str, final: Path) -> None:
    """A rename would get past a file's write protection, and would replace a pipe or a device."""
    if not final.parent.is_dir():
        raise FileNotFoundError(f"{problem}: the folder {final.parent} does not exist")
    if final.is_dir():
        raise IsADirectoryError(f"{problem}: it is a folder")
    if final.exists() and not final.is_file():
        raise OSError(f"{problem}: it is no regular file")
    for protected in (final, final.parent):
        if protected.exists() and not os.access(protected, os.W_OK):
            raise PermissionError(f"{problem}: {protected} is write-protected")
