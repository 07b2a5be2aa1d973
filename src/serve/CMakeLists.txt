# The model server is optional, and no part of the `shardloop` library.
find_package(PkgConfig QUIET)
find_package(nlohmann_json 3.9 QUIET)
if(PKG_CONFIG_FOUND)
  # A shared cpp-httplib must be used with the definitions that it was built with, which change its
  # classes' layout. Only pkg-config knows them. Later releases have another Stream interface.
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib>=0.11.4)
endif()
if(NOT HTTPLIB_FOUND OR HTTPLIB_VERSION VERSION_GREATER_EQUAL 0.16 OR NOT nlohmann_json_FOUND)
  message(STATUS "No model server: it needs pkg-config, nlohmann-json and cpp-httplib 0.11 to 0.15")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(shardloop_serve ${sources})
shardloop_internal(shardloop_serve)
target_link_libraries(shardloop_serve PRIVATE PkgConfig::HTTPLIB nlohmann_json::nlohmann_json)
set_target_properties(shardloop_serve PROPERTIES OUTPUT_NAME shardloop-serve
                                                 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The others do nothing for each element of a tensor, so they are compiled for a short build.
target_compile_options(shardloop_serve PRIVATE ${SHARDLOOP_COLD})
set_source_files_properties(json.cpp requests.cpp responses.cpp PROPERTIES COMPILE_OPTIONS -O2)

if(SHARDLOOP_PYTHON)
  # `shardloop serve` looks for it beside the extension.
  add_dependencies(shardloop_python shardloop_serve)
  file(CREATE_LINK ../../shardloop-serve ${PROJECT_BINARY_DIR}/python/bindings/shardloop-serve
       SYMBOLIC)
  install(TARGETS shardloop_serve RUNTIME DESTINATION shardloop COMPONENT python EXCLUDE_FROM_ALL)
endif()
