"""Our declarations of PJRT, against the header that OpenXLA packages with its CPU plugin."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "src"
ENUMS = {"ValueType": "PJRT_NamedValue_k", "BufferType": "PJRT_Buffer_Type_"}


def structs_in(text):
    """The names of each struct's fields, in order. A union counts as its first member."""
    text = re.sub(r"//.*|static constexpr[^;]*;", "", text)
    text = re.sub(r"union \{([^;]*;)[^}]*\};", r"\1", text)
    text = re.sub(r"_PJRT_API_STRUCT_FIELD\((\w+)\)", r"\1", text)
    return {
        name: re.findall(r"(\w+)(?: = 0)?;", body)
        for name, body in re.findall(r"struct (\w+) \{([^}]*)\}", text)
    }


def assertions(ours, theirs):
    their_structs = structs_in(theirs)
    by_our_name = {re.sub(r"PJRT|_Args|_", "", name): name for name in their_structs}
    for name, fields in structs_in(ours).items():
        if name == "Header":
            continue
        other = by_our_name[name]
        # Our header is their first two fields, and we may leave out their last ones.
        assert fields[0] == "header"
        assert len(fields) + 1 <= len(their_structs[other])
        yield f"offsetof({other}, extension_start) == offsetof(Header, extensions)"
        for field, twin in zip(fields[1:], their_structs[other][2:], strict=False):
            yield f"offsetof({name}, {field}) == offsetof({other}, {twin})"
            yield f"sizeof({name}::{field}) == sizeof({other}::{twin})"
        yield f"sizeof(shardloop::pjrt::Padded<{name}>) >= sizeof({other}) || {int(name == 'Api')}"
        if other.endswith("_Args"):
            place = f"offsetof(Api, first_function) + {name}::kSlot * sizeof(Function)"
            yield f"{place} == offsetof(PJRT_Api, {other.removesuffix('_Args')})"
    for enum, prefix in ENUMS.items():
        for item in re.findall(r"k(\w+) =", re.search(rf"{enum} : int \{{[^}}]*", ours)[0]):
            twin = prefix + (item.upper() if enum == "BufferType" else item)
            yield f"static_cast<int>({enum}::k{item}) == {twin}"
    # These are passed in an array, or left at zero.
    yield "sizeof(NamedValue) == sizeof(PJRT_NamedValue)"
    yield "PJRT_Buffer_MemoryLayout_Type_Tiled == 0"
    yield "PJRT_HostBufferSemantics_kImmutableOnlyDuringCall == 0"
    yield "kMajorVersion == PJRT_API_MAJOR && kOldestMinorVersion <= PJRT_API_MINOR"
    for code, name in {3: "INVALID_ARGUMENT", 8: "RESOURCE_EXHAUSTED", 15: "DATA_LOSS"}.items():
        yield f"PJRT_Error_Code_{name} == {code}"


def test_every_offset_size_and_slot_is_the_headers():
    package = importlib.util.find_spec("xla_plugins") and importlib.util.find_spec(
        "xla_plugins.xla_cpu_pjrt"
    )
    if not package:
        pytest.skip("xla-cpu-pjrt is not installed")
    folder = Path(package.origin).parent / "include"
    ours = (SOURCES / "backend/pjrt/abi.h").read_text()
    claims = list(assertions(ours, (folder / "pjrt_c_api.h").read_text()))
    assert sum("kSlot" in claim for claim in claims) == ours.count("int kSlot") > 0
    source = '#include <pjrt_c_api.h>\n#include "backend/pjrt/plugin.h"\n'
    source += "using namespace shardloop::pjrt::abi;\n"
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    # The header names members after their types, which GCC takes only when it is permissive.
    options = ["-std=c++20", "-fsyntax-only", "-fpermissive", "-isystem", folder, "-I", SOURCES]
    command = [os.environ.get("CXX", "c++"), *options, "-x", "c++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
