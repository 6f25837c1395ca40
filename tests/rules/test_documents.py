"""YAML as people save it is read, and YAML past a limit is refused quickly and without a quote."""

import codecs
import time

import pytest

from tokenkeeper import documents

CLEAN = "# café\nttl: 15m\nlist:\n- a\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))

SAVED = {
    "clean": CLEAN.encode(),
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "a legacy code page": CLEAN.encode("cp1252"),
    "a document marker": b"---\n" + CLEAN.encode(),
}
REFUSED = {
    "too large": ("#" * (documents.MAX_BYTES + 1), "larger than 1024 KiB"),
    "nested": ("- " * 100_000, "nested more than 32"),
    "brackets that never close": ("[" * 100_000, r"nested|not valid YAML"),
    "aliases that multiply": (LAUGHS, "aliases expanded"),
    "an alias in its own anchor": ("a: &a [*a]", "aliases expanded"),
    "not YAML": ("key: hunter2\n  other: [", "line 2"),
    "a Python tag": ("a: !!python/object/apply:os.getcwd [hunter2]", "not valid YAML"),
    "an impossible date": ("hunter2: 2030-13-45", "out of range"),
    "a list": ("- hunter2", "not a mapping"),
}


@pytest.mark.parametrize("raw", SAVED.values(), ids=SAVED)
def test_a_file_reads_like_a_clean_one(raw):
    assert documents.load_mapping(raw) == {"ttl": "15m", "list": ["a"]}


def test_modest_aliases_work():
    assert documents.load_mapping(b"a: &x {b: 1}\nc: *x") == {"a": {"b": 1}, "c": {"b": 1}}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_document_is_refused(text, cause):
    started = time.process_time()
    with pytest.raises(documents.DocumentError, match=cause) as refusal:
        documents.load_mapping(text.encode())
    assert "hunter2" not in str(refusal.value)
    assert time.process_time() - started < 1
