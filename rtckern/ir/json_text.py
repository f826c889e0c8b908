"""Encoded graphs as JSON, for frameworks that can keep only text."""

import base64
import json
from typing import Any


def to_json(value: Any) -> str:
    return json.dumps(_tagged(value), separators=(",", ":"))


def from_json(text: str) -> Any:
    return _untagged(json.loads(text))


def _tagged(value: Any) -> Any:
    """Make a value fit for JSON. A tuple becomes an array, and anything else that JSON lacks
    becomes an object whose one key names its kind."""
    match value:
        case tuple():
            return list(map(_tagged, value))
        case list():
            return {"list": list(map(_tagged, value))}
        case dict():
            return {"dict": {key: _tagged(item) for key, item in value.items()}}
        case complex():
            return {"complex": [value.real, value.imag]}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
    return value


def _untagged(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_untagged, value))
        case {"list": items}:
            return list(map(_untagged, items))
        case {"dict": entries}:
            return {key: _untagged(entry) for key, entry in entries.items()}
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"bytes": text}:
            return base64.b64decode(text)
    return value
