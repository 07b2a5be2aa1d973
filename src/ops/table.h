#pragma once

#include <string_view>
#include <vector>

#include "graph/op_def.h"

namespace shardloop::ops {

using OpTable = std::vector<graph::OpDef>;

const OpTable& op_table();

/// Throws NotFoundError.
const graph::OpDef& find_op(std::string_view type);

// The families, one to a file.
void define_source_ops(OpTable& table);
void define_unary_ops(OpTable& table);
void define_binary_ops(OpTable& table);
void define_reduction_ops(OpTable& table);
void define_matrix_ops(OpTable& table);
void define_linear_system_ops(OpTable& table);
void define_shape_ops(OpTable& table);
void define_slicing_ops(OpTable& table);
void define_indexing_ops(OpTable& table);
void define_strided_slice_ops(OpTable& table);
void define_rearranging_ops(OpTable& table);
void define_block_ops(OpTable& table);
void define_diagonal_ops(OpTable& table);
void define_scatter_ops(OpTable& table);
void define_segment_ops(OpTable& table);
void define_sorting_ops(OpTable& table);
void define_set_ops(OpTable& table);
void define_string_ops(OpTable& table);
void define_nn_ops(OpTable& table);
void define_spatial_ops(OpTable& table);
void define_einsum_ops(OpTable& table);
void define_tensor_array_ops(OpTable& table);
void define_callback_ops(OpTable& table);
void define_random_ops(OpTable& table);
void define_state_ops(OpTable& table);
void define_update_ops(OpTable& table);
void define_control_flow_ops(OpTable& table);
void define_replica_ops(OpTable& table);
void define_recurrent_ops(OpTable& table);
void define_embedding_ops(OpTable& table);
void define_file_ops(OpTable& table);
void define_summary_ops(OpTable& table);
void define_restore_ops(OpTable& table);
void define_step_report_ops(OpTable& table);
// These have no reference in doubles, and so have tests of their own.
void define_example_ops(OpTable& table);
void define_decoding_ops(OpTable& table);
void define_text_ops(OpTable& table);
void define_format_ops(OpTable& table);
void define_lookup_ops(OpTable& table);
void define_sparse_ops(OpTable& table);
void define_sparse_math_ops(OpTable& table);
void define_column_ops(OpTable& table);
void define_queue_ops(OpTable& table);
void define_reader_ops(OpTable& table);
void define_codec_ops(OpTable& table);
void define_resize_ops(OpTable& table);
void define_warp_ops(OpTable& table);
void define_color_ops(OpTable& table);
void define_box_ops(OpTable& table);
void define_suppression_ops(OpTable& table);

}  // namespace shardloop::ops
