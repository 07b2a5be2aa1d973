find_library(SHARDLOOP_RE2 re2 REQUIRED)
find_library(SHARDLOOP_FARMHASH farmhash REQUIRED)
find_library(SHARDLOOP_ICU icuuc REQUIRED)

shardloop_room(ops COLD USES shardloop_graph shardloop_io ${SHARDLOOP_RE2} ${SHARDLOOP_FARMHASH}
               ${SHARDLOOP_ICU})

# These hold loops that run for each record or element.
set_property(SOURCE column_ops.cpp embedding_ops.cpp example_ops.cpp hash_table.cpp
                    sparse_math_ops.cpp suppression_ops.cpp warp_ops.cpp
             APPEND PROPERTY COMPILE_OPTIONS -O2)
# The compiler vectorises these.
set_property(SOURCE resampling.cpp APPEND PROPERTY COMPILE_OPTIONS -O3)
