shardloop_room(train COLD USES shardloop_nn)
