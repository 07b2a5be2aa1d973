# Each NAME_fuzz.cpp registers fuzz targets, for `replay_test` and for the `fuzzer` of scripts/fuzz.

file(GLOB targets CONFIGURE_DEPENDS *_fuzz.cpp)
find_package(nlohmann_json 3.9 QUIET)
if(nlohmann_json_FOUND)
  # All of the server but HTTP itself, which cpp-httplib parses.
  file(GLOB server CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/serve/*.cpp)
  list(FILTER server EXCLUDE REGEX "/(http_server|main).cpp$")
else()
  list(FILTER targets EXCLUDE REGEX "/request_fuzz.cpp$")
endif()

add_library(fuzz_targets OBJECT target.cpp ${targets} ${server})
shardloop_internal(fuzz_targets)
target_include_directories(fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_targets PRIVATE shardloop_proto ZLIB::ZLIB
                                           $<TARGET_NAME_IF_EXISTS:nlohmann_json::nlohmann_json>)

if(NOT SHARDLOOP_FUZZ)
  target_compile_options(fuzz_targets PRIVATE -O0)
  shardloop_test(replay USES fuzz_targets)
  return()
endif()

add_executable(fuzzer driver.cpp)
shardloop_internal(fuzzer)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
# The fuzzer steers by the coverage of these.
foreach(target fuzz_targets shardloop_io shardloop_ops shardloop_data shardloop_exchange
               shardloop_dist)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
