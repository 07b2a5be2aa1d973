# The schemas of TensorFlow's files. C++ includes "proto/NAME.pb.h". Python makes its classes at run
# time from the descriptors, which are compiled in.

file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
set(out ${CMAKE_CURRENT_BINARY_DIR})
# Protobuf keeps one table of file names for a whole process, so ours get a prefix.
set(protoc protobuf::protoc --proto_path=shardloop/proto=${CMAKE_CURRENT_SOURCE_DIR})

set(sources ${out}/descriptors.cc)
foreach(schema ${schemas})
  string(REPLACE ".proto" ".pb" stem ${schema})
  set(stem ${out}/shardloop/proto/${stem})
  add_custom_command(OUTPUT ${stem}.cc ${stem}.h DEPENDS ${schema} VERBATIM
                     COMMAND ${protoc} --cpp_out=${out} shardloop/proto/${schema})
  list(APPEND sources ${stem}.cc)
endforeach()

list(TRANSFORM schemas PREPEND shardloop/proto/ OUTPUT_VARIABLE names)
add_custom_command(OUTPUT ${out}/descriptors.cc DEPENDS ${schemas} embed.cmake VERBATIM
  COMMAND ${protoc} --include_imports --descriptor_set_out=${out}/descriptors.bin ${names}
  COMMAND ${CMAKE_COMMAND} -Dstem=${out}/descriptors -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)

add_library(shardloop_proto STATIC ${sources})
target_include_directories(shardloop_proto SYSTEM PUBLIC ${out} ${out}/shardloop)
target_link_libraries(shardloop_proto PUBLIC protobuf::libprotobuf)
target_compile_options(shardloop_proto PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1> -w)
# Generated files share private names, and are not ours to lint.
set_target_properties(shardloop_proto PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
