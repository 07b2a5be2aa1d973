find_package(GTest REQUIRED)

# The PJRT plugin is a Python package. It was built without sanitizers, so those builds skip it.
if(SHARDLOOP_SANITIZE)
  set(plugin_environment "VIRTUAL_ENV=;CONDA_PREFIX=;PYTHONPATH=;SHARDLOOP_PLUGIN_PATH=")
else()
  set(plugin_environment "VIRTUAL_ENV=${PROJECT_SOURCE_DIR}/.venv")
endif()

# shardloop_test(FOLDER [LABELS ...] [USES ...] [ENVIRONMENT ...]) makes one program of a folder's
# tests. CTest runs it in a few shards, since a process for each test would cost more than the tests.
function(shardloop_test folder)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "LABELS;USES;ENVIRONMENT")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  shardloop_internal(${folder}_test)
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${folder}_test PRIVATE GTest::gmock_main ${test_USES})
  # Optimising the tests' own code would cost more than it saves.
  target_compile_options(${folder}_test PRIVATE -O0)
  foreach(shard 0 1)
    add_test(NAME ${folder}_${shard} COMMAND ${folder}_test --gtest_brief=1)
    set_tests_properties(${folder}_${shard} PROPERTIES
      LABELS "${test_LABELS}"
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard};${plugin_environment};${test_ENVIRONMENT}")
  endforeach()
endfunction()

# For thousands of tiny kernels, which XLA then compiles five times as fast.
set(quick_xla "XLA_FLAGS=--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 \
--xla_cpu_parallel_codegen_split_count=1")

shardloop_test(core)
shardloop_test(io USES shardloop_proto ZLIB::ZLIB)
shardloop_test(graph)
shardloop_test(ops USES hwy::hwy ENVIRONMENT "${quick_xla}")
shardloop_test(compiler ENVIRONMENT "${quick_xla}")
shardloop_test(backend USES hwy::hwy)
# XLA's own code is not instrumented.
if(NOT SHARDLOOP_SANITIZE)
  shardloop_test(hlo ENVIRONMENT "SHARDLOOP_JAX_PYTHON=${Python_EXECUTABLE}")
endif()
shardloop_test(runtime LABELS threads)
shardloop_test(data LABELS threads)
shardloop_test(nn)
shardloop_test(train LABELS threads)
shardloop_test(exchange)
shardloop_test(dist LABELS threads)

add_library(mock_plugin MODULE runtime/mock_plugin/plugin.cpp)
target_include_directories(mock_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(mock_plugin PROPERTIES UNITY_BUILD OFF)
add_dependencies(runtime_test mock_plugin)

add_subdirectory(fuzz)
