// Non-maximum suppression: taking boxes by falling score, and dropping those that overlap one
// taken.

#include <algorithm>
#include <array>
#include <cmath>
#include <queue>

#include "ops/image_ops.h"

namespace shardloop::ops {
namespace {

// The intersection over the union. Either pair of opposite corners will do.
float box_overlap(const float* a, const float* b) {
  float shared = 1;
  for (const int i : {0, 1}) {
    const float low = std::max(std::min(a[i], a[i + 2]), std::min(b[i], b[i + 2]));
    const float high = std::min(std::max(a[i], a[i + 2]), std::max(b[i], b[i + 2]));
    shared *= std::max(high - low, 0.0F);
  }
  const auto area = [](const float* box) {
    return std::abs((box[2] - box[0]) * (box[3] - box[1]));
  };
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

struct Detection {
  /// Of equal scores, the first box is the greater.
  bool operator<(const Detection& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }

  std::int64_t index = 0;
  float score = 0;
  const float* box = nullptr;
  std::int64_t label = 0;
  std::size_t compared = 0;  ///< With how many of those taken.
};

struct Suppression {
  // The thresholds are inputs `first` and the next.
  Suppression(const Tensors& in, int first)
      : limit(index_values(in[2])[0]),
        most_overlap(in[first].item<float>()),
        least_score(in[first + 1].item<float>()) {
    if (limit < 0) invalid("cannot take {} boxes", limit);
    if (std::isnan(most_overlap) || most_overlap < 0 || most_overlap > 1) {
      invalid("'iou_threshold' must be from 0 to 1, not {}", most_overlap);
    }
  }

  /// Scores and boxes are the given numbers of floats apart.
  std::vector<Detection> run(std::int64_t count, const float* scores, std::int64_t score_step,
                             const float* boxes, std::int64_t box_step) const {
    std::priority_queue<Detection> waiting;
    for (std::int64_t i = 0; i < count; ++i) {
      if (scores[i * score_step] > least_score)
        waiting.push({i, scores[i * score_step], boxes + i * box_step});
    }
    std::vector<Detection> taken;
    while (!waiting.empty() && std::ssize(taken) < limit) {
      Detection best = waiting.top();
      waiting.pop();
      const float before = best.score;
      if (!survives(best, taken)) continue;
      if (best.score == before) {
        taken.push_back(best);
      } else {
        waiting.push(best);
      }
    }
    return taken;
  }

  // With a `softness`, an overlap lowers the score instead.
  bool survives(Detection& one, const std::vector<Detection>& taken) const {
    for (std::size_t i = taken.size(); i > one.compared; --i) {
      const float overlap = box_overlap(one.box, taken[i - 1].box);
      if (softness > 0) one.score *= std::exp(-0.5F / softness * overlap * overlap);
      if (!(one.score > least_score) || (softness == 0 && overlap > most_overlap)) return false;
    }
    one.compared = taken.size();
    return true;
  }

  std::int64_t limit;
  float most_overlap;
  float least_score;
  float softness = 0;
};

// V3 gives the indices, V4 also their number, and V5 their scores between those.
ValueInfos infer_suppression(const OpUse& op, int version) {
  shape_like(op, 1, {shape_like(op, 0, {kUnknown, 4})[0]});
  for (int i = 2; i < op.input_count(); ++i) op.expect_rank(i, 0);
  const std::optional<std::int64_t> limit = op.integer(2);
  if (limit && *limit < 0) invalid("cannot take {} boxes", *limit);
  const bool pads = version > 3 && op.attr<bool>("pad_to_max_output_size");
  const Shape list{pads ? limit.value_or(kUnknown) : kUnknown};
  ValueInfos outputs{{DType::kInt32, list}};
  if (version == 5) outputs.push_back({DType::kFloat32, list});
  if (version > 3) outputs.push_back({DType::kInt32, {}});
  return outputs;
}

Tensors suppress(const OpUse& op, const Tensors& in, int version) {
  Suppression rule(in, 3);
  if (version == 5) rule.softness = in[5].item<float>();
  if (!(rule.softness >= 0)) invalid("'soft_nms_sigma' cannot be {}", rule.softness);
  const std::vector<Detection> taken =
      rule.run(in[1].size(), in[1].data<float>().data(), 1, in[0].data<float>().data(), 4);
  const Shape padded = infer_suppression(op, version)[0].shape;
  Tensor indices(DType::kInt32, padded.is_static() ? padded : Shape{std::ssize(taken)});
  Tensor scores(DType::kFloat32, indices.shape());
  std::ranges::transform(taken, indices.data<std::int32_t>().begin(), &Detection::index);
  std::ranges::transform(taken, scores.data<float>().begin(), &Detection::score);
  Tensors outputs{indices};
  if (version == 5) outputs.push_back(scores);
  if (version > 3) outputs.push_back(Tensor::scalar(static_cast<std::int32_t>(taken.size())));
  return outputs;
}

// Boxes are [images, boxes, 1 or classes, 4], and scores [images, boxes, classes].
ValueInfos infer_combined(const OpUse& op) {
  const Shape boxes = shape_like(op, 0, {kUnknown, kUnknown, kUnknown, 4});
  const Shape scores = shape_like(op, 1, {boxes[0], boxes[1], boxes[2] == 1 ? kUnknown : boxes[2]});
  for (int i = 2; i < op.input_count(); ++i) op.expect_rank(i, 0);
  for (const int input : {2, 3}) {
    if (op.integer(input).value_or(1) < 1)
      invalid("'{}' must be positive", op.input_def(input).name);
  }
  std::int64_t count = op.integer(3).value_or(kUnknown);
  if (op.attr<bool>("pad_per_class")) {
    count = std::min(count, multiply_sizes(op.integer(2).value_or(kUnknown), scores[2]));
  }
  return {{DType::kFloat32, {scores[0], count, 4}},
          {DType::kFloat32, {scores[0], count}},
          {DType::kFloat32, {scores[0], count}},
          {DType::kInt32, {scores[0]}}};
}

Tensors suppress_by_class(const OpUse& op, const Tensors& in) {
  const Suppression rule(in, 4);
  Tensors out;
  for (const ValueInfo& info : infer_combined(op)) out.emplace_back(info.dtype, info.shape);
  const Shape& shape = in[1].shape();
  const std::int64_t kinds = in[0].shape()[2];
  const std::int64_t room = out[1].shape()[1];
  const bool clips = op.attr<bool>("clip_boxes");
  for (std::int64_t image = 0; image < shape[0] && in[1].size() > 0; ++image) {
    std::vector<Detection> all;
    for (std::int64_t label = 0; label < shape[2]; ++label) {
      const float* scores = &in[1].data<float>()[image * shape[1] * shape[2] + label];
      const float* boxes = &in[0].data<float>()[(image * shape[1] * kinds + label % kinds) * 4];
      for (const Detection& one : rule.run(shape[1], scores, shape[2], boxes, 4 * kinds)) {
        all.push_back({one.index, one.score, one.box, label});
      }
    }
    std::ranges::stable_sort(all, std::greater(), &Detection::score);
    const std::int64_t count = out[3].data<std::int32_t>()[image] = std::min(room, std::ssize(all));
    for (std::int64_t i = 0; i < count; ++i) {
      std::transform(all[i].box, all[i].box + 4, &out[0].data<float>()[(image * room + i) * 4],
                     [&](float corner) { return clips ? std::clamp(corner, 0.0F, 1.0F) : corner; });
      out[1].data<float>()[image * room + i] = all[i].score;
      out[2].data<float>()[image * room + i] = static_cast<float>(all[i].label);
    }
  }
  return out;
}

}  // namespace

void define_suppression_ops(OpTable& table) {
  constexpr InputDef kBoxes{"boxes", {DType::kFloat32}};
  constexpr std::array kNames{"NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"};
  for (const int version : {3, 4, 5}) {
    table.push_back({
        .name = kNames[version - 3],
        .inputs = {kBoxes,
                   {"scores"},
                   static_input("max_output_size"),
                   {"iou_threshold"},
                   {"score_threshold"}},
        .infer = [=](const OpUse& op) { return infer_suppression(op, version); },
        .gradient = no_gradient,
        .host = [=](const OpUse& op, const Tensors& in) { return suppress(op, in, version); },
    });
    if (version > 3) table.back().attrs = {{"pad_to_max_output_size", false}};
    if (version == 5) table.back().inputs.push_back({"soft_nms_sigma"});
  }
  table.push_back({
      .name = "CombinedNonMaxSuppression",
      .inputs = {kBoxes,
                 {"scores"},
                 static_input("max_output_size_per_class"),
                 static_input("max_total_size"),
                 {"iou_threshold"},
                 {"score_threshold"}},
      .attrs = {{"pad_per_class", false}, {"clip_boxes", true}},
      .infer = infer_combined,
      .gradient = no_gradient,
      .host = suppress_by_class,
  });
}

}  // namespace shardloop::ops
