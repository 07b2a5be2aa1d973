# gRPC's C interface compiles in a moment, and brings in no second user of protobuf.
find_path(SHARDLOOP_GRPC_HEADERS grpc/grpc_security.h)
find_library(SHARDLOOP_GRPC grpc)
find_library(SHARDLOOP_GPR gpr)
find_library(SHARDLOOP_ABSL_LOCKS absl_synchronization)
if(SHARDLOOP_GRPC_HEADERS)
  # Older and newer releases make credentials in other ways.
  file(STRINGS ${SHARDLOOP_GRPC_HEADERS}/grpc/grpc_security.h known
       REGEX "grpc_insecure_server_credentials_create\\(")
endif()
if(NOT known OR NOT SHARDLOOP_GRPC OR NOT SHARDLOOP_GPR OR NOT SHARDLOOP_ABSL_LOCKS)
  message(STATUS "No parameter servers: they need gRPC, such as Debian's 1.51")
  return()
endif()

shardloop_plugin(grpc LINKS ${SHARDLOOP_GRPC} ${SHARDLOOP_GPR} ${SHARDLOOP_ABSL_LOCKS}
                            Threads::Threads)
target_include_directories(shardloop_grpc SYSTEM PRIVATE ${SHARDLOOP_GRPC_HEADERS})
