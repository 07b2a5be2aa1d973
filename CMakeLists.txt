cmake_minimum_required(VERSION 3.25)
project(shardloop VERSION 0.1.0 LANGUAGES CXX)

option(SHARDLOOP_TESTS "Build the tests" OFF)
option(SHARDLOOP_BENCHMARKS "Build the benchmarks" OFF)
option(SHARDLOOP_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SHARDLOOP_FUZZ "Build the fuzz targets, which need Clang" OFF)
option(SHARDLOOP_WERROR "Treat warnings as errors" OFF)
set(SHARDLOOP_SANITIZE "" CACHE STRING "Sanitizers, as given to -fsanitize=")

include(cmake/toolchain.cmake)
include(cmake/rooms.cmake)

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(ZLIB REQUIRED)

add_library(shardloop INTERFACE)
add_library(shardloop::shardloop ALIAS shardloop)
target_include_directories(shardloop INTERFACE include)
target_compile_features(shardloop INTERFACE cxx_std_20)

# From the bottom up: a room uses only those listed before it.
foreach(room core io ir graph ops compiler backend/cpu runtime nn)
  add_subdirectory(src/${room})
endforeach()

if(SHARDLOOP_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SHARDLOOP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SHARDLOOP_BENCHMARKS)
  add_subdirectory(bench)
endif()
