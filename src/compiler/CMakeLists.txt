shardloop_room(compiler USES shardloop_ops)
