shardloop_room(train COLD USES shardloop_data shardloop_nn)
