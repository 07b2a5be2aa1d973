#pragma once

#include "ops/table.h"

namespace shardloop::ops {

/// The queues between a session's runs, and the readers that take file names from them.
void define_queue_ops(OpTable& table);
void define_reader_ops(OpTable& table);

}  // namespace shardloop::ops
