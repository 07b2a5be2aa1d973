"""The two kinds of job, and what is done when a task of one fails."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardloop.cluster.crew import KEEPER, Crew, Keeper, say
from shardloop.cluster.keeper import RANK_ORDER
from shardloop.cluster.machines import LaunchError, Slot, is_loopback

SSH = ("ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=20")
_START_SECONDS = 120
# One fault often fails several tasks. Those within this time are heard out, and cost one restart.
_SETTLING_SECONDS = 1
_MPIRUN_SECONDS = 3

_Keepers = dict[tuple[str, int], Keeper]


@dataclass(kw_only=True)
class Job:
    """Runs `command` once in each slot."""

    command: Sequence[str]
    slots: Sequence[Slot]
    environment: dict[str, str] = field(default_factory=dict)
    remote_shell: Sequence[str] = SSH
    restarts: int = 0
    _restarted: int = field(default=0, init=False)

    def run(self) -> int:
        """Gives the exit status. Raises LaunchError and Interrupted."""
        with Crew(self.remote_shell) as crew:
            while (status := self._attempt(crew)) and self._may_restart("the job"):
                crew.dismiss()
                crew.failures.clear()
            return status

    def _attempt(self, crew: Crew) -> int:
        raise NotImplementedError

    def _may_restart(self, what: str) -> bool:
        if self._restarted == self.restarts:
            return False
        self._restarted += 1
        say(f"restarting {what} ({self._restarted} of {self.restarts})")
        return True

    def _order(self, **variables: str) -> dict[str, Any]:
        variables["SHARDLOOP_RESTARTS"] = str(self._restarted)
        return {
            "command": list(self.command),
            "folder": os.getcwd(),
            "environment": self.environment | variables,
            "defaults": {"PYTHONUNBUFFERED": "1"},
        }


@dataclass(kw_only=True)
class ParameterServerJob(Job):
    """`tasks` are the types and indices of TF_CONFIG, one for each slot. The first leads."""

    tasks: Sequence[tuple[str, int]]

    def _attempt(self, crew: Crew) -> int:
        keepers = {
            task: crew.add("{} {}".format(*task), slot)
            for task, slot in zip(self.tasks, self.slots, strict=True)
        }
        # No task starts until every machine has answered, so that all start together.
        if not self._reserve(crew, list(keepers.values())):
            return crew.failures[0].status
        for task, keeper in keepers.items():
            keeper.ends_last = task[0] == "ps"
            self._start(task, keepers)
        return self._watch(crew, keepers)

    def _watch(self, crew: Crew, keepers: _Keepers) -> int:
        servers = [keeper for (kind, _), keeper in keepers.items() if kind == "ps"]
        clients = [keeper for keeper in keepers.values() if keeper not in servers]
        trainers = [keeper for (kind, _), keeper in keepers.items() if kind in ("chief", "worker")]
        vital = [keeper.label for keeper in (*servers, trainers[0])]
        status = 0

        def servers_are_idle() -> bool:
            return _any_running(servers) and not _any_running(trainers)

        while crew.failures or _any_running(clients):
            crew.wait(lambda: crew.failures or servers_are_idle() or not _any_running(clients))
            if not crew.failures:
                crew.dismiss(servers)  # An evaluator reads only checkpoints.
                continue
            crew.wait(lambda: not _any_running(servers + clients), _SETTLING_SECONDS)
            failed, first = dict(crew.failures), crew.failures[0].status
            crew.failures.clear()
            again = [task for task, keeper in keepers.items() if keeper.label in failed]
            if cause := next((label for label in vital if label in failed), None):
                return failed[cause]
            if self._restarted < self.restarts and any(keepers[task].gone for task in again):
                return first  # Its port went with its keeper, so the cluster must be made anew.
            if self._may_restart(" and ".join(failed)):
                for task in again:
                    self._start(task, keepers)
            else:
                status = status or first
                if _any_running(trainers):
                    say("the other tasks go on")
        return status

    def _reserve(self, crew: Crew, keepers: Sequence[Keeper]) -> bool:
        for keeper in keepers:
            keeper.order("reserve", host=keeper.slot.host, port=keeper.slot.port)
        crew.wait(lambda: all(keeper.address or keeper.gone for keeper in keepers), _START_SECONDS)
        several = len({slot.host for slot in self.slots}) > 1
        for keeper in keepers:
            host, bound = keeper.slot.host, keeper.address[0] if keeper.address else ""
            if not bound and not keeper.gone:
                crew.fail(keeper.label, 1, f"on {host} did not answer in {_START_SECONDS} s")
            elif several and is_loopback(bound) and not is_loopback(host):
                raise LaunchError(
                    f"on {host}, that name means {bound}, which other machines cannot reach; "
                    "mend its /etc/hosts, or put its address in the host file"
                )
        return not crew.failures

    def _start(self, task: tuple[str, int], keepers: _Keepers) -> None:
        cluster: dict[str, list[str]] = {}
        for (kind, _), keeper in keepers.items():
            assert keeper.address
            host = f"[{keeper.slot.host}]" if ":" in keeper.slot.host else keeper.slot.host
            if kind != "evaluator":
                cluster.setdefault(kind, []).append(f"{host}:{keeper.address[1]}")
        config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
        # The tasks are not hosts, even if the launcher is itself a rank of srun.
        order = self._order(TF_CONFIG=json.dumps(config), SHARDLOOP_MPI="0")
        # While a server works, the worker that asked waits; so servers take nobody's share.
        beside = [other for other in keepers if keepers[other].slot.host == keepers[task].slot.host]
        shares = sum(kind != "ps" for kind, _ in beside) or len(beside)
        keepers[task].order("start", **order, shares=shares)


def _any_running(keepers: Sequence[Keeper]) -> bool:
    return any(keeper.running for keeper in keepers)


@dataclass(kw_only=True)
class HostsJob(Job):
    """The ranks of one mpirun. They can only fail, and restart, together."""

    def _attempt(self, crew: Crew) -> int:
        command, defaults = self._mpirun()
        keeper = crew.add("mpirun", Slot(), has_ranks=True)
        keeper.order(
            "start",
            command=command,
            folder=os.getcwd(),
            # On mpirun's own command line, a script's argument ":" would start another program.
            environment={RANK_ORDER: json.dumps(self._order())},
            defaults={f"OMPI_MCA_{name}": value for name, value in defaults.items()},
            # Two that share a temporary folder can remove it under each other.
            scratch=True,
        )
        crew.wait(lambda: crew.failures or not keeper.running)
        # It ends the other ranks itself, but waits for ever on a machine that is cut off.
        crew.wait(lambda: not keeper.running, _MPIRUN_SECONDS)
        return crew.failures[0].status if crew.failures else 0

    def _mpirun(self) -> tuple[list[str], dict[str, str]]:
        """Its command line, and those of its parameters that the environment may overrule."""
        program = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
        if program is None:
            raise LaunchError(
                "--hosts needs Open MPI. Install it, as with\n"
                "    apt-get install openmpi-bin libopenmpi-dev\n"
                "and then, unless Shardloop came as a wheel, run `pip install .` or "
                "scripts/develop again."
            )
        if any(slot.port or ":" in slot.host for slot in self.slots):
            raise LaunchError("with --hosts, the host file takes no ports and no IPv6 addresses")
        if all(is_loopback(slot.host) for slot in self.slots):
            hosts = Counter(localhost=len(self.slots))
            defaults = {"plm": "isolated", "pml": "ob1", "btl": "self,vader"}
            defaults |= {"oob_tcp_if_include": "lo", "btl_tcp_if_include": "lo"}
        else:
            # It splits this at spaces and colons, and shows it to the other machines' shells.
            if not all(re.fullmatch(r"[\w@%+=,./-]+", word) for word in self.remote_shell):
                raise LaunchError(
                    "with --hosts, the words of --remote-shell may hold only letters, digits and "
                    "_@%+=,./-; put the command in a script"
                )
            hosts = Counter(slot.host for slot in self.slots)
            defaults = {"plm": "rsh", "plm_rsh_agent": " ".join(self.remote_shell)}
            defaults |= {"plm_rsh_no_tree_spawn": "1", "orte_keep_fqdn_hostnames": "1"}
        command = [program, *["--allow-run-as-root"] * (os.geteuid() == 0)]
        command += ["--host", ",".join(f"{host}:{count}" for host, count in hosts.items())]
        command += ["-n", str(len(self.slots)), "--map-by", "slot", "--bind-to", "none"]
        return [*command, "--stdin", "none", "-x", RANK_ORDER, *KEEPER, "rank"], defaults
