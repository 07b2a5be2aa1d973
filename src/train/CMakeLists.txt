shardloop_room(train COLD USES shardloop_data shardloop_nn)
file(GLOB loops CONFIGURE_DEPENDS estimator/*.cpp keras/*.cpp)
target_sources(shardloop_train PRIVATE ${loops})
