"""`write_once` is atomic, repairs a wrong file, and does not touch a correct one."""

import errno
import os
from pathlib import Path

import pytest

from fitless.storage import files
from fitless.storage.files import write_once

TEXT = "étude\r\nλ = 0.1\n"


@pytest.mark.parametrize("text", [TEXT, ""])
def test_file_is_created_once_and_then_not_touched(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    path = write_once(Path("state/file"), text)
    assert path == tmp_path / "state/file"
    assert path.read_bytes() == text.encode()
    os.utime(path, ns=(1, 1))
    inode = path.stat().st_ino
    assert write_once(path, text) == path
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (inode, 1)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", TEXT),
        (TEXT.encode()[:1], TEXT),  # inside a multi-byte character
        (TEXT.encode()[:-1], TEXT),
        (bytes(len(TEXT.encode())), TEXT),  # the size reached the disk, but not the data
        (b"not empty", ""),
    ],
)
def test_wrong_content_is_repaired(tmp_path, content, text):
    (path := tmp_path / "file").write_bytes(content)
    assert write_once(path, text).read_bytes() == text.encode()


def test_failed_write_leaves_no_file(tmp_path, monkeypatch):
    def write_until_disk_is_full(temporary_path, text):
        temporary_path.write_text(text[:3], encoding="utf-8")
        assert not (tmp_path / "file").exists()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_text", write_until_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        write_once(tmp_path / "file", TEXT)
    assert not list(tmp_path.iterdir())
