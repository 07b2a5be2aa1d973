#pragma once

// What the ops on tables, queues and readers share. A handle is a string that names its resource.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/table.h"

namespace shardloop::ops {

/// From the attributes "container" and "shared_name".
std::string resource_name(const graph::OpUse& op);

/// The op that makes a queue or reader on its first run, and gives its handle: `start` takes that.
graph::OpDef handle_op(std::string_view name, std::vector<graph::AttrDef> attrs,
                       const std::function<void(const graph::OpUse&)>& check,
                       const std::function<void(const graph::OpUse&, const std::string&)>& start);

/// Defines effects whose first input is a handle.
class HandleUsers {
 public:
  HandleUsers(OpTable& table, std::string_view handle) : table_(&table), handle_(handle) {}

  /// `inputs` are those after the handle.
  void operator()(std::string_view name, std::vector<graph::InputDef> inputs,
                  const graph::InferRule& infer, graph::HostRule host,
                  std::vector<graph::AttrDef> attrs = {}) const;

 private:
  OpTable* table_;
  std::string_view handle_;
};

}  // namespace shardloop::ops
