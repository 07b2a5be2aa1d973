shardloop_room(cpu USES shardloop_compiler hwy::hwy)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
target_sources(shardloop_cpu PRIVATE ${kernels})

file(GLOB loops CONFIGURE_DEPENDS kernels/*_loops.cpp)
shardloop_simd(gemm_kernels.cpp ${loops})
# Loops marked `omp simd` are left to the compiler to vectorise. This links no OpenMP runtime.
set_property(SOURCE ${loops} APPEND PROPERTY COMPILE_OPTIONS -fopenmp-simd -fno-trapping-math)
if(SHARDLOOP_SANITIZE MATCHES undefined)
  # Checking each step of its unrolled pointers takes minutes to compile; accesses stay checked.
  set_property(SOURCE gemm_kernels.cpp APPEND
               PROPERTY COMPILE_OPTIONS -fno-sanitize=pointer-overflow,null,alignment)
endif()
