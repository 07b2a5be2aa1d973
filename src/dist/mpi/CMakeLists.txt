# The transport between hosts is optional, and no part of the `shardloop` library.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(NOT OPEN_MPI_FOUND)
  message(STATUS "No training across hosts: it needs pkg-config and Open MPI")
  return()
endif()

shardloop_plugin(mpi LINKS PkgConfig::OPEN_MPI)
target_compile_definitions(shardloop_mpi PRIVATE OMPI_SKIP_MPICXX)
