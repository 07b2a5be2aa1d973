shardloop_room(core USES fmt::fmt Threads::Threads)
