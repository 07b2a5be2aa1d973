shardloop_room(nn COLD USES shardloop_runtime)
