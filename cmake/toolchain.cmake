# Compiler settings for every target of the project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The hot loops are vectorised by hand, so -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# For code that only builds graphs: a short build matters more than a fast run.
set(SHARDLOOP_COLD $<$<NOT:$<CONFIG:Debug>>:-Og>)

# Most of a source's time goes on the standard headers, so a folder's sources are compiled, and
# linted, in batches. Names that are private to a file must therefore be unique in its folder.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
endif()

find_program(SHARDLOOP_CCACHE ccache)
if(SHARDLOOP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${SHARDLOOP_CCACHE})
endif()

# Option structs are meant to be initialised in part.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these falsely inside std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Clang finds a deprecated call inside GCC 12's stable_sort, and instrumented loops stay scalar.
  add_compile_options(-Wno-deprecated-declarations -Wno-pass-failed)
endif()
if(SHARDLOOP_WERROR)
  add_compile_options(-Werror)
endif()

# Kernels ask for fused multiply-adds where they want them; results must not hang on inlining.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition)

if(SHARDLOOP_SANITIZE)
  add_compile_options(-fsanitize=${SHARDLOOP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHARDLOOP_SANITIZE})
endif()
