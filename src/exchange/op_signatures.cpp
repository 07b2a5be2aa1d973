#include "exchange/op_signatures.h"

#include <algorithm>
#include <map>

namespace shardloop::exchange {
namespace {

// NOLINTNEXTLINE(*-avoid-c-arrays): its length is whatever it holds.
constexpr SignatureRow kSignatureRows[] = {
    {"Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Erf Erfc Exp Expm1 Floor Inv "
     "Invert InvertPermutation Lgamma Log Log1p Neg OnesLike Reciprocal Rint Round Rsqrt Sigmoid"
     " Sign Sin Sinh Sqrt Square Tan Tanh ZerosLike",
     "T", "y:T"},
    {"Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan FloorDiv FloorMod LeftShift "
     "Maximum Minimum Mod Mul MulNoNan Polygamma Pow RealDiv RightShift SquaredDifference Sub "
     "TruncateDiv TruncateMod Xdivy Xlogy",
     "T T", "z:T"},
    {"AddN", "N*T", "sum:T"},
    {"AdjustContrastv2 AdjustHue AdjustSaturation DrawBoundingBoxes", "T -", "output:T"},
    {"All Any", "- Tidx", "output"},
    {"ArgMax ArgMin", "T Tidx", "output:output_type"},
    {"AsString Bucketize Rank", "T", "output"},
    {"Assert", "- [T]", ""},
    {"Assign AssignAdd AssignSub", "T T", "output_ref:T"},
    {"AssignAddVariableOp AssignSubVariableOp AssignVariableOp", "- dtype", ""},
    {"AvgPool CheckNumerics DepthToSpace Diag EnsureShape GuaranteeConst Identity L2Loss LRN "
     "MatrixDiag MaxPool PreventGradient RandomShuffle Snapshot SpaceToDepth Squeeze "
     "StopGradient XlaSharding",
     "T", "output:T"},
    {"AvgPoolGrad", "int32 T", "output:T"},
    {"BatchFunction", "[Tin] [Tcaptured]", "out_tensors:[Tout]"},
    {"BatchMatMul BatchMatMulV2 BiasAdd Conv2D DepthwiseConv2dNative MatrixSetDiag", "T T",
     "output:T"},
    {"BatchMatMulV3", "Ta Tb", "output:Tout"},
    {"BatchToSpaceND", "T Tblock_shape Tcrops", "output:T"},
    {"Bincount", "int32 int32 T", "bins:T"},
    {"BroadcastGradientArgs", "T T", "r0:T r1:T"},
    {"BroadcastTo Max Mean Min Prod ReverseV2 Sum", "T Tidx", "output:T"},
    {"Cast", "SrcT", "y:DstT"},
    {"ClipByValue MaxPoolGrad MaxPoolGradGrad", "T T T", "output:T"},
    {"CombinedNonMaxSuppression", "- - int32 int32 - -",
     "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {"ConcatV2", "N*T Tidx", "output:T"},
    {"ConfigureDistributedTPU", "", "topology"},
    {"Const Placeholder PlaceholderV2", "", "output:dtype"},
    {"Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", "T int32 T", "output:T"},
    {"Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", "int32 T T", "output:T"},
    {"CropAndResize", "T - int32 int32", "crops"},
    {"CrossReplicaSum", "T int32", "output:T"},
    {"Cumprod Cumsum", "T Tidx", "out:T"},
    {"DecodeAndCropJpeg", "- int32", "image"},
    {"DecodeBase64 EncodeBase64 StaticRegexFullMatch StaticRegexReplace StringLength StringLower"
     " StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong "
     "StringUpper",
     "-", "output"},
    {"DecodeCSV", "- [OUT_TYPE]", "output:[OUT_TYPE]"},
    {"DecodeImage DecodePng", "-", "image:dtype"},
    {"DecodeJpeg", "-", "image"},
    {"DecodePaddedRaw", "- int32", "output:out_type"},
    {"DecodeRaw ParseTensor StringToNumber VariableShape", "-", "output:out_type"},
    {"DiagPart MatrixDiagPart", "T", "diagonal:T"},
    {"DisableCopyOnRead", "-", ""},
    {"DrawBoundingBoxesV2", "T - -", "output:T"},
    {"DynamicPartition", "T int32", "outputs:num_partitions*T"},
    {"DynamicStitch", "N*int32 N*T", "merged:T"},
    {"Einsum Pack", "N*T", "output:T"},
    {"Elu LeakyRelu Relu Relu6 Selu Softplus Softsign", "T", "activations:T"},
    {"EncodeJpeg", "-", "contents"},
    {"EncodeJpegVariableQuality", "- int32", "contents"},
    {"EncodePng", "T", "contents"},
    {"Equal Greater GreaterEqual Less LessEqual NotEqual", "T T", "z"},
    {"ExpandDims", "T Tdim", "output:T"},
    {"ExtractImagePatches", "T", "patches:T"},
    {"ExtractJpegShape", "-", "image_shape:output_type"},
    {"Fill", "index_type T", "output:T"},
    {"FusedBatchNorm", "T T T T T",
     "y:T batch_mean:T batch_variance:T reserve_space_1:T reserve_space_2:T"},
    {"FusedBatchNormV2", "T U U U U",
     "y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U"},
    {"FusedBatchNormV3", "T U U U U",
     "y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U reserve_space_3:U"},
    {"Gather GatherNd", "Tparams Tindices", "output:Tparams"},
    {"GatherV2", "Tparams Tindices Taxis", "output:Tparams"},
    {"HSVToRGB RGBToHSV", "T", "output:T"},
    {"HashTableV2 MutableHashTableOfTensorsV2 MutableHashTableV2", "", "table_handle"},
    {"HistogramSummary ImageSummary ScalarSummary", "- T", "summary"},
    {"IdentityN StatelessWhile While", "[T]", "output:[T]"},
    {"If StatelessIf", "Tcond [Tin]", "output:[Tout]"},
    {"ImageProjectiveTransformV3", "dtype - int32 -", "transformed_images:dtype"},
    {"InTopKV2", "- T T", "precision"},
    {"InfeedDequeueTuple OutfeedDequeueTuple", "", "outputs:[dtypes]"},
    {"InfeedEnqueueTuple OutfeedEnqueueTuple", "[dtypes]", ""},
    {"InitializeTableFromTextFileV2 WriteFile", "- -", ""},
    {"InitializeTableV2", "- Tkey Tval", ""},
    {"IsFinite IsInf IsNan", "T", "y"},
    {"LinSpace", "T T Tidx", "output:T"},
    {"ListDiff", "T T", "out:T idx:out_idx"},
    {"LogSoftmax", "T", "logsoftmax:T"},
    {"LogicalAnd LogicalOr", "- -", "z"},
    {"LogicalNot", "-", "y"},
    {"LookupTableExportV2", "-", "keys:Tkeys values:Tvalues"},
    {"LookupTableFindV2", "- Tin Tout", "values:Tout"},
    {"LookupTableImportV2 LookupTableInsertV2", "- Tin Tout", ""},
    {"LookupTableRemoveV2", "- Tin", ""},
    {"LookupTableSizeV2", "-", "size"},
    {"MatMul", "T T", "product:T"},
    {"MatchingFiles", "-", "filenames"},
    {"Cholesky MatrixDeterminant MatrixInverse", "T", "output:T"},
    {"LogMatrixDeterminant", "T", "sign:T log_abs_determinant:T"},
    {"MatrixSolve MatrixTriangularSolve", "T T", "output:T"},
    {"MatrixBandPart", "T Tindex Tindex", "band:T"},
    {"MatrixDiagPartV3", "T int32 T", "diagonal:T"},
    {"MatrixDiagV3", "T int32 int32 int32 T", "output:T"},
    {"MatrixSetDiagV3", "T T int32", "output:T"},
    {"MergeSummary", "N*-", "summary"},
    {"MirrorPad Pad", "T Tpaddings", "output:T"},
    {"Multinomial", "T int32", "output:output_dtype"},
    {"NoOp ShutdownDistributedTPU", "", ""},
    {"NonMaxSuppressionV3", "T T int32 T_threshold T_threshold", "selected_indices"},
    {"NonMaxSuppressionV4", "T T int32 T_threshold T_threshold", "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", "T T int32 T T T", "selected_indices selected_scores:T valid_outputs"},
    {"OneHot", "TI int32 T T", "output:T"},
    {"PadV2", "T Tpaddings T", "output:T"},
    {"ParseExample", "- - Nsparse*- Ndense*- [Tdense]",
     "sparse_indices:Nsparse*- sparse_values:[sparse_types] sparse_shapes:Nsparse*- "
     "dense_values:[Tdense]"},
    {"ParseExampleV2", "- - - - - [Tdense]",
     "sparse_indices:num_sparse*- sparse_values:[sparse_types] sparse_shapes:num_sparse*- "
     "dense_values:[Tdense] ragged_values:[ragged_value_types] "
     "ragged_row_splits:[ragged_split_types]"},
    {"ParseSequenceExampleV2", "- - - - - - - - - [Tcontext_dense]",
     "context_sparse_indices:Ncontext_sparse*- context_sparse_values:[context_sparse_types] "
     "context_sparse_shapes:Ncontext_sparse*- context_dense_values:[Tcontext_dense] "
     "context_ragged_values:[context_ragged_value_types] "
     "context_ragged_row_splits:[context_ragged_split_types] "
     "feature_list_sparse_indices:Nfeature_list_sparse*- "
     "feature_list_sparse_values:[feature_list_sparse_types] "
     "feature_list_sparse_shapes:Nfeature_list_sparse*- "
     "feature_list_dense_values:[feature_list_dense_types] "
     "feature_list_dense_lengths:Nfeature_list_dense*- "
     "feature_list_ragged_values:[feature_list_ragged_value_types] "
     "feature_list_ragged_outer_splits:[feature_list_ragged_split_types] "
     "feature_list_ragged_inner_splits:[feature_list_ragged_split_types]"},
    {"ParseSingleExample", "- [Tdense]",
     "sparse_indices:num_sparse*- sparse_values:[sparse_types] sparse_shapes:num_sparse*- "
     "dense_values:[Tdense]"},
    {"PartitionedCall StatefulPartitionedCall", "[Tin]", "output:[Tout]"},
    {"PlaceholderWithDefault", "dtype", "output:dtype"},
    {"RandomStandardNormal RandomUniform TruncatedNormal", "T", "output:dtype"},
    {"RandomUniformInt", "T Tout Tout", "output:Tout"},
    {"Range", "Tidx Tidx Tidx", "output:Tidx"},
    {"FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2", "", "handle"},
    {"QueueCloseV2 ReaderResetV2", "-", ""},
    {"QueueDequeueManyV2 QueueDequeueUpToV2", "- int32", "components:[component_types]"},
    {"QueueDequeueV2", "-", "components:[component_types]"},
    {"QueueEnqueueManyV2 QueueEnqueueV2", "- [Tcomponents]", ""},
    {"QueueIsClosedV2", "-", "is_closed"},
    {"QueueSizeV2", "-", "size"},
    {"FixedLengthRecordReaderV2 IdentityReaderV2 TFRecordReaderV2 TextLineReaderV2 "
     "WholeFileReaderV2",
     "", "reader_handle"},
    {"ReaderNumRecordsProducedV2", "-", "records_produced"},
    {"ReaderNumWorkUnitsCompletedV2", "-", "units_completed"},
    {"ReaderReadUpToV2", "- - int64", "keys values"},
    {"ReaderReadV2", "- -", "key value"},
    {"ResourceCountUpTo", "-", "output:T"},
    {"ReadFile", "-", "contents"},
    {"ReadVariableOp", "-", "value:dtype"},
    {"ReduceJoin", "- int32", "output"},
    {"RegexFullMatch", "- -", "output"},
    {"RegexReplace", "- - -", "output"},
    {"ReluGrad", "T T", "backprops:T"},
    {"Reshape", "T Tshape", "output:T"},
    {"ResizeArea ResizeBicubic ResizeBilinear", "T int32", "resized_images"},
    {"ResizeBicubicGrad ResizeBilinearGrad", "- T", "output:T"},
    {"ResizeNearestNeighbor", "T int32", "resized_images:T"},
    {"ResizeNearestNeighborGrad", "T int32", "output:T"},
    {"ResourceApplyAdadelta", "- - - T T T T", ""},
    {"ResourceApplyAdagrad", "- - T T", ""},
    {"ResourceApplyAdam", "- - - T T T T T T T", ""},
    {"ResourceApplyCenteredRMSProp", "- - - - T T T T T", ""},
    {"ResourceApplyFtrl", "- - - T T T T T", ""},
    {"ResourceApplyFtrlV2", "- - - T T T T T T", ""},
    {"ResourceApplyGradientDescent", "- T T", ""},
    {"ResourceApplyMomentum", "- - T T T", ""},
    {"ResourceApplyRMSProp", "- - - T T T T T", ""},
    {"ResourceGather", "- Tindices", "output:dtype"},
    {"ResourceScatterAdd ResourceScatterDiv ResourceScatterMax ResourceScatterMin "
     "ResourceScatterMul ResourceScatterSub ResourceScatterUpdate",
     "- Tindices dtype", ""},
    {"ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdUpdate", "- Tindices T", ""},
    {"ResourceSparseApplyAdadelta", "- - - T T T T Tindices", ""},
    {"ResourceSparseApplyAdagrad", "- - T T Tindices", ""},
    {"ResourceSparseApplyCenteredRMSProp", "- - - - T T T T T Tindices", ""},
    {"ResourceSparseApplyFtrl", "- - - T Tindices T T T T", ""},
    {"ResourceSparseApplyFtrlV2", "- - - T Tindices T T T T T", ""},
    {"ResourceSparseApplyMomentum", "- - T T Tindices T", ""},
    {"ResourceSparseApplyRMSProp", "- - - T T T T T Tindices", ""},
    {"ResourceStridedSliceAssign", "- Index Index Index T", ""},
    {"RestoreV2", "- - -", "tensors:[dtypes]"},
    {"ReverseSequence", "T Tlen", "output:T"},
    {"Roll", "T Tshift Taxis", "output:T"},
    {"SampleDistortedBoundingBoxV2", "T - -", "begin:T size:T bboxes"},
    {"SaveV2", "- - - [dtypes]", ""},
    {"ScaleAndTranslate", "T int32 - -", "resized_images"},
    {"ScaleAndTranslateGrad", "T T - -", "output:T"},
    {"ScatterNd", "Tindices T Tindices", "output:T"},
    {"SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", "T Tindices", "output:T"},
    {"Select SelectV2", "- T T", "output:T"},
    {"SerializeTensor", "T", "serialized"},
    {"Shape Size", "T", "output:out_type"},
    {"ShapeN", "N*T", "output:N*out_type"},
    {"Slice", "T Index Index", "output:T"},
    {"Softmax", "T", "softmax:T"},
    {"SoftmaxCrossEntropyWithLogits", "T T", "loss:T backprop:T"},
    {"SpaceToBatchND", "T Tblock_shape Tpaddings", "output:T"},
    {"SparseAdd", "int64 T int64 int64 T int64 Treal", "sum_indices sum_values:T sum_shape"},
    {"SparseAddGrad", "T int64 int64 int64", "a_val_grad:T b_val_grad:T"},
    {"SparseConcat", "N*int64 N*T N*int64", "output_indices output_values:T output_shape"},
    {"SparseCross", "N*int64 [sparse_types] N*int64 [dense_types]",
     "output_indices output_values:out_type output_shape"},
    {"SparseCrossV2", "N*int64 [sparse_types] N*int64 [dense_types] -",
     "output_indices output_values output_shape"},
    {"SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul", "int64 T int64 T", "output:T"},
    {"SparseFillEmptyRows", "int64 T int64 T",
     "output_indices output_values:T empty_row_indicator reverse_index_map"},
    {"SparseReduceSum", "int64 T int64 int32", "output:T"},
    {"SparseReduceSumSparse", "int64 T int64 int32", "output_indices output_values:T output_shape"},
    {"SparseReorder", "int64 T int64", "output_indices output_values:T"},
    {"SparseReshape", "int64 int64 int64", "output_indices output_shape"},
    {"SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", "T Tidx Tsegmentids", "output:T"},
    {"SparseSlice", "int64 T int64 int64 int64", "output_indices output_values:T output_shape"},
    {"SparseSoftmaxCrossEntropyWithLogits", "T Tlabels", "loss:T backprop:T"},
    {"SparseTensorDenseAdd", "Tindices T Tindices T", "output:T"},
    {"SparseTensorDenseMatMul", "Tindices T int64 T", "product:T"},
    {"SparseToDense", "Tindices Tindices T T", "dense:T"},
    {"Split", "int32 T", "output:num_split*T"},
    {"SplitV", "T Tlen int32", "output:num_split*T"},
    {"StatelessMultinomial", "T int32 Tseed", "output:output_dtype"},
    {"StatelessRandomNormal StatelessRandomUniform StatelessTruncatedNormal", "T Tseed",
     "output:dtype"},
    {"StatelessRandomUniformInt", "T Tseed dtype dtype", "output:dtype"},
    {"StatelessSampleDistortedBoundingBox", "T - - Tseed", "begin:T size:T bboxes"},
    {"StridedSlice", "T Index Index Index", "output:T"},
    {"StridedSliceGrad", "Index Index Index Index T", "output:T"},
    {"StringFormat", "[T]", "output"},
    {"StringJoin", "N*-", "output"},
    {"StringSplit StringSplitV2", "- -", "indices values shape"},
    {"Substr", "- T T", "output"},
    {"TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate",
     "T Tindices T", "output:T"},
    {"TensorSummaryV2", "- T -", "summary"},
    {"Tile", "T Tmultiples", "output:T"},
    {"TopKV2", "T Tk", "values:T indices:index_type"},
    {"Transpose", "T Tperm", "y:T"},
    {"Unique", "T", "y:T idx:out_idx"},
    {"UniqueWithCounts", "T", "y:T idx:out_idx count:out_idx"},
    {"Unpack", "T", "output:num*T"},
    {"UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
     "T Tindices Tnumsegments", "output:T"},
    {"VarHandleOp", "", "resource"},
    {"VarIsInitializedOp", "-", "is_initialized"},
    {"VariableV2", "", "ref:dtype"},
    {"Where", "T", "index"},
    {"XlaReplicaId", "", "id"},
};

std::vector<std::string_view> words_of_row(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

Argument parse_argument(std::string_view name, std::string_view form) {
  Argument argument{.name = std::string(name), .mixed = form.starts_with('[')};
  if (argument.mixed) form = form.substr(1, form.size() - 2);
  if (const std::size_t star = form.find('*'); star != std::string_view::npos) {
    argument.count = form.substr(0, star);
    form.remove_prefix(star + 1);
  }
  if (form == "int32" || form == "int64") {
    argument.index_type = form == "int32" ? DType::kInt32 : DType::kInt64;
  } else if (form != "-") {
    argument.type = form;
  }
  return argument;
}

OpSignature parse_signature(const SignatureRow& row) {
  OpSignature signature;
  for (const std::string_view word : words_of_row(row.inputs)) {
    signature.inputs.push_back(parse_argument("", word));
  }
  for (const std::string_view word : words_of_row(row.outputs)) {
    const std::string_view name = word.substr(0, word.find(':'));
    signature.outputs.push_back(
        parse_argument(name, name == word ? "-" : word.substr(name.size() + 1)));
  }
  return signature;
}

}  // namespace

bool OpSignature::implies(std::string_view attr) const {
  const auto uses = [&](const Argument& one) { return one.type == attr || one.count == attr; };
  return std::ranges::any_of(inputs, uses) || std::ranges::any_of(outputs, uses);
}

const OpSignature* find_signature(std::string_view type) {
  static const auto index = [] {
    std::map<std::string_view, OpSignature> all;
    for (const SignatureRow& row : kSignatureRows) {
      const OpSignature signature = parse_signature(row);
      for (const std::string_view name : words_of_row(row.types)) all.emplace(name, signature);
    }
    return all;
  }();
  const auto found = index.find(type);
  return found == index.end() ? nullptr : &found->second;
}

std::span<const SignatureRow> signature_rows() { return kSignatureRows; }

}  // namespace shardloop::exchange
