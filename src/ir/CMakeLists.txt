shardloop_room(ir USES shardloop_core)
