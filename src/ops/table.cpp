#include "ops/table.h"

#include <unordered_map>

#include "core/errors.h"
#include "ops/stored_types.h"

namespace shardloop::ops {

const OpTable& op_table() {
  static const OpTable table = [] {
    OpTable defs;
    define_source_ops(defs);
    define_unary_ops(defs);
    define_binary_ops(defs);
    define_reduction_ops(defs);
    define_matrix_ops(defs);
    define_linear_system_ops(defs);
    define_shape_ops(defs);
    define_slicing_ops(defs);
    define_indexing_ops(defs);
    define_strided_slice_ops(defs);
    define_rearranging_ops(defs);
    define_block_ops(defs);
    define_diagonal_ops(defs);
    define_scatter_ops(defs);
    define_segment_ops(defs);
    define_sorting_ops(defs);
    define_set_ops(defs);
    define_string_ops(defs);
    define_example_ops(defs);
    define_decoding_ops(defs);
    define_text_ops(defs);
    define_format_ops(defs);
    define_lookup_ops(defs);
    define_sparse_ops(defs);
    define_sparse_math_ops(defs);
    define_column_ops(defs);
    define_codec_ops(defs);
    define_resize_ops(defs);
    define_warp_ops(defs);
    define_color_ops(defs);
    define_box_ops(defs);
    define_suppression_ops(defs);
    define_nn_ops(defs);
    define_spatial_ops(defs);
    define_recurrent_ops(defs);
    define_einsum_ops(defs);
    define_tensor_array_ops(defs);
    define_callback_ops(defs);
    define_file_ops(defs);
    define_queue_ops(defs);
    define_reader_ops(defs);
    define_summary_ops(defs);
    define_random_ops(defs);
    define_state_ops(defs);
    define_restore_ops(defs);
    define_update_ops(defs);
    define_embedding_ops(defs);
    define_control_flow_ops(defs);
    define_replica_ops(defs);
    define_step_report_ops(defs);
    admit_stored_types(defs);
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
