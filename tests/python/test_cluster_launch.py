"""`shardloop launch`, with scripts that use no TensorFlow."""

import json
import os
import re
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processes import SHARDLOOP, eventually
from shardloop import cli
from shardloop.cluster.frames import Decoder, Frame, Kind, encode
from shardloop.cluster.machines import LaunchError, Slot, read_slots
from shardloop.launcher.dialect import detect_dialect, uses_estimator
from shardloop.launcher.source import Piece

WORKERS, HOSTS = ("--workers", 2, "--ps", 1), ("--hosts", 2)
either_kind = pytest.mark.parametrize("kind", [WORKERS, HOSTS], ids=["workers", "hosts"])
AWKWARD = ["a b", "", ":", "--", "--hosts=3", "$(touch no)", "`touch no`; '\"\\", "é\n*", "\udcff"]
PRELUDE = """
import json, os, signal, socket, subprocess, sys, time
config = json.loads(os.environ.get("TF_CONFIG", "{}"))
task = config.get("task") or {"type": "host", "index": int(os.environ["OMPI_COMM_WORLD_RANK"])}
me, restarts = "{type} {index}".format(**task), int(os.environ["SHARDLOOP_RESTARTS"])
def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
def touch(name):
    open(name, "w").close()
"""


def script(network, text):
    return network.script(PRELUDE + text)


def reports(output):
    """What each task printed as JSON."""
    return {
        label: json.loads(text) for label, text in re.findall(r"^\[(.*?)\] ({.*)", output, re.M)
    }


def test_tasks_get_their_cluster_and_can_listen_where_it_says(network):
    text = """
host, port = config["cluster"][task["type"]][task["index"]].split(":")
server = socket.create_server((host, int(port)))
print(json.dumps(config))
touch(me)
await_file("ps 0")
if task["type"] == "ps":
    signal.pause()
host, port = config["cluster"]["ps"][0].split(":")
socket.create_connection((host, int(port)))
"""
    job = network.launch(*WORKERS, script(network, text))
    seen = reports(job.finish())
    cluster = seen["ps 0"]["cluster"]
    assert seen == {
        f"{kind} {index}": {"cluster": cluster, "task": {"type": kind, "index": index}}
        for kind, index in [("worker", 0), ("worker", 1), ("ps", 0)]
    }
    addresses = cluster["worker"] + cluster["ps"]
    assert [address.split(":")[0] for address in addresses] == [network.host(n) for n in range(3)]
    assert len(set(addresses)) == 3
    assert not job.family()


@either_kind
def test_options_and_arguments_arrive_as_they_were_written(network, kind):
    text = """
from shardloop.settings import settings
facts = [sys.argv[1:], os.environ["ODD"], os.getcwd(), settings.cores, settings.dialect]
share = os.environ["SHARDLOOP_THREADS"]
print(json.dumps({"facts": facts, "name": socket.gethostname(), "share": share}))
touch(me)
if me == "worker 0":
    await_file("ps 0")
"""
    path = network.script(PRELUDE + text, "-a b; $(touch no).py")
    options = ["--cores", 4, *kind, "--tf=1", "--env", f"ODD={AWKWARD[6]}", "--"]
    seen = reports(network.launch(*options, path.name, *AWKWARD).finish())
    facts = [AWKWARD, AWKWARD[6], str(network.folder), 4 if kind is WORKERS else 2 * 4, 1]
    assert [one["facts"] for one in seen.values()] == [facts] * (3 if kind is WORKERS else 2)
    together = network.host(0) == network.host(1)
    assert len({one["name"] for one in seen.values()}) == (1 if together else len(seen))
    assert {one["share"] for one in seen.values()} == {"1/2" if together else "1/1"}
    assert not (network.folder / "no").exists()


def test_an_estimator_gets_a_chief_and_an_evaluator_outlasts_the_servers(loopback):
    text = """
def never_called():
    import tensorflow as tf
    tf.estimator.train_and_evaluate()
print(json.dumps(config))
if me == "ps 0":
    signal.signal(signal.SIGTERM, lambda *_: (touch("ps ended"), sys.exit(9)))
    touch("ps ready")
    time.sleep(1000)
await_file("ps ended" if me == "evaluator 0" else "ps ready")
"""
    seen = reports(loopback.launch(*WORKERS, "--evaluator", script(loopback, text)).finish())
    assert sorted(seen) == ["chief 0", "evaluator 0", "ps 0", "worker 0"]
    assert list(seen["evaluator 0"]["cluster"]) == ["chief", "worker", "ps"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import tensorflow as tf; tf.contrib.tpu.TPUEstimator(f)", True),
        ("from tensorflow_estimator.python.estimator import run_config as c; c.RunConfig()", True),
        ("from tensorflow.compat.v1.estimator import Estimator", True),
        ("import tensorflow as tf; tf.estimator.ModeKeys.TRAIN", False),
        ("from sklearn.base import BaseEstimator", False),
    ],
)
def test_estimators_are_recognised(tmp_path, text, expected):
    assert uses_estimator([Piece("a.py", text)], tmp_path) == expected
    assert detect_dialect([Piece("a.py", text)], tmp_path) == (1 if "contrib" in text else 2)


@either_kind
def test_output_is_labelled_in_whole_lines(loopback, kind):
    text = """
if me == "ps 0":
    signal.pause()
for number in range(3000):
    print(me, number, "x" * (20000 if number % 1000 == 0 else number % 7))
sys.stdout.buffer.write(b"\\0SL\\xff\\r\\n\\n10%\\r20%\\rno ending")
"""
    job = loopback.launch(*kind, script(loopback, text))
    lines = job.finish().split("\n")
    for me in ("worker 0", "worker 1") if kind is WORKERS else ("host 0", "host 1"):
        own = [line[len(me) + 3 :] for line in lines if line.startswith(f"[{me}] ")]
        expected = [f"{me} {n} " + "x" * (20000 if n % 1000 == 0 else n % 7) for n in range(3000)]
        assert [line for line in own if not line.startswith("shardloop: ")] == [
            *expected,
            *["\0SL\ufffd", "", "10%", "20%", "no ending"],
        ]


def test_the_two_streams_stay_apart_and_a_closed_one_ends_the_job(loopback):
    path = script(loopback, "print('bad', file=sys.stderr)\nwhile True: print('good')")
    pipeline = 'set -o pipefail; "$@" 2> errors | head -n 1'
    command = [*SHARDLOOP, "launch", "--workers=1", "--ps=0", path]
    job = loopback.start("bash", "-c", pipeline, "bash", *command)
    assert (job.wait(), job.output) == (128 + signal.SIGPIPE, "[worker 0] good\n")
    assert not job.family()
    assert (loopback.folder / "errors").read_text().endswith("cores\n[worker 0] bad\n")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.booleans(), st.binary(max_size=600))), st.integers(1, 700))
def test_frames_survive_noise_and_any_cutting(parts, size):
    parts = [(framed, data if framed else data.replace(b"\0", b"\0?")) for framed, data in parts]
    stream = b"".join(encode(Frame(Kind.STDOUT, d, 7)) if framed else d for framed, d in parts)
    decoder = Decoder()
    cuts = range(0, len(stream), size)
    frames = [frame for at in cuts for frame in decoder.feed(stream[at : at + size])]
    for framed, source in ((True, (Kind.STDOUT, 7)), (False, (Kind.NOISE, 0))):
        heard = b"".join(frame.data for frame in frames if (frame.kind, frame.rank) == source)
        assert heard == b"".join(data for kind, data in parts if kind == framed)


@pytest.mark.parametrize(
    ("kind", "victim", "death", "status"),
    [
        (WORKERS, "worker 0", "sys.exit(7)", 7),
        (WORKERS, "ps 0", "os.kill(os.getpid(), signal.SIGKILL)", 137),
        (HOSTS, "host 1", "sys.exit(7)", 7),
    ],
)
def test_a_task_that_the_rest_depend_on_ends_the_job(loopback, kind, victim, death, status):
    text = f"if me == '{victim}': {death}\nsignal.pause()"
    job = loopback.launch(*kind, "--restarts", 1, script(loopback, text))
    assert job.wait() == status
    how = "exited with status 7" if status == 7 else "was ended by SIGKILL"
    assert job.output.count(f"shardloop: {victim} {how}\n") == 2
    assert job.output.count("shardloop: restarting the job (1 of 1)\n") == 1
    assert "shardloop: mpirun exited" not in job.output
    assert not job.family()


@pytest.mark.parametrize(("allowed", "status"), [(1, 3), (2, 0)])
def test_any_other_worker_restarts_alone(loopback, allowed, status):
    text = """
print("start", restarts, config["cluster"])
if me == "worker 1":
    sys.exit(3 if restarts < 2 else 0)
await_file("go" if me == "worker 0" else "never")
"""
    job = loopback.launch(*WORKERS, "--restarts", allowed, script(loopback, text))
    job.wait_for("the other tasks go on" if status else "start 2")
    (loopback.folder / "go").touch()
    assert job.wait() == status
    assert job.output.count("[worker 0] start") == 1
    assert job.output.count("[worker 1] start") == allowed + 1
    assert len(set(re.findall(r"start \d (.*)", job.output))) == 1


BREEDER = """
# One that leaves its session and its parent, and will not be asked to end.
subprocess.run(["setsid", "-f", "sh", "-c", 'trap "" INT TERM; touch "$0"; exec sleep 1000', me])
await_file(me)
try:
    print("ready")
    await_file("go" if me != "ps 0" else "never")
except KeyboardInterrupt:
    print("interrupted")
"""


@either_kind
@pytest.mark.parametrize("number", [0, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_behind(loopback, kind, number):
    (temporary := loopback.folder / "tmp").mkdir()
    job = loopback.launch(*kind, "--restarts", 1, script(loopback, BREEDER), TMPDIR=temporary)
    tasks = 3 if kind is WORKERS else 2
    job.wait_for(rf"(?s)(\] ready.*){{{tasks}}}")
    if number:
        job.signal(number)
    else:
        (loopback.folder / "go").touch()
    assert job.wait() == -number
    if number == signal.SIGKILL:
        eventually(lambda: not job.family(), "the keepers to sweep up")
    assert not job.family()
    assert not list(temporary.iterdir())
    assert "restarting" not in job.output
    assert job.output.count("] interrupted") == (tasks if number == signal.SIGINT else 0)


@pytest.mark.parametrize(("where", "kind"), [("loopback", WORKERS), ("namespaces", HOSTS)])
def test_sigterm_leaves_tasks_the_time_and_the_servers_to_save(request, where, kind):
    network = request.getfixturevalue(where)
    text = """
def save(*_):
    if me != "ps 0":
        time.sleep(2.5)  # Longer than mpirun would wait.
    print("saved")
    touch(me)
    if task["type"] == "host":  # Hosts end a save together.
        await_file(f"host {1 - task['index']}")
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(1000)
"""
    job = network.launch(*kind, script(network, text))
    job.wait_for(rf"(?s)(\] ready.*){{{3 if kind is WORKERS else 2}}}")
    job.signal(signal.SIGTERM)
    assert job.wait() == -signal.SIGTERM
    order = re.findall(r"\[(\w+) \d\] saved", job.output)
    assert order == (["worker", "worker", "ps"] if kind is WORKERS else ["host", "host"])


@either_kind
def test_nor_is_any_left_on_other_machines(namespaces, kind):
    job = namespaces.launch(*kind, script(namespaces, BREEDER))
    job.wait_for(rf"(?s)(\] ready.*){{{3 if kind is WORKERS else 2}}}")
    job.kill()
    eventually(lambda: not job.family(), "the keepers to sweep up")


def test_a_second_ctrl_c_kills_and_so_does_the_loss_of_a_keeper(loopback):
    text = """
signal.signal(signal.SIGINT, lambda *_: print("no"))
subprocess.Popen(["sleep", "1000"])
print("keeper", os.getppid())
time.sleep(1000)
"""
    job = loopback.launch("--workers=1", "--ps=0", "--restarts=1", script(loopback, text))
    os.kill(int(job.wait_for(r"keeper (\d+)")[1]), signal.SIGKILL)
    job.wait_for(r"(?s)worker 0 on 127.0.0.1 was lost.*restarting the job.*keeper \d")
    job.signal(signal.SIGINT)
    job.wait_for(r"\] no")
    job.signal(signal.SIGINT)
    assert job.wait() == -signal.SIGINT
    assert not job.family()


def test_nothing_starts_if_a_machine_cannot_be_used(loopback):
    path = script(loopback, "touch('started')")
    taken = loopback.address(0)
    loopback._sockets[0].listen()
    loopback.script(f"localhost slots=2\n{taken}\n", "hosts")
    job = loopback.launch(*WORKERS, "--hostfile", "hosts", path)
    assert job.wait() == 1
    assert f"[ps 0] shardloop: cannot listen on {taken}: Address already in use" in job.output

    loopback.script("far.invalid slots=3\n", "hosts")
    shell = """sh -c 'echo "Welcome"; echo "no route to $0" >&2; exit 255'"""
    job = loopback.launch(*WORKERS, "--hostfile", "hosts", "--remote-shell", shell, path)
    assert job.wait() == 255
    for line in (
        "[ps 0] Welcome",
        "[ps 0] no route to far.invalid",
        "ps 0 on far.invalid was lost",
    ):
        assert line in job.output
    assert not (loopback.folder / "started").exists()


def test_tls_files_reach_the_tasks_by_their_full_paths(loopback):
    path = script(loopback, "print(json.dumps(dict(os.environ)))")
    parts = ("ca", "cert", "key")
    options = [f"--tls-{part}={loopback.script('', part).name}" for part in parts]
    seen = reports(loopback.launch("--workers=1", "--ps=0", *options, path).finish())["worker 0"]
    for part in parts:
        assert seen[f"SHARDLOOP_TLS_{part.upper()}"] == str(loopback.folder / part)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.py", "give either --workers"),
        ("--workers 1 --ps 1 --hosts 2 a.py", "give either --workers"),
        ("--workers 2 a.py", "--ps M"),
        ("--workers 0 --ps 1 a.py", "'0' is not a whole number from 1 to 256"),
        ("--workers 200 --ps 200 a.py", "at most 256 tasks"),
        ("--hosts 2", "give the script"),
        ("--hosts 2 b.py", "cannot open"),
        ("--hosts 2 --cores 0 a.py", "'0' is not a whole number"),
        ("--hosts 2 --evaluator a.py", "--evaluator goes with --workers"),
        ("--hosts 2 --tls-ca a.py a.py", "Open MPI cannot encrypt"),
        ("--hosts 2 --remote-shell rsh a.py", "needs --hostfile"),
        ("--hosts 2 --hostfile absent a.py", "cannot open absent"),
        ("--hosts 2 --env NOT_SET_HERE a.py", "NOT_SET_HERE is not set"),
        ("--workers 1 --ps 1 --tls-ca a.py a.py", "give --tls-cert"),
        ("--workers 1 --ps 1 --tls-ca a.py --tls-cert a.py --tls-key k a.py", "no file 'k'"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").touch()
    with pytest.raises(SystemExit) as stop:
        cli.main(["launch", *words.split()])
    assert stop.value.code == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_host_file_gives_slots_in_order(tmp_path, ending):
    text = (
        "\ufeff# rack é\n\n A.test\tslots = 2 # big\nb:7000 slots=2\n[fd00::1]:80\nfd00::2\nspare"
    )
    (tmp_path / "hosts").write_bytes(text.replace("\n", ending).encode())
    expected = [("a.test", 0)] * 2 + [("b", 7000), ("b", 7001), ("fd00::1", 80), ("fd00::2", 0)]
    assert read_slots(str(tmp_path / "hosts"), 6) == [Slot(*pair) for pair in expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none", "has slots for 0 of the job's 2 tasks"),
        ("a\n-oProxyCommand=x", ":2: '-oproxycommand=x' is not the name"),
        ("a;b", "'a;b' is not the name"),
        ("node[1-4]", "'node[1-4]' is not the name"),
        ("a b", "cannot read 'b' after 'a'"),
        ("me@a", "names a user"),
        ("a slots=0", "slots must be a whole number"),
        ("a\nb\nc:http", ":3: the port must be a whole number"),
        ("a:65535 slots=2", "go beyond 65535"),
        ("a:80\na:80", ":2: port 80 of a is given twice"),
        ("10.0.0.256", "'10.0.0.256' does not appear to be"),
        ("0.0.0.0", "no one machine's address"),
        ("localhost\nb", ":2: localhost and b cannot reach each other"),
        ("a\0\n\0", "is not UTF-8 text"),
    ],
)
def test_a_bad_host_file_is_refused(tmp_path, text, cause):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(LaunchError, match=re.escape(cause)):
        read_slots(str(tmp_path / "hosts"), 2)
