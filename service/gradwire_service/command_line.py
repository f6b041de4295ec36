"""The flags of `gradwire serve`, one for each setting, and their help."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import ByteSize, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from .settings import Settings

_DESCRIPTION = """Run a server. With no flags it serves this machine alone, and has docs at
http://127.0.0.1:8000/docs. Each flag is also a variable: --max-body-bytes is
GRADWIRE_MAX_BODY_BYTES, and the flag wins. A SIZE may have a unit, as in 512MiB."""
# By the first setting under each.
_HEADINGS = {
    "host": "address and access",
    "ops": "computing",
    "log_level": "logs",
    "memory_budget_bytes": "limits",
}
# What a flag's value is called, by the last word of its name. Any other is a number, N.
_PLACEHOLDERS = {
    "host": "ADDRESS",
    "port": "PORT",
    "keys": "KEYS",
    "origins": "ORIGINS",
    "path": "PREFIX",
    "ips": "ADDRESSES",
    "ops": "SOURCES",
    "device": "DEVICE",
    "dir": "FOLDER",
    "seconds": "SECONDS",
    **dict.fromkeys(["file", "certfile", "keyfile"], "FILE"),
    **dict.fromkeys(["bytes", "second"], "SIZE"),
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _help(field: FieldInfo) -> str:
    """A default that depends on the machine is in the description itself."""
    default, text = field.default, field.description or ""
    if field.default_factory or default in (None, "") or isinstance(default, SecretStr | bool):
        return text
    if isinstance(default, ByteSize):
        default = default.human_readable().replace(".0", "")
    return f"{text} Default: {default}"


def _value(name: str, field: FieldInfo) -> dict[str, Any]:
    if field.annotation is bool:
        return {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
    if get_origin(field.annotation) is Literal:
        return {"metavar": "|".join(get_args(field.annotation))}
    return {"metavar": _PLACEHOLDERS.get(name.rpartition("_")[2], "N")}


def read_settings(arguments: Sequence[str]) -> Settings:
    """Exits with a message if a flag or a variable is wrong."""
    parser = argparse.ArgumentParser(
        "gradwire serve",
        "%(prog)s [options]",
        _DESCRIPTION,
        argument_default=argparse.SUPPRESS,  # so that a variable counts where there is no flag
        allow_abbrev=False,
    )
    for name, field in Settings.model_fields.items():
        if name in _HEADINGS:
            group = parser.add_argument_group(_HEADINGS[name])
        text = _help(field).replace("%", "%%")  # argparse reads it as a format
        group.add_argument(_flag(name), help=text, **_value(name, field))
    flags = vars(parser.parse_args(arguments))
    try:  # like an empty variable, an empty flag is as if it were not there
        return Settings(**{name: value for name, value in flags.items() if value != ""})
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            name, cause = str(error["loc"][0]), error["msg"].removeprefix("Value error, ")
            setting = f"{_flag(name)} (GRADWIRE_{name.upper()})"
            problems.append(f"{setting} is {error['input']!r}: {cause}")
        sys.exit("gradwire serve: " + "; ".join(problems))
