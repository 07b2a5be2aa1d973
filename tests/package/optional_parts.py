"""Under `shardloop launch --hosts 2`, loads the installed wheel's plugins for MPI and for gRPC."""

import socket

import tensorflow as tf

import shardloop


@shardloop.on_first_host
def serve() -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tf.train.Server({"ps": [address], "worker": [address]}, "ps", 0)
    with open("/proc/self/maps") as maps:
        assert "shardloop.libs/libgrpc-" in maps.read()


serve()
print("hosts:", shardloop.host_count())
