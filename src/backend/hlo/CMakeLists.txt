shardloop_room(hlo COLD USES shardloop_cpu)
