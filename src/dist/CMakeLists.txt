shardloop_room(dist USES shardloop_runtime shardloop_io)
