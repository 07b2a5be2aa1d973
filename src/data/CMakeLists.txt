shardloop_room(data USES shardloop_runtime shardloop_io)
