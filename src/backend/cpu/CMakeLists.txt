shardloop_room(cpu USES shardloop_ir hwy::hwy)
shardloop_simd(gemm_kernels.cpp)
