"""YAML as plain text values, with the line of each.

Scalars stay text, for the caller to convert. YAML's own guesses would turn the PCI address 0000:03:00.0 into 180.0.
"""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gemmscope.formats.text import read_text
from gemmscope.model.errors import InputError

Place = tuple[str | int, ...]

_LIMIT_BYTES = 2**20
_MAX_VALUES, _MAX_DEPTH, _MAX_VALUE_CHARACTERS = 100_000, 16, 2**16
_TOO_MUCH = f"more than {_MAX_VALUES} values or {_MAX_DEPTH} levels"
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Document:
    content: Any
    lines: dict[Place, int]


class _Builder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = self._characters = 0
        self.lines: dict[Place, int] = {}

    def _error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self._path}: line {node.start_mark.line + 1}: {cause}")

    def build(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise self._error(node, f"{_TOO_MUCH}, once aliases are expanded")
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        return None if node.tag == _NULL else self._text(node)

    def _text(self, node: yaml.Node) -> str:
        self._characters += len(node.value)
        if len(node.value) > _MAX_VALUE_CHARACTERS:
            raise self._error(node, f"a value of more than {_MAX_VALUE_CHARACTERS} characters")
        if self._characters > _LIMIT_BYTES:
            raise self._error(node, "more than 1 MiB of text, once aliases are expanded")
        if re.search(r"[\ud800-\udfff]", node.value):  # JSON escapes a character above U+FFFF as a surrogate pair
            try:
                return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
            except UnicodeDecodeError:
                raise self._error(node, "an escape that stands for no character") from None
        return str(node.value)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a plain name")
            if key.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(key, "<< merges mappings only")
                    merged = self.build(source, place, depth + 1) | merged
            elif (name := self._text(key)) in own:
                raise self._error(key, f"the key {name} appears twice")
            else:
                self.lines[*place, name.lower()] = key.start_mark.line + 1
                own[name] = self.build(value, (*place, name.lower()), depth + 1)
        return merged | own


def _refuse_excess(path: Path, text: str) -> None:
    """Check size and depth before building nodes, which is slow and recursive. Leave syntax errors to that step."""
    values = depth = 0
    with contextlib.suppress(yaml.YAMLError):
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            values += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if values > _MAX_VALUES or depth > _MAX_DEPTH + 1:
                raise InputError(f"{path}: line {event.start_mark.line + 1 if event.start_mark else 1}: {_TOO_MUCH}")


def read(path: Path, empty: object = None) -> Document:
    """Return the file's only document. A file with only comments gives `empty`, or an error if that is None."""
    # YAML forbids indenting with tabs. No-break spaces come from text that was pasted from a web page.
    text = read_text(path, _LIMIT_BYTES).replace("\u00a0", " ")
    text = re.sub(r"(?m)^```\w*\r?$", "", text)  # pasted text may also have Markdown code fences
    try:
        _refuse_excess(path, spaced := text.expandtabs(4))
        nodes = [node for node in yaml.compose_all(spaced, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "; indent with spaces alone, not tabs" if re.search(r"^ *\t", text, re.MULTILINE) else ""
        raise InputError(f"{path}: line {mark.line + 1 if mark else 1}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two: an escape beyond Unicode
        raise InputError(f"{path}: not YAML text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {_MAX_DEPTH} levels deep") from None
    if not nodes and empty is not None:
        return Document(empty, {(): 1})
    if len(nodes) != 1:
        raise InputError(f"{path}: holds {len(nodes) or 'no'} YAML documents, and must hold one")
    builder = _Builder(path)
    return Document(builder.build(nodes[0], ()), builder.lines)
