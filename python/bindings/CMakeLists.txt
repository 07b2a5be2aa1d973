find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(shardloop_python NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
set_target_properties(shardloop_python PROPERTIES OUTPUT_NAME _core)
shardloop_internal(shardloop_python)
target_link_libraries(shardloop_python PRIVATE Python::NumPy)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Only the module's entry is exported, so nothing clashes with other extensions' libraries.
  target_link_options(shardloop_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

# All but these only build graphs, so they are compiled for a short build.
target_compile_options(shardloop_python PRIVATE ${SHARDLOOP_COLD})
set_source_files_properties(arrays.cpp eager.cpp interrupt.cpp session.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)

install(TARGETS shardloop_python LIBRARY DESTINATION shardloop COMPONENT python EXCLUDE_FROM_ALL)
