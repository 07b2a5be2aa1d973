# shardloop_room(NAME [COLD] USES ...) declares one folder of src/ as a static library. A COLD room
# only builds graphs, so it is compiled for a short build rather than a fast run.
function(shardloop_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "COLD" "" "USES")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(shardloop_${name} STATIC ${sources})
  if(room_COLD)
    target_compile_options(shardloop_${name} PRIVATE -Og)
  endif()
  target_include_directories(shardloop_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                       ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shardloop_${name} PUBLIC ${room_USES})
  target_link_libraries(shardloop INTERFACE $<LINK_ONLY:shardloop_${name}>)
endfunction()

# shardloop_internal(TARGET) lets a test or benchmark include the private headers.
function(shardloop_internal target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE shardloop fmt::fmt)
endfunction()

# shardloop_simd(FILE...) compiles Highway sources once for each instruction set that they
# dispatch among: on x86, AVX-512, AVX2 and the SSSE3 baseline.
function(shardloop_simd)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -mssse3)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS
                 "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_AVX3_DL|HWY_SCALAR|HWY_EMU128)")
  endif()
endfunction()
