"""Parses the output of `gpuinfo dump --format json`, within limits that bound the time and the memory."""

import json
import re
from collections import Counter
from typing import Any

from pydantic import ValidationError

from gpuinfo.errors import GpuinfoError
from gpuinfo.records import Inventory

# Eight GPUs in CPX, with --links, have 64 partitions and about 4,200 links.
MAX_CONTAINER_COUNT = 200_000
MAX_STRING_LENGTH = 4096
# The most entries in all the lists of each name together. It names every list of the schema.
MAX_ENTRY_COUNTS = {
    "gpus": 256,
    "virtual_functions": 2048,
    "partitions": 2048,
    "links": 100_000,
    "problems": 4096,
    "drivers": 64,
    "firmware": 32_768,
    "firmware_files": 32_768,
    "nics": 32_768,
    "unreadable": 32_768,
    "available_compute_partitions": 32_768,
    "available_memory_partitions": 32_768,
}

_MAX_QUOTE_LENGTH = 60
_DUMP_START = re.compile(r'\{\s*"schema_version"')
# A dump's second line, after a host name or a task number.
_PREFIXED_KEY = re.compile(r'^ {0,8}(?P<prefix>[^\s"{]{1,255})[ \t]{1,8}"schema_version"', re.M)


def parse_dump(content: bytes) -> Inventory:
    """Return the inventory in `content`. Raises GpuinfoError, with a message that names the cause."""
    if not content.strip():
        raise GpuinfoError("the file is empty")
    # Parsing would allocate about 70 bytes for each of these.
    if content.count(b"{") + content.count(b"[") > MAX_CONTAINER_COUNT:
        raise GpuinfoError(f"the file has more than {MAX_CONTAINER_COUNT:,} JSON objects and arrays")
    try:
        match json.loads(content):
            case {"schema_version": int(version)} if version > 1:
                raise GpuinfoError("the dump is from a newer gpuinfo")
            case {"schema_version": _} as fields:
                _check_limits(fields, Counter())
                return Inventory.model_validate(fields)
    except json.JSONDecodeError as error:
        raise GpuinfoError(_describe_syntax_error(error)) from error
    except UnicodeDecodeError as error:
        text = content.decode(errors="replace")
        raise GpuinfoError(_describe_syntax_error(json.JSONDecodeError("invalid UTF-8", text, 0))) from error
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise GpuinfoError(f"the dump has a wrong value at {field}") from error
    except (ValueError, RecursionError) as error:
        raise GpuinfoError("the file is not JSON text, or is nested too deeply") from error
    raise GpuinfoError("the file is JSON, but not a dump")


def _check_limits(value: Any, entry_counts: Counter[str], list_name: str = "") -> None:
    """Raise GpuinfoError if `value`, an entry of the list `list_name`, exceeds a limit."""
    if isinstance(value, str) and len(value) > MAX_STRING_LENGTH:
        raise GpuinfoError(f"the dump has a string of more than {MAX_STRING_LENGTH:,} characters")
    if isinstance(value, int) and value.bit_length() > 64:
        raise GpuinfoError("the dump has an integer of more than 64 bits")
    if not isinstance(value, dict):
        return
    for name, field in value.items():
        if isinstance(field, str | int):
            _check_limits(field, entry_counts)
        elif field and isinstance(field, list) and name in MAX_ENTRY_COUNTS:
            if name == list_name == "virtual_functions":
                raise GpuinfoError("the dump has a virtual function with virtual functions of its own")
            entry_counts[name] += len(field)
            if entry_counts[name] > MAX_ENTRY_COUNTS[name]:
                raise GpuinfoError(f"the dump has more than {MAX_ENTRY_COUNTS[name]:,} entries in {name}")
            for entry in field:
                _check_limits(entry, entry_counts, name)


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    text = error.doc
    if (prefixed := _PREFIXED_KEY.search(text)) and not _DUMP_START.search(text):
        prefix = _quote_first_line(prefixed["prefix"])
        return f"the dump's lines have the prefix {prefix}, as from pdsh without -N, or srun --label"
    if start := _DUMP_START.search(text):
        if _DUMP_START.search(text, start.end()):
            return "the file has several dumps, and each needs its own file"
        source = "such as an ssh banner or srun's messages"
        if leading_text := text[: start.start()].strip():
            return f"the file has text before the dump, {source}: {_quote_first_line(leading_text)}"
        if error.msg == "Extra data":
            return f"the file has text after the dump, {source}: {_quote_first_line(text[error.pos :])}"
        if not (remainder := text[error.pos :].strip()).endswith("}") and "\n" not in remainder:
            return f"the dump is truncated at line {error.lineno}"
    line = _quote_first_line(text[error.pos - error.colno + 1 :])
    return f"the file is not one JSON document: {error.msg} on line {error.lineno}: {line}"


def _quote_first_line(text: str) -> str:
    return repr(text.lstrip()[:_MAX_QUOTE_LENGTH].partition("\n")[0].strip())
