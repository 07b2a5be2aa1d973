foreach(example mnist sentiment)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE shardloop::shardloop)
endforeach()

add_executable(estimator estimator.cpp)
target_link_libraries(estimator PRIVATE shardloop::shardloop)
