shardloop_room(core
  SOURCES cpu.cpp dtypes.cpp errors.cpp memory.cpp shapes.cpp tensors.cpp thread_pool.cpp
  USES fmt::fmt Threads::Threads)
