"""Validates settings against a model, with errors that name the key and the line."""

import difflib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gemmscope.formats import yaml_file
from gemmscope.formats.yaml_file import Place
from gemmscope.model.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        close = difflib.get_close_matches(key, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}"
        super().__init__(f"unknown key; {hint}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(given, dict):
            raise ValueError(f"must be a mapping with the keys {', '.join(known)}")
        lowered = {key.lower(): value for key, value in given.items()}
        if len(lowered) < len(given):
            raise ValueError("a key appears twice, in different letter case")
        for key in lowered:
            if key not in known:
                raise UnknownKeyError(key, known)
        return {key: value for key, value in lowered.items() if value is not None}


def _as_given(content: Any, place: Place) -> Place:
    """Return pydantic's error location without its type names and the list indices that the user never wrote."""
    kept: list[str | int] = []
    for step in place:
        if isinstance(content, list) and isinstance(step, int) and step < len(content):
            content = content[step]
        elif isinstance(content, dict) and isinstance(step, str):
            content = next((value for key, value in content.items() if key.lower() == step.lower()), None)
        else:
            continue
        kept.append(step)
    return tuple(kept)


def first_fault(error: ValidationError, content: Any) -> tuple[Place, str]:
    fault = error.errors()[0]
    place, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        place = (*place, cause.key)
    elif cause is None and fault["type"] == "missing":
        cause = "this key is required"
    elif cause is None:
        cause = f"{fault['msg'].removeprefix('Input ')} (got {fault['input']!r:.60})"
    return _as_given(content, place), str(cause)


def _message(place: Place, cause: str) -> str:
    dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
    return f"{dotted}: {cause}" if dotted else cause


def from_document(model: type[Model], document: yaml_file.Document, path: Path) -> Model:
    try:
        return model.model_validate(document.content, context={"folder": path.parent})
    except ValidationError as error:
        place, cause = first_fault(error, document.content)
        line = next(document.lines[place[:end]] for end in range(len(place), -1, -1) if place[:end] in document.lines)
        raise InputError(f"{path}: line {line}: {_message(place, cause)}") from None


def from_content(model: type[Model], content: object) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(_message(*first_fault(error, content))) from None
