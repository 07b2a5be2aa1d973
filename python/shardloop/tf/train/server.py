"""A server in this process. It opens no port."""

import itertools
import weakref
from typing import Any, NamedTuple, Self

from shardloop.exports import export
from shardloop.tf.client import system

_numbers = itertools.count(1)


class ServerDef(NamedTuple):
    job_name: str = "localhost"
    task_index: int = 0
    protocol: str = "grpc"


@export("distribute.Server", v1=["train.Server"])
class Server:
    """Keeps variables between sessions: those on its target that have one graph share them."""

    target: str
    server_def = ServerDef()

    def __init__(self, server_or_cluster_def: Any, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("clusters are not supported; use Server.create_local_server()")

    @classmethod
    def create_local_server(cls, config: Any = None, start: bool = True) -> Self:
        self = object.__new__(cls)
        self.target = f"grpc://local-server-{next(_numbers)}.invalid"
        system.servers[self.target] = weakref.WeakKeyDictionary()
        return self

    def start(self) -> None:
        """It needs no starting."""
