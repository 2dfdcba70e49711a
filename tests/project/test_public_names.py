import ast
from importlib import import_module
from pathlib import Path

import pytest

import gpuinfo


def test_type_checking_imports_match_runtime_exports():
    [type_checking_block] = [
        node for node in ast.parse(Path(gpuinfo.__file__).read_text()).body if isinstance(node, ast.If)
    ]
    typed = {alias.asname: node.module for node in type_checking_block.body for alias in node.names}
    assert sorted(typed) == gpuinfo.__all__
    assert all(
        getattr(gpuinfo, name) is getattr(import_module(module), name) for name, module in typed.items()
    )
    assert set(typed) <= set(dir(gpuinfo))


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'discovr'"):
        _ = gpuinfo.discovr
