shardloop_room(cpu USES shardloop_compiler hwy::hwy)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
target_sources(shardloop_cpu PRIVATE ${kernels})

file(GLOB loops CONFIGURE_DEPENDS kernels/*_loops.cpp)
shardloop_simd(gemm_kernels.cpp ${loops})
# Loops marked `omp simd` are left to the compiler to vectorise. This links no OpenMP runtime.
set_property(SOURCE ${loops} APPEND PROPERTY COMPILE_OPTIONS -fopenmp-simd -fno-trapping-math)
if(SHARDLOOP_SANITIZE)
  # Unoptimised, the kernels would make the tests take longer than the build.
  target_compile_options(shardloop_cpu PRIVATE -O1)
endif()
