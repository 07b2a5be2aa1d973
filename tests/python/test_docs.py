"""Runs the Python and C++ blocks of the README and the manual.

A page's blocks of one language run in order, as one program. docs_frames.md has what they take for
granted. A block that cannot run says so, and why, in its first line.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/dev"
FRAMES = Path(__file__).with_name("docs_frames.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXCUSE = re.compile(r"(#|//) Not run by the tests: \w")
PLACE = re.compile(r"^( *)(?:#|//) The block with: (.+)\n", re.M)


@dataclass
class Block:
    language: str
    text: str
    line: int


def blocks_in(text):
    return [
        Block(found[2], textwrap.dedent(found[3]), text.count("\n", 0, found.start(3)) + 1)
        for found in re.finditer(r"^( *)```(.*)\n((?s:.*?))^\1```$", text, re.M)
    ]


def frame_of(page, language):
    section = FRAMES.read_text().partition(f"\n## {page.name}\n")[2].partition("\n## ")[0]
    return "".join(block.text for block in blocks_in(section) if block.language == language)


def runnable(page, language):
    found = blocks_in(page.read_text())
    return [block for block in found if block.language == language and not EXCUSE.match(block.text)]


def program(page, language, spell):
    """The page's frame, with each block in its place, or else at the end."""
    left = runnable(page, language)

    def place(marker):
        block = next((block for block in left if marker[2] in block.text), None)
        assert block, f"{FRAMES.name} expects a block of {page.name} with {marker[2]!r}"
        left.remove(block)
        return textwrap.indent(spell(block), marker[1])

    return PLACE.sub(place, frame_of(page, language)) + "".join(map(spell, left))


def pages_with(language):
    return [page for page in PAGES if runnable(page, language)]


def succeed(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_blocks_are_seldom_excused_and_never_overlooked():
    blocks = [block for page in PAGES for block in blocks_in(page.read_text())]
    assert {block.language for block in blocks} <= {"python", "cpp", "sh", "text", ""}
    assert sum(bool(EXCUSE.match(block.text)) for block in blocks) <= 3


@pytest.mark.parametrize("page", pages_with("python"), ids=lambda page: page.name)
def test_python_blocks(page, tmp_path, monkeypatch):
    def spell(block):
        # So that a traceback gives the page's own line.
        source = "\n" * (block.line - 1) + block.text
        return f"exec(compile({source!r}, {str(page)!r}, 'exec'))\n"

    text = program(page, "python", spell)
    # The launcher looks for the dialect in the script itself, so it gets the blocks as dead code.
    shown = "".join(block.text for block in runnable(page, "python"))
    start = "import numpy as np\nimport tensorflow as tf\n"
    (tmp_path / "page.py").write_text(f"{start}{text}if False:\n{textwrap.indent(shown, '    ')}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/python/differential"), prepend=os.pathsep)
    succeed(Path(sys.executable).with_name("shardloop"), "run", "page.py", folder=tmp_path)


CPP_START = """\
#include <shardloop/shardloop.h>
#include <cassert>
#include <iostream>
#include <map>
using namespace shardloop;
namespace sl = shardloop;
"""


@pytest.fixture(scope="module")
def cpp_program():
    """One translation unit, with a function for each page."""
    if not (BUILD / "libshardloop.so").exists():
        pytest.skip("scripts/test builds the C++ library")
    includes, functions = [], []
    for page in pages_with("cpp"):

        def spell(block, page=page):
            includes.extend(re.findall(r"^#include .*\n", block.text, re.M))
            text = re.sub(r"(?m)^#include .*", "", block.text)
            return f'#line {block.line} "{page}"\n{text}#line 1 "the frame of {page.name}"\n'

        body = f'#line 1 "the frame of {page.name}"\n{program(page, "cpp", spell)}'
        functions.append(f'{{"{page.name}", [] {{\n{body}}}}},\n')
    (BUILD / "docs.cpp").write_text(
        f"{CPP_START}{''.join(includes)}"
        f"const std::map<std::string, void (*)()> pages{{\n{''.join(functions)}}};\n"
        "int main(int, char** words) { pages.at(words[1])(); }\n"
    )
    compiler = os.environ.get("CXX", "c++")
    cache = ["ccache"] if shutil.which("ccache") else []
    succeed(*cache, compiler, "-std=c++20", f"-I{ROOT}/include", "-c", "docs.cpp", folder=BUILD)
    succeed(compiler, "docs.o", "libshardloop.so", "-Wl,-rpath,$ORIGIN", "-odocs", folder=BUILD)
    return BUILD / "docs"


@pytest.mark.parametrize("page", pages_with("cpp"), ids=lambda page: page.name)
def test_cpp_blocks(page, cpp_program, tmp_path):
    succeed(cpp_program, page.name, folder=tmp_path)
