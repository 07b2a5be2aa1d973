find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_executable(gemm_bench gemm_bench.cpp)
shardloop_internal(gemm_bench)
target_link_libraries(gemm_bench PRIVATE benchmark::benchmark hwy::hwy OpenMP::OpenMP_CXX
                                         ${DNNL_LIBRARY})

add_executable(step_bench step_bench.cpp)
target_link_libraries(step_bench PRIVATE shardloop benchmark::benchmark)

add_executable(kernel_bench kernel_bench.cpp)
shardloop_internal(kernel_bench)
target_link_libraries(kernel_bench PRIVATE benchmark::benchmark)

add_executable(peak peak.cpp)
shardloop_internal(peak)
shardloop_simd(peak.cpp)
# Highway includes the source again. With -I, the script `compare` would hide <compare>.
target_compile_options(peak PRIVATE -iquote ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(peak PRIVATE hwy::hwy)
