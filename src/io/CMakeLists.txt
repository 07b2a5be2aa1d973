shardloop_room(io USES shardloop_core ZLIB::ZLIB)
