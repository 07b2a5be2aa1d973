#include "ops/table.h"

#include <unordered_map>

#include "core/errors.h"

namespace shardloop::ops {

const OpTable& op_table() {
  static const OpTable table = [] {
    OpTable defs;
    for (const auto define :
         {define_source_ops,      define_unary_ops,        define_binary_ops,
          define_reduction_ops,   define_matrix_ops,       define_shape_ops,
          define_slicing_ops,     define_indexing_ops,     define_strided_slice_ops,
          define_rearranging_ops, define_block_ops,        define_diagonal_ops,
          define_scatter_ops,     define_segment_ops,      define_sorting_ops,
          define_set_ops,         define_string_ops,       define_nn_ops,
          define_spatial_ops,     define_einsum_ops,       define_tensor_array_ops,
          define_callback_ops,    define_random_ops,       define_state_ops,
          define_update_ops,      define_control_flow_ops, define_replica_ops}) {
      define(defs);
    }
    return defs;
  }();
  return table;
}

const graph::OpDef& find_op(std::string_view type) {
  static const auto index = [] {
    std::unordered_map<std::string_view, const graph::OpDef*> defs;
    for (const graph::OpDef& def : op_table()) defs.emplace(def.name, &def);
    return defs;
  }();
  const auto found = index.find(type);
  if (found == index.end()) fail(ErrorCode::kNotFound, "there is no op of type '{}'", type);
  return *found->second;
}

}  // namespace shardloop::ops
