shardloop_room(cpu
  SOURCES workers.cpp
  USES shardloop_core hwy::hwy)
