"""A model's whole state in a JSON file, from which loading runs no code."""

import json
import os
import shutil
import zlib
from collections.abc import Mapping
from inspect import signature
from pathlib import Path
from typing import Any
from uuid import uuid4

from .expressions import UnsupportedError
from .formula_safety import find_unsafe_code
from .json_values import decode_value, encode_value

FILE_FORMAT = 1  # of the encoding. The state has the pickle format's number, for its meaning.
_MARKER = "fastlogreg_model"


def save_model(model: Any, path: str | os.PathLike, classes: Mapping[str, type]) -> None:
    name = type(model).__name__
    if type(model) not in classes.values():
        raise TypeError(f"save_model cannot store the subclass {name}: use pickle")
    model._schema  # noqa: B018  It raises for an unfitted model.
    state = {}
    for key, value in model.__getstate__().items():
        try:
            state[key] = encode_value(value)
        except UnsupportedError as error:
            remedy = f"Reset it with set_params({key}=...), or use" * (key in model.get_params())
            raise TypeError(
                f"save_model cannot store {key}, which holds {error}. {remedy or 'Use'} pickle."
            ) from None
    header = {_MARKER: name, "format": FILE_FORMAT, "checksum": _compute_checksum(state)}
    lines = [f"  {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in state.items()]
    text = json.dumps(header)[:-1] + ', "state": {\n' + ",\n".join(lines) + "\n}}\n"
    _write_atomically(path, text)


def _compute_checksum(state: Any) -> str:
    """Of the JSON values, so that whitespace, escapes and the order of keys do not matter."""
    return f"{zlib.crc32(json.dumps(state, sort_keys=True).encode()):08x}"


def _write_atomically(path: str | os.PathLike, text: str) -> None:
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    if target.exists() and not target.is_file():
        raise OSError(f"save_model needs the path of a regular file, and {str(path)!r} is not one")
    temporary = target.with_name(f".fastlogreg-{uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def load_model(path: str | os.PathLike, trusted: bool, classes: Mapping[str, type]) -> Any:
    content, source = Path(path).read_bytes(), repr(os.fspath(path))
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        is_ours = _MARKER.encode() in content[:1000]
        cause = "is truncated or damaged" if is_ours else "was not written by save_model"
        raise ValueError(f"{source} {cause}: it is not valid JSON ({error})") from None
    if not (isinstance(document, dict) and isinstance(document.get(_MARKER), str)):
        raise ValueError(f"{source} was not written by save_model: it has no key {_MARKER!r}")
    name, number, state = document[_MARKER], document.get("format"), document.get("state")
    if type(number) is not int or number < 1:
        raise ValueError(f"{source} is damaged: its format is {number!r}")
    if number > FILE_FORMAT:
        raise ValueError(
            f"{source} has format {number}, and this release of fastlogreg reads up to format"
            f" {FILE_FORMAT}. Upgrade fastlogreg to load it."
        )
    if name not in classes:
        raise ValueError(f"{source} holds a {name!r}, which this release of fastlogreg lacks")
    try:
        if not isinstance(state, dict):
            raise ValueError("it has no state")
        is_intact = document.get("checksum") in (None, _compute_checksum(state))
        state = decode_value(state)
        code = None if trusted else find_unsafe_code(state)
        model = None if code is not None else _restore_model(classes[name], state)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if type(error) is KeyError else str(error)
        raise ValueError(f"{source} cannot be loaded: {cause}") from None
    if code is not None:
        raise ValueError(
            f"The formula in {source} has {code!r}, which is outside the functions that a file may"
            " use. A formula is code: pass trusted=True only if you trust the file."
        )
    if not is_intact:
        raise ValueError(
            f"{source} is damaged: its checksum does not match. If you edited it on purpose, remove"
            " the key 'checksum'."
        )
    return model


def _restore_model(model_class: Any, state: dict[str, Any]) -> Any:
    parameters = signature(model_class).parameters
    for key in state:
        if key not in parameters and callable(getattr(model_class, key, None)):
            raise ValueError(f"its state replaces the method {key!r}")
    model = model_class.__new__(model_class)
    model.__setstate__(state)
    (term_count, score_count), class_count = model._get_coefficients()[0].shape, len(model.classes_)
    if term_count != model._schema.get_term_counts().sum() or score_count not in (1, class_count):
        raise ValueError("the shape of its coef_ does not match its columns and classes")
    return model
