shardloop_room(runtime USES shardloop_ops shardloop_cpu)
