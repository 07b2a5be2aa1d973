"""docs/promises.md, and the tables that it leads to, against the code."""

import re
from pathlib import Path

import pytest

import shardloop
from shardloop import cli

ROOT = Path(__file__).resolve().parents[2]


def text_of(*patterns):
    return "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))


def section(title, page="promises.md"):
    return text_of(f"docs/{page}").partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def found(pattern, text):
    matches = set(re.findall(pattern, text, re.MULTILINE))
    assert matches, f"nothing matches {pattern}"
    return matches


def test_headers():
    headers = {file.name for file in ROOT.glob("include/shardloop/*")} - {"shardloop.h"}
    assert found(r"`(\w+\.h)`", text_of("docs/cpp.md")) == headers
    assert found(r'"shardloop/(.+)"', text_of("include/shardloop/shardloop.h")) == headers


def test_private_namespaces():
    # The public ones are opened as `shardloop::name`.
    inner = found(r"^namespace (\w+) {", text_of("include/shardloop/*")) - {"shardloop"}
    assert found(r"`(\w+)`", section("C++")) == inner


def test_python_names():
    assert found(r"`(\w+)`", section("Python")) == {"shardloop", "__version__", *shardloop.__all__}


@pytest.mark.parametrize("command", ["", "run", "check", "launch", "inspect", "devices", "serve"])
def test_options(command, capsys):
    def promised(name):
        (row,) = found(rf"^.*`{f'shardloop {name}'.strip()}`.*", section("Commands"))
        return found(r"--[-\w]+", row) | (promised("run") if "those of run" in row else set())

    if command == "serve":
        options = found(r'flag == "(.+?)"', text_of("src/serve/options.cpp"))
    else:
        with pytest.raises(SystemExit):
            cli.main([*command.split(), "--help"])
        options = found(r"(?:^  |, )(--[-\w]+)", capsys.readouterr().out) - {"--help"}
    assert promised(command) == options


def test_environment_variables():
    code = text_of("src/**/*.cpp", "src/**/*.h", "python/**/*.py", "python/**/*.cpp")
    read = found(r'"(SHARDLOOP_[A-Z_]+)"', code)
    assert found(r"SHARDLOOP_\w+", section("Environment variables")) == read


def test_routes_and_metrics():
    code = text_of("src/serve/*.cpp")
    assert found(r"`(shardloop_\w+)`", section("Metrics", "serving.md")) == found(
        r'"(shardloop_\w+)"', code
    )
    requests = section("Requests", "serving.md")
    for part in found(r'"([/:][a-z][/\w]+)"', text_of("src/serve/rest_api.cpp")):
        assert part in requests
