"""Versioned JSON files, each described by a pydantic model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from search_envs.config.settings import Settings, to_json
from search_envs.core.resolver import parse_stored_settings
from search_envs.utils.files import read_bytes, write_atomically

_MAX_REPORTED_ERRORS = 3


class Record(BaseModel):
    """A part of a stored file. An entry that it does not declare is refused."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Document(Record):
    """A whole file.

    Attributes:
        FORMAT: The value of the file's "format" entry.
        VERSION: The "version" entry that is written. Earlier versions are read too.
    """

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate a file. This imports nothing and opens no other file.

        Args:
            path: The JSON file.

        Returns:
            The document.

        Raises:
            ValueError: If the format, the version or an entry is wrong. The message names it.
        """
        content = _read_json(path, cls.FORMAT, cls.VERSION)
        del content["format"]
        version = content.pop("version")
        try:
            document = cls.model_validate(content)
        except ValidationError as error:
            raise ValueError(f"{path} is damaged: {format_validation_error(error)}") from None
        if version < cls.VERSION:
            document.migrate_from(version)
        return document

    def migrate_from(self, version: int) -> None:
        """Update a document that was read from an earlier `version`. By default, do nothing."""

    def write(self, path: Path, indent: int | None = None) -> None:
        """Write the document to `path` atomically, with `indent` as for `json.dumps`."""
        write_json(path, self.FORMAT, self.model_dump(by_alias=True), indent, self.VERSION)


def parse_file_settings(path: Path, env_id: str, values: Mapping[str, Any]) -> Settings:
    """Return `parse_stored_settings(env_id, values)`; a `ValueError` names the file `path`."""
    try:
        return parse_stored_settings(env_id, values)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return the first items of `error` on one line, each with its entry: `policies[0].seed`."""
    messages = []
    for detail in error.errors()[:_MAX_REPORTED_ERRORS]:
        keys = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in detail["loc"])
        location = "".join(keys).removeprefix(".")
        match detail["type"]:
            case "missing":
                messages.append(f"it has no entry {location}")
            case "extra_forbidden" | "unexpected_keyword_argument":
                messages.append(f"{location} is not a known entry")
            case _:
                reason = detail["msg"].removeprefix("Value error, ")
                messages.append(f"{location}: {reason}" if location else reason)
    return "; ".join(messages)


def write_json(
    path: Path,
    format_name: str,
    content: Mapping[str, Any],
    indent: int | None = None,
    version: int = 1,
) -> None:
    """Write a versioned JSON file atomically.

    Args:
        path: The file to write.
        format_name: The value of its "format" entry.
        content: The other entries. They may hold NumPy values and dataclasses.
        indent: As for `json.dumps`.
        version: The value of its "version" entry.

    Raises:
        TypeError: If a value has no JSON form.
    """
    document = {"format": format_name, "version": version, **content}
    text = json.dumps(document, indent=indent, default=_convert_to_json)
    write_atomically(path, f"{text}\n".encode())


def _read_json(path: Path, format_name: str, version: int) -> dict[str, Any]:
    try:
        document = json.loads(read_bytes(path), object_pairs_hook=_build_dict_with_unique_keys)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ValueError(f"{path} is not a {format_name} file")
    if document.get("version") not in range(1, version + 1):
        expected = " or ".join(map(str, range(1, version + 1)))
        raise ValueError(f"{path} has version {document.get('version')!r}, not {expected}")
    return document


def _build_dict_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"{name!r} is given twice")
        table[name] = value
    return table


def _convert_to_json(value: Any) -> Any:
    converted = value.item() if isinstance(value, np.generic) else to_json(value)
    if converted is value:
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return converted
