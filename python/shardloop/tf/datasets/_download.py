"""Downloads a gzipped file whose contents are known."""

import hashlib
import http.client
import os
import tempfile
import urllib.error
import urllib.request
import zlib
from pathlib import Path

TIMEOUT_SECONDS = 5
MAX_BYTES = 64 << 20  # Packed or unpacked. The largest of the files is 47 MB.


class DownloadError(Exception):
    """Nothing has been written."""


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return response.read(MAX_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise DownloadError(f"{url} could not be downloaded: {error}") from None


def download(url: str, target: Path, expected: str) -> None:
    """`expected` is the SHA-256 of the unpacked contents, since mirrors pack them differently."""
    data = _fetch(url)
    unpacker = zlib.decompressobj(wbits=31)
    try:
        digest = hashlib.sha256(unpacker.decompress(data, MAX_BYTES))
    except zlib.error as error:
        raise DownloadError(f"{url} is not a sound gzip file: {error}") from None
    if not unpacker.eof or unpacker.unused_data:
        raise DownloadError(f"{url} arrived cut short, or is too long")
    if digest.hexdigest() != expected:
        raise DownloadError(f"{url} has the wrong checksum, {digest.hexdigest()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Another process never sees half of it.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial = Path(folder, target.name)
            partial.write_bytes(data)
            os.replace(partial, target)
    except OSError as error:
        raise DownloadError(f"{target} could not be written: {error.strerror}") from None
