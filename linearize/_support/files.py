"""Reading a file within a limit, and writing one atomically."""

import gzip
import json
import os
import shutil
import zlib
from pathlib import Path
from typing import Any

from linearize.errors import GraphError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 512 << 20  # a graph of a million ops takes about a quarter of this
_CHUNK = 1 << 20


def read_bytes(path: PathLike) -> bytes:
    """Return a file's content, expanded if its name ends in .gz."""
    chunks, total = [], 0
    try:
        with gzip.open(path) if _is_gzip(path) else open(path, "rb") as file:
            while chunk := file.read(_CHUNK):
                total += len(chunk)
                if total > MAX_FILE_BYTES:
                    raise GraphError(
                        f"{path}: expands past the limit of {MAX_FILE_BYTES >> 20} MiB"
                    )
                chunks.append(chunk)
    except EOFError:
        raise GraphError(f"{path}: the gzip file is truncated; copy or save it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise GraphError(f"{path}: not a valid gzip file ({error})") from None
    return b"".join(chunks)


def read_json(path: PathLike, content: bytes | None = None) -> Any:
    """Parse a JSON file, which may be gzipped. Pass its `content` if that has been read."""

    def make_object(pairs: list[tuple[str, Any]]) -> Any:
        entry = dict(pairs)
        if len(entry) < len(pairs):
            for name, value in pairs:
                if value is not entry[name] and value != entry[name]:
                    raise GraphError(
                        f"{path}: an object gives {name!r} twice, as {value!r:.40} and as "
                        f"{entry[name]!r:.40}; keep one"
                    )
        return entry

    try:
        return json.loads(content or read_bytes(path), object_pairs_hook=make_object)
    except GraphError:
        raise
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise GraphError(f"{path}: the file is empty") from None
        ended = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file is truncated" if ended else "not valid JSON"
        raise GraphError(f"{path}: {cause} ({error})") from None
    except UnicodeDecodeError as error:
        raise GraphError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise GraphError(f"{path}: the JSON is nested too deeply") from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise GraphError(f"{path}: the JSON holds a number with too many digits") from None


def write_atomically(path: PathLike, data: str | bytes | list[bytes]) -> None:
    """Replace the file with `data` (gzipped for .gz), or on any failure leave it as it was.

    A list is written piece by piece, which saves a copy of the whole.
    """
    try:
        content = data.encode() if isinstance(data, str) else data
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise GraphError(
            f"{path}: UTF-8 cannot hold a character of a name in {near!a}; rename it"
        ) from None
    pieces = content if isinstance(content, list) else [content]
    if _is_gzip(path):
        pieces = [gzip.compress(b"".join(pieces), compresslevel=6, mtime=0)]
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device must not be replaced
        Path(path).write_bytes(b"".join(pieces))
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if scratch.exists():
            scratch.unlink()


def _is_gzip(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")
