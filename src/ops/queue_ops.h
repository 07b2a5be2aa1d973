#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/table.h"

namespace shardloop::ops {

/// The queues between a session's runs, and the readers that take file names from them.
void define_queue_ops(OpTable& table);
void define_reader_ops(OpTable& table);

/// The op that makes a queue or reader on its first run, and gives its handle: `start` takes that.
graph::OpDef handle_op(std::string_view name, std::vector<graph::AttrDef> attrs,
                       const std::function<void(const graph::OpUse&)>& check,
                       const std::function<void(const graph::OpUse&, const std::string&)>& start);

}  // namespace shardloop::ops
