"""Cuts one value of a Secret into documents, numbered as Kubernetes' YAML-or-JSON decoder numbers them."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import brotli

from ctrlrt import YamlError, YamlReader
from ctrlrt_gardener.managed_resource.decoding.limits import (
    MAX_DEPTH,
    MAX_KEY_BYTES,
    MAX_TOTAL_VALUES,
    MIB,
    Budget,
    Malformed,
)

_SNIFFED_BYTES = 1024
_BOM = codecs.BOM_UTF8
_START_MARKER = re.compile(rb"^(?:\xef\xbb\xbf)?---(.*)\n", re.MULTILINE)
_END_MARKER = re.compile(rb"^\.\.\.(?:[ \t]++(?:#.*)?)?\n", re.MULTILINE)
# The cut at `---` parts a directive from its document, and the version changes nothing for go-yaml.
_TRAILING_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?%YAML[ \t].*+\n(?:[ \t]*+(?:#.*+)?\n)*+\Z", re.MULTILINE)
_JSON_BLANKS = re.compile(r"[ \t\r\n]*")


class Document(NamedTuple):
    position: int
    line: int | None
    content: Any
    """A JSON value, or the `Malformed` that took its place."""


def read_documents(key: str, stored: bytes, budget: Budget) -> list[Document]:
    """The documents under one key of a Secret, without the empty ones."""
    documents: list[Document] = []
    try:
        budget.spend(size=len(stored))
        text = _to_utf8(_decompress(stored, budget) if key.endswith(".br") else stored)
        for document in _json_or_yaml(text, budget):
            documents.append(document)
    except Malformed as error:
        documents.append(Document(documents[-1].position + 1 if documents else 0, None, error))
    return [document for document in documents if document.content is not None]


def _decompress(stored: bytes, budget: Budget) -> bytes:
    decompressor, text = brotli.Decompressor(), bytearray()
    try:
        while chunk := decompressor.process(stored, output_buffer_limit=MIB):
            stored = b""
            text += chunk
            budget.spend(size=len(chunk))
            if len(text) > MAX_KEY_BYTES:
                raise Malformed(f"decompresses to more than {MAX_KEY_BYTES // MIB} MiB")
            if decompressor.is_finished():
                break
    except brotli.error:
        raise Malformed("not a valid Brotli stream") from None
    if not decompressor.is_finished():
        raise Malformed("the Brotli stream is cut short")
    return bytes(text)


def _to_utf8(text: bytes) -> bytes:
    """Windows PowerShell writes UTF-16."""
    if not text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return text
    try:
        return _BOM + text.decode("utf-16").encode()
    except UnicodeDecodeError:
        raise Malformed("invalid text: not UTF-16, despite its byte order mark") from None


def _json_or_yaml(text: bytes, budget: Budget) -> Iterator[Document]:
    bare = text.removeprefix(_BOM)
    if not bare[:_SNIFFED_BYTES].lstrip().startswith(b"{"):
        return _yaml_documents(text, budget)
    documents = _json_documents(bare, budget)
    if not text.startswith(_BOM):
        return documents
    # Go takes whatever follows a byte order mark for YAML, so flow style must go on working there.
    as_json = list(documents)
    if any(isinstance(document.content, Malformed) for document in as_json):
        return _yaml_documents(text, budget)
    return iter(as_json)


def _json_documents(data: bytes, budget: Budget) -> Iterator[Document]:
    # The parser cannot be interrupted, so it is paid in advance, by an upper bound.
    budget.spend(values=sum(data.count(mark) for mark in b",[{"))
    text, decoder = data.decode(errors="surrogateescape"), json.JSONDecoder()
    position, line, start, end = 0, 1, 0, 0
    while (blanks := _JSON_BLANKS.match(text, end)) and blanks.end() < len(text):
        budget.spend(documents=1)
        line += text.count("\n", start, blanks.end())
        start = blanks.end()
        try:
            value, end = decoder.raw_decode(text, start)
            if isinstance(value, dict):
                [(_, value)] = YamlReader(text[start:end], max_depth=MAX_DEPTH)
            yield Document(position, line, value)
        except YamlError as error:
            yield Document(position, line, Malformed(error.reason))
        except (ValueError, RecursionError) as error:
            # Nothing tells where the next value starts, so the rest is abandoned.
            yield Document(position, getattr(error, "lineno", line), _json_error(error))
            return
        position += 1


def _json_error(error: Exception) -> Malformed:
    if isinstance(error, json.JSONDecodeError):
        return Malformed(f"invalid JSON (text that starts with {{ is read as JSON): {error.msg.removesuffix(' at')}")
    if isinstance(error, RecursionError):
        return Malformed(f"nested more than {MAX_DEPTH} levels deep")
    return Malformed("invalid JSON: a number is too long")


def _yaml_documents(text: bytes, budget: Budget) -> Iterator[Document]:
    text = text.replace(b"\r\n", b"\n")
    if not text.endswith(b"\n"):
        text += b"\n"
    position, line, start, opened = 0, 1, 0, False
    for marker in _START_MARKER.finditer(text):
        piece = text[start : marker.start()]
        yield from _piece_documents(_TRAILING_DIRECTIVE.sub(b"", piece), position, line, budget)
        line += piece.count(b"\n")
        stray_text = marker[1].strip()[:1] not in (b"", b"#")
        if stray_text:
            yield Document(position, line, Malformed("only a comment may follow ---"))
        # A marker with nothing before it opens a piece; any other ends one.
        opened = not (piece or opened or stray_text)
        position += not opened
        line, start = line + 1, marker.end()
    yield from _piece_documents(text[start:], position, line, budget)


def _piece_documents(piece: bytes, position: int, line: int, budget: Budget) -> Iterator[Document]:
    """A piece holds one document, and more where text follows a `...` line."""
    for part in _between_end_markers(piece):
        budget.spend(documents=1)
        reader = YamlReader(part.decode(errors="surrogateescape"), max_depth=MAX_DEPTH, max_values=MAX_TOTAL_VALUES)
        try:
            # All or nothing, since half a manifest must not be applied.
            parsed = list(reader) or [(1, None)]
        except YamlError as error:
            parsed = [(error.line or 1, Malformed(error.reason))]
        # The text itself is paid for already, but not what its aliases add.
        budget.spend(documents=len(parsed) - 1, values=reader.values, size=max(0, reader.characters - len(part)))
        for offset, content in parsed:
            yield Document(position, line + offset - 1, content)
        line += part.count(b"\n") + 1


def _between_end_markers(piece: bytes) -> Iterator[bytes]:
    start = 0
    for marker in _END_MARKER.finditer(piece):
        yield piece[start : marker.start()]
        start = marker.end()
    yield piece[start:]
