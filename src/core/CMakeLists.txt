shardloop_room(core USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
