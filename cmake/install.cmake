# What `cmake --install` gives. The rooms are linked again, as one shared library, so that a project
# which uses the package needs none of their libraries' headers.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(rooms GLOBAL PROPERTY SHARDLOOP_ROOMS)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(shardloop_shared SHARED ${objects} $<TARGET_OBJECTS:shardloop_proto>)
target_link_libraries(shardloop_shared PRIVATE shardloop)
target_link_options(shardloop_shared PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)
target_include_directories(shardloop_shared INTERFACE
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(shardloop_shared INTERFACE cxx_std_20)
# Each release may change the binary interface, but programs go on compiling.
set_target_properties(shardloop_shared PROPERTIES OUTPUT_NAME shardloop EXPORT_NAME shardloop
                                                  SOVERSION ${PROJECT_VERSION})
write_basic_package_version_file(shardloopConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/shardloop)
install(TARGETS shardloop_shared EXPORT shardloop)
install(EXPORT shardloop FILE shardloopConfig.cmake NAMESPACE shardloop:: DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/shardloopConfigVersion.cmake DESTINATION ${package})
install(DIRECTORY include/shardloop TYPE INCLUDE)

# Beside the library, which looks for them there.
get_property(plugins GLOBAL PROPERTY SHARDLOOP_PLUGINS)
install(TARGETS ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(TARGET shardloop_serve)
  install(TARGETS shardloop_serve)
endif()
