import gzip
import os

import pytest

import linearize
from linearize import GraphError, LinearizeError, examples
from linearize._support import files
from linearize._support.units import format_size, parse_size


@pytest.fixture
def text(tmp_path):
    linearize.save(examples.tree(20), tmp_path / "clean.json")
    return (tmp_path / "clean.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_like_the_clean_one(tmp_path, text, encoding):
    (tmp_path / "g.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert linearize.load(tmp_path / "g.json") == examples.tree(20)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("g.json", lambda data: data[:200], "truncated"),
        ("g.json.gz", lambda data: gzip.compress(data)[:-20], "truncated"),
        ("g.json.gz", lambda data: data, "not a valid gzip"),
        ("g.json", lambda data: b"", "empty"),
        ("g.json", lambda data: b"[" * 200_000, "nested too deeply"),
        ("g.json", lambda data: data.replace(b"load", b"l\xf6d"), "not UTF-8"),
        ("g.txt", lambda data: data, "cannot read this kind of file"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, text, name, spoil, message):
    (tmp_path / name).write_bytes(spoil(text.encode()))
    with pytest.raises(LinearizeError, match=f"{name}: .*{message}"):
        linearize.load(tmp_path / name)


def test_a_gzip_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2 << 20)
    (tmp_path / "g.json.gz").write_bytes(gzip.compress(b" " * (3 << 20)))
    with pytest.raises(GraphError, match="expands past the limit of 2 MiB"):
        linearize.load(tmp_path / "g.json.gz")


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "g.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*g\.json"):
        linearize.save({"a": []}, tmp_path / "g.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("g.json", "old")]


def test_sizes_read_and_print_as_people_write_them():
    typed = ["1048576", "1,048,576", "1MiB", "1024 kib", "1.048576 MB"]
    assert {parse_size(size) for size in typed} == {1 << 20}
    assert [format_size(size) for size in (999, 999_600, 15_879_909_380)] == [
        "999 B",
        "1.00 MB",
        "15.9 GB",
    ]
    with pytest.raises(LinearizeError, match="is not a size"):
        parse_size("1,5GB")
