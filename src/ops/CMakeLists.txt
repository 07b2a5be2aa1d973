shardloop_room(ops COLD USES shardloop_graph)
