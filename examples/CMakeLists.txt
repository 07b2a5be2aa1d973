foreach(example estimator mnist sentiment)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE shardloop::shardloop)
endforeach()
