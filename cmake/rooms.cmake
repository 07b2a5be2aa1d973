# shardloop_room(NAME [COLD] USES ...) declares one folder of src/ as a static library. A COLD room
# only builds graphs, so it is compiled for a short build rather than a fast run.
function(shardloop_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "COLD" "" "USES")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(shardloop_${name} STATIC ${sources})
  if(room_COLD)
    target_compile_options(shardloop_${name} PRIVATE ${SHARDLOOP_COLD})
  elseif(SHARDLOOP_SANITIZE AND NOT SHARDLOOP_FUZZ AND name MATCHES "^(core|ir|graph|compiler|cpu)$")
    # Unoptimised, these would cost the tests more time than they saved the build.
    target_compile_options(shardloop_${name} PRIVATE -O1)
  endif()
  target_include_directories(shardloop_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                       ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shardloop_${name} PUBLIC ${room_USES})
  target_link_libraries(shardloop INTERFACE $<LINK_ONLY:shardloop_${name}>)
  set_property(GLOBAL APPEND PROPERTY SHARDLOOP_ROOMS shardloop_${name})
endfunction()

# shardloop_plugin(NAME LINKS ...) builds a folder's sources into libshardloop_NAME.so, which
# core/plugin.h loads. It may include the rooms' headers, but links none of them.
function(shardloop_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 plugin "" "" "LINKS")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(target shardloop_${name})
  add_library(${target} MODULE ${sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE ${plugin_LINKS})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             CXX_VISIBILITY_PRESET hidden)
  # It is looked for beside whatever loads it.
  foreach(folder bench examples python/bindings tests)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
    file(RELATIVE_PATH built ${PROJECT_BINARY_DIR}/${folder} ${PROJECT_BINARY_DIR}/lib${target}.so)
    file(CREATE_LINK ${built} ${PROJECT_BINARY_DIR}/${folder}/lib${target}.so SYMBOLIC)
  endforeach()
  set_property(GLOBAL APPEND PROPERTY SHARDLOOP_PLUGINS ${target})
  if(SHARDLOOP_PYTHON)
    install(TARGETS ${target} LIBRARY DESTINATION shardloop COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endfunction()

# shardloop_internal(TARGET) lets a test or benchmark include the private headers.
function(shardloop_internal target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE shardloop fmt::fmt)
  get_property(plugins GLOBAL PROPERTY SHARDLOOP_PLUGINS)
  if(plugins)
    add_dependencies(${target} ${plugins})
  endif()
endfunction()

# shardloop_simd(FILE...) compiles Highway sources once for each instruction set that they
# dispatch among: on x86, AVX-512, AVX2 and the SSSE3 baseline.
function(shardloop_simd)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -mssse3)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS
                 "HWY_DISABLED_TARGETS=(HWY_SSE4|HWY_AVX3_DL|HWY_SCALAR|HWY_EMU128)")
  endif()
  if(SHARDLOOP_SANITIZE STREQUAL thread OR SHARDLOOP_FUZZ)
    # Threads meet, and files are parsed, in the same way on each, so one will do.
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS HWY_COMPILE_ONLY_STATIC)
  endif()
endfunction()
