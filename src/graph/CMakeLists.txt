shardloop_room(graph USES shardloop_ir)
