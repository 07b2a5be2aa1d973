shardloop_room(pjrt USES shardloop_hlo)
