// Each kind of summary has two ops: one gives the summary, and one writes it to an event file.

#include "ops/summary_ops.h"

#include <algorithm>

#include "io/summaries.h"
#include "ops/host_rules.h"

namespace shardloop::ops {
namespace {

struct SummaryKind {
  std::string_view giver;
  /// It takes the step after the giver's inputs.
  std::string_view writer;
  std::vector<InputDef> inputs;
  std::vector<graph::AttrDef> attrs;
  void (*check)(const OpUse&);
  std::string (*make)(const OpUse&, const Tensors&);
};

graph::AttrDef destination_attr() {
  return required("writer", std::shared_ptr<const graph::Attachment>());
}

const SummaryDestination& destination_of(const OpUse& op) {
  const auto* destination = dynamic_cast<const SummaryDestination*>(
      op.attr<std::shared_ptr<const graph::Attachment>>("writer").get());
  if (destination == nullptr) invalid("'writer' is not a summary writer");
  return *destination;
}

io::Color bad_color_of(const OpUse& op) {
  const auto& parts = op.attr<Dims>("bad_color");
  io::Color color = {0, 0, 0, 255};
  const auto is_byte = [](std::int64_t part) { return part >= 0 && part <= 255; };
  if (parts.size() > color.size() || !std::ranges::all_of(parts, is_byte)) {
    invalid("'bad_color' must be up to four numbers from 0 to 255, not {}", to_string(parts));
  }
  std::ranges::copy(parts, color.begin());
  return color;
}

void check_one_tag(const OpUse& op) { op.expect_rank(0, 0); }

void check_scalar_summary(const OpUse& op) {
  const std::int64_t tags = op.shape(0).elements();
  const std::int64_t values = op.shape(1).elements();
  if (tags == kUnknown || values == kUnknown || tags == values) return;
  invalid("a scalar summary needs one value for each tag, but the shapes are {} and {}",
          op.shape(1), op.shape(0));
}

void check_image_summary(const OpUse& op) {
  check_one_tag(op);
  op.expect_rank(1, 4);
  bad_color_of(op);
  if (op.attr<std::int64_t>("max_images") < 1) invalid("'max_images' must be at least 1");
}

std::vector<SummaryKind> summary_kinds() {
  constexpr TypeSet kText{DType::kString};
  const InputDef tag = own_type("tag", kText);
  return {
      {"ScalarSummary",
       "WriteScalarSummary",
       {own_type("tags", kText), own_type("values", kNumbers)},
       {},
       check_scalar_summary,
       [](const OpUse& /*op*/, const Tensors& in) { return io::scalars_summary(in[0], in[1]); }},
      {"HistogramSummary",
       "WriteHistogramSummary",
       {tag, own_type("values", kNumbers)},
       {},
       check_one_tag,
       [](const OpUse& /*op*/, const Tensors& in) {
         return histogram_summary(in[0].item<std::string>(), in[1]);
       }},
      {"ImageSummary",
       "WriteImageSummary",
       {tag, own_type("tensor", kFloats | TypeSet{DType::kUInt8})},
       {{"max_images", std::int64_t{3}}, {"bad_color", Dims{255, 0, 0, 255}}},
       check_image_summary,
       [](const OpUse& op, const Tensors& in) {
         return io::images_summary(in[0].item<std::string>(), in[1],
                                   op.attr<std::int64_t>("max_images"), bad_color_of(op));
       }},
      {"TensorSummaryV2",
       "WriteSummary",
       {tag, own_type("tensor", graph::kHeld), own_type("serialized_summary_metadata", kText)},
       {},
       check_one_tag,
       [](const OpUse& /*op*/, const Tensors& in) {
         return io::described_summary(in[0].item<std::string>(), in[1], in[2].item<std::string>());
       }},
      {"MergeSummary",
       "WriteRawProtoSummary",
       {list_of("inputs", kText)},
       {},
       [](const OpUse& /*op*/) {},
       [](const OpUse& /*op*/, const Tensors& in) {
         std::vector<std::string> parts;
         for (const Tensor& input : in) {
           for (const std::string& part : input.data<std::string>()) parts.push_back(part);
         }
         return merge_summaries(parts);
       }},
  };
}

void define_summary_kind(OpTable& table, SummaryKind kind) {
  const auto check = kind.check;
  const auto make = kind.make;
  table.push_back({
      .name = kind.giver,
      .inputs = kind.inputs,
      .attrs = kind.attrs,
      .infer = [check](const OpUse& op) -> ValueInfos {
        check(op);
        return {{DType::kString, {}}};
      },
      .gradient = no_gradient,
      .host = [make](const OpUse& op, const Tensors& in) -> Tensors {
        return {Tensor::scalar(make(op, in))};
      },
  });
  kind.inputs.push_back(own_type("step", {DType::kInt64}));
  kind.attrs.push_back(destination_attr());
  table.push_back({
      .name = kind.writer,
      .inputs = kind.inputs,
      .attrs = kind.attrs,
      .infer = [check](const OpUse& op) -> ValueInfos {
        check(op);
        destination_of(op);
        const Shape& step = op.shape(op.input_count() - 1);
        if (step.is_static() && step.elements() != 1) {
          invalid("a summary's step must be one number, not {}", step);
        }
        return {};
      },
      .gradient = no_gradient,
      .host = [make](const OpUse& op, const Tensors& in) -> Tensors {
        const std::string summary = make(op, {in.begin(), in.end() - 1});
        destination_of(op).writer().add_summary(summary, in.back().item<std::int64_t>());
        return {};
      },
      .effect = true,
  });
}

void define_writer_action(OpTable& table, std::string_view name,
                          void (*act)(const SummaryDestination&)) {
  table.push_back({
      .name = name,
      .attrs = {destination_attr()},
      .infer = no_outputs,
      .gradient = no_gradient,
      .host = [act](const OpUse& op, const Tensors& /*in*/) -> Tensors {
        act(destination_of(op));
        return {};
      },
      .effect = true,
  });
}

}  // namespace

EventWriter& SummaryDestination::writer() const {
  const std::scoped_lock lock(mutex_);
  if (writer_ == nullptr) writer_ = std::make_unique<EventWriter>(folder_, suffix_);
  return *writer_;
}

EventWriter* SummaryDestination::opened() const {
  const std::scoped_lock lock(mutex_);
  return writer_.get();
}

void define_summary_ops(OpTable& table) {
  for (const SummaryKind& kind : summary_kinds()) define_summary_kind(table, kind);
  define_writer_action(table, "CreateSummaryFileWriter",
                       [](const SummaryDestination& destination) { destination.writer(); });
  define_writer_action(table, "CloseSummaryWriter", [](const SummaryDestination& destination) {
    if (EventWriter* writer = destination.opened()) writer->close();
  });
  table.push_back({
      .name = "SummaryBuckets",
      .inputs = {{"values", kNumbers}},
      .attrs = {required("count", std::int64_t{0})},
      .infer = [](const OpUse& op) -> ValueInfos {
        const auto count = op.attr<std::int64_t>("count");
        if (count < 0) invalid("a histogram cannot have {} buckets", count);
        return {{DType::kFloat64, {count, 3}}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        return {io::equal_buckets(in[0], op.attr<std::int64_t>("count"))};
      },
  });
}

}  // namespace shardloop::ops
