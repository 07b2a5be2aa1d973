# libFuzzer targets, which need Clang:
#   CXX=clang++-19 cmake --preset asan -B build/fuzz -DSHARDLOOP_FUZZ=ON
#   cmake --build build/fuzz --target idx_fuzz && build/fuzz/tests/fuzz/idx_fuzz -max_total_time=30

# The fuzzer steers by coverage of the code under test, so that is compiled again, instrumented.
get_target_property(io_sources shardloop_io SOURCES)

add_executable(idx_fuzz idx_fuzz.cpp ${io_sources})
target_include_directories(idx_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(idx_fuzz PRIVATE shardloop_core ZLIB::ZLIB)
target_compile_options(idx_fuzz PRIVATE -fsanitize=fuzzer)
target_link_options(idx_fuzz PRIVATE -fsanitize=fuzzer)
