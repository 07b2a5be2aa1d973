# A libFuzzer target for each NAME_fuzz.cpp. They need Clang:
#   CXX=clang++-19 cmake --preset asan -B build/fuzz -DSHARDLOOP_FUZZ=ON
#   cmake --build build/fuzz --target idx_fuzz && build/fuzz/tests/fuzz/idx_fuzz -max_total_time=30

# The fuzzer steers by coverage of the code under test, so that is compiled again, instrumented.
get_target_property(io_sources shardloop_io SOURCES)
add_library(fuzzed_io OBJECT ${io_sources})
target_include_directories(fuzzed_io PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
get_target_property(io_libraries shardloop_io LINK_LIBRARIES)
target_link_libraries(fuzzed_io PUBLIC ${io_libraries})
target_compile_options(fuzzed_io PUBLIC -fsanitize=fuzzer-no-link)

file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzz.cpp)
if(NOT TARGET shardloop_serve)
  list(FILTER fuzzers EXCLUDE REGEX "/request_fuzz.cpp$")
endif()
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzzed_io)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()

if(TARGET request_fuzz)
  foreach(part json requests responses)
    target_sources(request_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src/serve/${part}.cpp)
  endforeach()
endif()
# The reader of graphs needs the rest of the library, which is not instrumented.
get_target_property(exchange_sources shardloop_exchange SOURCES)
target_sources(graph_fuzz PRIVATE ${exchange_sources})
target_link_libraries(graph_fuzz PRIVATE shardloop_train)
foreach(part keeper wire)
  target_sources(peer_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src/dist/${part}.cpp)
endforeach()
target_link_libraries(peer_fuzz PRIVATE shardloop_runtime)
