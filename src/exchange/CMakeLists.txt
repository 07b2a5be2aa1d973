shardloop_room(exchange COLD USES shardloop_train)
