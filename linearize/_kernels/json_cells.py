"""Finds the cells of a JSON document whose objects are the rows of a few tables.

A JSON library makes an object for each mention of each value, which is most of the time that it
takes to read a graph. This scanner only finds where values begin and end, and gives equal texts one
number, as a column store's dictionary encoding does. The distinct texts are left to a JSON library,
which decodes and checks them.
"""

from typing import Any

import cython
from cython.cimports.libc.string import memcmp, memcpy
from cython.cimports.linearize._kernels.base import i32, i64, mix, prepare_to_throw, u64
from cython.cimports.linearize._kernels.containers import int32_array, vector

# What a field holds. A positive kind is the number of a table, for a list of that table's rows.
VALUE, STRING, STRINGS = -1, -2, -3
_VALUE = cython.declare(i32, VALUE)
_STRING = cython.declare(i32, STRING)

Field = cython.struct(key=cython.p_char, length=i32, kind=i32, last_row=i32)


@cython.final
@cython.cclass
class CellScanner:
    """`tables` lists each table's fields as `(quoted key, kind)`. The document is table 0."""

    tables: object
    at: cython.p_char  # the text ends with a zero byte, at which every loop stops
    fields: vector[Field]
    first_field: vector[i32]  # by table
    row_count: vector[i32]
    rows: vector[vector[i32]]  # by field: the row of each cell, or of each item of a list
    symbols: vector[vector[i32]]
    pool: vector[cython.char]  # the distinct texts, each followed by a comma
    starts: vector[i64]  # by symbol: its place in the pool
    slots: vector[u64]  # open addressing: a hash above, and a symbol plus one below

    def __init__(self, tables: list[list[tuple[bytes, int]]]) -> None:
        prepare_to_throw()
        self.tables = tables
        key: bytes
        for table in tables:
            self.first_field.push_back(self.fields.size())
            for key, kind in table:
                self.fields.push_back(Field(key, len(key), kind, -1))
        self.first_field.push_back(self.fields.size())
        self.row_count.resize(len(tables))
        self.rows.resize(self.fields.size())
        self.symbols.resize(self.fields.size())
        self.starts.push_back(0)
        self.slots.resize(1024)

    def scan(self, text: bytes) -> bool:
        """Tell whether the text is such a document, with no unknown or repeated key."""
        start: cython.p_char = text
        self.at = start
        with cython.nogil:
            found = self._row(0)
            self._skip_space()
        return found and self.at - start == len(text)

    def distinct(self) -> bytes:
        """Return the text of a JSON list with the value of each symbol."""
        return b"[%b]" % self.pool.data()[: self.pool.size() - 1] if self.pool.size() else b"[]"

    def count(self, table: i32) -> int:
        return self.row_count[table]

    def cells(self, table: i32, field: i32) -> tuple[Any, Any] | None:
        """Return the row and the symbol of each cell, or None if no row has the field."""
        field += self.first_field[table]
        if self.fields[field].last_row < 0:
            return None
        return int32_array(self.rows[field]), int32_array(self.symbols[field])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _row(self, table: i32) -> cython.bint:
        row: i32 = self.row_count[table]
        self.row_count[table] += 1
        if not self._take(b"{"):
            return False
        if self._take(b"}"):
            return True
        while True:
            field: i32 = self._key(table)
            if field < 0 or self.fields[field].last_row == row or not self._take(b":"):
                return False
            self.fields[field].last_row = row
            kind: i32 = self.fields[field].kind
            if kind in (_VALUE, _STRING):
                if not self._cell(field, row):
                    return False
            elif not self._list(field, row):
                return False
            if not self._take(b","):
                return self._take(b"}")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _list(self, field: i32, row: i32) -> cython.bint:
        if not self._take(b"["):
            return False
        if self._take(b"]"):
            return True
        kind: i32 = self.fields[field].kind
        while self._row(kind) if kind > 0 else self._cell(field, row):
            if not self._take(b","):
                return self._take(b"]")
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _key(self, table: i32) -> i32:
        self._skip_space()
        start: cython.p_char = self.at
        if self._skip_string():
            for field in range(self.first_field[table], self.first_field[table + 1]):
                length: i32 = self.fields[field].length
                if self.at - start == length and not memcmp(start, self.fields[field].key, length):
                    return field
        return -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _cell(self, field: i32, row: i32) -> cython.bint:
        self._skip_space()
        start: cython.p_char = self.at
        if not (self._skip_value() if self.fields[field].kind == _VALUE else self._skip_string()):
            return False
        self.rows[field].push_back(row)
        self.symbols[field].push_back(self._symbol(start, self.at - start))
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _symbol(self, text: cython.p_char, length: i64) -> i32:
        code: u64 = length
        for at in range(length):
            code = code * 131 + text[at]
        code = mix(code) >> 32
        mask: u64 = self.slots.size() - 1
        slot: u64 = code & mask
        symbol: i32
        while self.slots[slot]:
            if self.slots[slot] >> 32 == code:
                symbol = cython.cast(i32, self.slots[slot]) - 1
                start: i64 = self.starts[symbol]
                same: cython.bint = self.starts[symbol + 1] - start == length + 1
                if same and not memcmp(text, self.pool.data() + start, length):
                    return symbol
            slot = (slot + 1) & mask
        symbol = self.starts.size() - 1
        self.slots[slot] = code << 32 | cython.cast(u64, symbol + 1)
        self.pool.resize(self.starts[symbol] + length + 1, b",")
        memcpy(self.pool.data() + self.starts[symbol], text, length)
        self.starts.push_back(self.pool.size())
        if 2 * self.starts.size() > mask:
            self._grow()
        return symbol

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _grow(self) -> cython.int:
        old = vector[u64]()
        old.swap(self.slots)
        self.slots.resize(2 * old.size())
        mask: u64 = self.slots.size() - 1
        for entry in old:
            if entry:
                slot: u64 = entry >> 32 & mask
                while self.slots[slot]:
                    slot = (slot + 1) & mask
                self.slots[slot] = entry

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _take(self, mark: cython.char) -> cython.bint:
        self._skip_space()
        if self.at[0] != mark:
            return False
        self.at += 1
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_space(self) -> cython.void:
        while self.at[0] in b" \n\r\t":
            self.at += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_string(self) -> cython.bint:
        at: cython.p_char = self.at
        if at[0] != b'"':
            return False
        at += 1
        while at[0] and at[0] != b'"':
            at += 2 if at[0] == b"\\" and at[1] else 1
        self.at = at
        return self._take(b'"')

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _skip_value(self) -> cython.bint:
        """Go to the first comma or closing bracket that is outside all strings and brackets."""
        start: cython.p_char = self.at
        depth: i64 = 0
        while self.at[0] and (depth or self.at[0] not in b",]}"):
            if self.at[0] == b'"':
                self._skip_string()
            else:
                depth += (self.at[0] in b"[{") - (self.at[0] in b"]}")
                self.at += 1
        return self.at != start
