"""Real processes for the tests of clusters, on loopback or in network namespaces made for one test.

Every wait is for an event. Its deadline is far beyond what a busy machine needs, and is only there
so that a fault is reported, with the output so far, and does not hang.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from pathlib import Path

import pytest

DEADLINE_SECONDS = 120
SHARDLOOP = [sys.executable, "-m", "shardloop"]
_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
_MARK = "STARTED_BY_TEST"


def eventually(find, what):
    """Asks until the answer is true, and gives that."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def _marked(mark):
    """The environment of each live process whose mark starts so, wherever it has moved since."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            data = (folder / "environ").read_bytes()
            if f"{_MARK}={mark}".encode() in data:
                pairs = (item.partition("=") for item in os.fsdecode(data).split("\0"))
                found[int(folder.name)] = {name: value for name, _, value in pairs}
    return found


def _label(environment):
    if "TF_CONFIG" in environment:
        return "{type} {index}".format(**json.loads(environment["TF_CONFIG"])["task"])
    # A rank's keeper has the first of these too.
    if "OMPI_COMM_WORLD_RANK" in environment and "SHARDLOOP_RESTARTS" in environment:
        return f"host {environment['OMPI_COMM_WORLD_RANK']}"
    return None


class Process:
    """`output` has what it has written so far, to stdout and stderr."""

    def __init__(self, command, folder, environment):
        self.output = ""
        self._mark = environment[_MARK]
        self._ended = False
        self._news = threading.Condition()
        self._process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],  # Should pytest be killed.
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            with self._news:
                self.output += line.decode(errors="replace")
                self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()

    def wait_for(self, pattern):
        """The first match in the output. `^` and `$` stand for the ends of any line."""
        search = re.compile(pattern, re.MULTILINE).search
        with self._news:
            self._news.wait_for(lambda: search(self.output) or self._ended, DEADLINE_SECONDS)
            match = search(self.output)
        assert match, f"{pattern!r} did not come in:\n{self.output[-5000:]}"
        return match

    def wait(self):
        """Its exit status, or minus the signal that ended it."""
        self._reader.join(DEADLINE_SECONDS)
        assert self._ended, f"it did not end:\n{self.output[-5000:]}"
        return self._process.wait(DEADLINE_SECONDS)

    def finish(self):
        """The output of a process that must succeed."""
        assert self.wait() == 0, self.output[-5000:]
        return self.output

    def send(self, line=""):
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()

    def signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self._process.kill()
        self._process.wait(DEADLINE_SECONDS)

    def family(self):
        """The live ones among it and all that it started."""
        return set(_marked(self._mark))

    def pid_of(self, label):
        """That of a launcher's task, such as "ps 0" or "host 1"."""

        def find():
            return [pid for pid, found in _marked(self._mark).items() if _label(found) == label]

        return eventually(find, label)[0]

    def close(self):
        self._process.wait(DEADLINE_SECONDS)
        self._reader.join(DEADLINE_SECONDS)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()


class Cluster:
    """Tasks that the test starts itself. Each has a machine, and `spec` is TF_CONFIG's cluster."""

    def __init__(self, network, sizes):
        self._network, self._latest = network, {}
        tasks = [(job, index) for job, size in sizes.items() for index in range(size)]
        self.machines = {task: machine for machine, task in enumerate(tasks)}
        self.spec = {job: [] for job in sizes if job != "evaluator"}
        for (job, _), machine in self.machines.items():
            self.spec.get(job, []).append(network.address(machine))

    def start(self, job, index, script, *arguments, **environment):
        config = {"cluster": self.spec, "task": {"type": job, "index": index}}
        self._latest[job, index] = self._network.start(
            *self._network.enter(self.machines[job, index]),
            *[*SHARDLOOP, "run", script, *arguments],
            **{"TF_CONFIG": json.dumps(config), "SHARDLOOP_THREADS": 1, **environment},
        )
        return self._latest[job, index]

    def cut(self, job, index):
        self._network.cut(self.machines[job, index], self._latest[job, index].pid)

    def heal(self, job, index):
        self._network.heal(self.machines[job, index], self._latest[job, index].pid)


@functools.cache
def _why_no_namespaces():
    for tool in ("ip", "unshare", "nsenter"):
        if not shutil.which(tool, path=_PATH):
            return f"{tool} is not installed"
    links = "ip link add hub type bridge && ip link add one type veth peer name two"
    command = ["unshare", "--net", "--uts", "sh", "-c", links]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": _PATH})
    return done.returncode and (done.stderr.strip() or "they could not be made")


class Loopback:
    """Every machine is this one. Processes start in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self._mark = uuid.uuid4().hex
        self._processes = []
        self._sockets = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        def all_are_dead():
            left = _marked(self._mark)
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not left

        # A launcher gets the chance to remove what mpirun keeps in /dev/shm.
        for process in self._processes:
            process.signal(signal.SIGTERM)
        for process in reversed(self._processes):
            process.signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process._process.wait(3)
            process.kill()
        eventually(all_are_dead, "the test's processes to die")
        for item in (*self._processes, *self._sockets):
            item.close()

    def script(self, text, name="script.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *command, **environment):
        variables = {**os.environ, "PATH": _PATH, "PYTHONUNBUFFERED": "1"}
        variables |= {name: str(value) for name, value in environment.items()}
        variables[_MARK] = f"{self._mark}-{len(self._processes)}-"
        self._processes.append(Process(command, self.folder, variables))
        return self._processes[-1]

    def cluster(self, **sizes):
        return Cluster(self, sizes)

    def launch(self, *arguments, **environment):
        """Starts `shardloop launch`."""
        alone = _around_mpirun() if "--hosts" in arguments else []
        return self.start(*alone, *SHARDLOOP, "launch", *arguments, **environment)

    def mpirun(self, count, *command):
        """Starts `count` hosts without the launcher."""
        options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", count]
        settings = {
            "plm": "isolated",
            "pml": "ob1",
            "btl": "self,vader",
            "oob_tcp_if_include": "lo",
        }
        variables = {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        variables |= {"SHARDLOOP_THREADS": 1, "TMPDIR": self.folder}
        return self.start(*_around_mpirun(), "mpirun", *options, *command, **variables)

    def host(self, machine):
        return "127.0.0.1"

    def address(self, machine):
        """With a port that is held as the launcher holds one, so that nobody else is given it."""
        self._sockets.append(holder := socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def enter(self, machine):
        """The words that run a command on a machine."""
        return []

    def cut(self, machine, pid):
        """Makes a task fall silent, with its connections open."""
        os.kill(pid, signal.SIGSTOP)

        def has_stopped():
            threads = Path(f"/proc/{pid}/task").glob("*/stat")
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                return all(path.read_text().rpartition(")")[2][1] == "T" for path in threads)

        eventually(has_stopped, "the task to stop")

    def heal(self, machine, pid):
        os.kill(pid, signal.SIGCONT)

    def certificates(self, name="tls"):
        """The variables for TLS, from a new authority, with a certificate for any machine."""
        if not shutil.which("openssl"):
            pytest.skip("openssl is not installed")
        folder = self.folder / name
        folder.mkdir()
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ",".join(["DNS:localhost", "IP:127.0.0.1", *(f"IP:{one}" for one in _HOSTS)])
        for words in (
            f"-subj /CN={name} -keyout ca.key -out ca.pem",
            "-subj /CN=task -keyout task.key -out task.pem -CA ca.pem -CAkey ca.key "
            f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
        ):
            subprocess.run(f"{new} {words}".split(), cwd=folder, check=True, capture_output=True)
        files = {"CA": "ca.pem", "CERT": "task.pem", "KEY": "task.key"}
        return {f"SHARDLOOP_TLS_{part}": str(folder / file) for part, file in files.items()}


# These exist only inside a test's namespaces, which have no link to any other network.
_HOSTS = [f"10.77.0.{number}" for number in range(1, 9)]
_HUB = "10.77.0.254"


class Namespaces(Loopback):
    """Each machine is a network namespace with a host name of its own, on one bridge.

    They have no names, and last as long as their processes, so nothing can be left of them.
    """

    def __init__(self, folder):
        if reason := _why_no_namespaces():
            pytest.skip(f"this machine allows no network namespaces: {reason}")
        super().__init__(folder)
        self._holders = {}

    def _holder(self, machine):
        """The process that keeps a machine in being. The bridge is on the machine "hub"."""
        if machine not in self._holders:
            hold = f"echo machine-{machine} > /proc/sys/kernel/hostname && echo up && exec cat"
            holder = self.start("unshare", "--net", "--uts", "sh", "-c", hold)
            holder.wait_for("^up$")
            self._holders[machine] = holder.pid
            if machine == "hub":
                self._ip("hub", "link add eth0 type bridge")
            else:
                link = f"link add port{machine} up master eth0 type veth"
                self._ip("hub", f"{link} peer name eth0 netns {holder.pid}")
            address = f"address add {_HUB if machine == 'hub' else _HOSTS[machine]}/24 dev eth0"
            # IPv6 would offer Open MPI addresses that are not ready yet.
            plain = "link set eth0 addrgenmode none"
            self._ip(machine, plain, address, "link set eth0 up", "link set lo up")
        return self._holders[machine]

    def _ip(self, machine, *lines):
        command = [*self.enter(machine), "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True, env={"PATH": _PATH})

    def host(self, machine):
        self._holder(machine)
        return _HOSTS[machine]

    def address(self, machine):
        return f"{self.host(machine)}:2222"

    def enter(self, machine):
        return ["nsenter", f"--target={self._holder(machine)}", "--net", "--uts"]

    def launch(self, *arguments, **environment):
        """The launcher is on the hub. Task N is on machine N, behind a stand-in for ssh."""
        words = list(map(str, arguments))
        if "--hosts" in words:
            need_mpirun()
        sizes = [words[at + 1] for at, word in enumerate(words) if word in _SIZES]
        machines = range(sum(map(int, sizes)) + words.count("--evaluator"))
        hosts = self.script("".join(f"{self.host(one)}\n" for one in machines), "hosts")
        cases = "".join(
            f'{self.host(one)}) shift; exec {" ".join(self.enter(one))} sh -c "$*";;\n'
            for one in machines
        )
        shell = self.script(f'case "$1" in\n{cases}esac\nexit 255\n', "remote-shell")
        command = [*SHARDLOOP, "launch", "--hostfile", hosts, "--remote-shell", f"sh {shell.name}"]
        return self.start(*self.enter("hub"), *command, *words, **environment)

    def cut(self, machine, pid):
        """Takes the machine's port off the bridge. Its own link stays up, so it is told nothing."""
        self._ip("hub", f"link set port{machine} nomaster")

    def heal(self, machine, pid):
        self._ip("hub", f"link set port{machine} master eth0")


_SIZES = ("--workers", "--ps", "--hosts")


def _around_mpirun():
    """Its own port is open on every interface, so these words leave it none but loopback."""
    need_mpirun()
    if _why_no_namespaces():
        return []
    return ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def need_mpirun():
    if not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    need_plugin("mpi")


def need_plugin(name):
    from shardloop import _core

    if not Path(_core.__file__).resolve().with_name(f"libshardloop_{name}.so").exists():
        pytest.skip(f"Shardloop was built without {name}")
