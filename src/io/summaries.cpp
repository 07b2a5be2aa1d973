#include "io/summaries.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "io/messages.h"
#include "io/png.h"
#include "io/tensor_proto.h"
#include "proto/summary.pb.h"
#include "shardloop/events.h"

namespace shardloop {
namespace {

constexpr double kLargestDouble = std::numeric_limits<double>::max();

proto::Summary::Value& add_tagged(proto::Summary& summary, std::string_view tag) {
  // Protobuf would write a tag that is not UTF-8, and then refuse to read the event.
  std::string field = "\n";  // The key of a Value's first field, its tag.
  io::append_varint(field, tag.size());
  proto::Summary::Value& value = *summary.add_value();
  if (!io::parse_message(field.append(tag), value)) invalid("a summary's tag must be UTF-8");
  return value;
}

template <class Use>
void for_each_number(const Tensor& values, const Use& use) {
  visit_dtype(values.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_same_v<T, std::string>) {
      invalid("this summary needs numbers, not strings");
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      for (const T value : values.data<T>()) use(static_cast<float>(value));
    } else {
      for (const T value : values.data<T>()) use(static_cast<double>(value));
    }
  });
}

void expect_finite(double value, std::string_view tag) {
  if (std::isfinite(value)) return;
  invalid("{} in summary histogram{}{}", std::isnan(value) ? "Nan" : "Infinity",
          tag.empty() ? "" : " for: ", tag);
}

// TensorFlow's: each is a tenth further from zero than the last, from 1e-12 to 1e20.
const std::vector<double>& histogram_limits() {
  static const std::vector<double> limits = [] {
    std::vector<double> all = {-kLargestDouble, 0, kLargestDouble};
    for (double limit = 1e-12; limit < 1e20;) {
      all.insert(all.end(), {-limit, limit});
      limit *= 1.1;
    }
    std::ranges::sort(all);
    return all;
  }();
  return limits;
}

// Values from zero up fill 0 to 255. If any is negative, zero goes to 128 instead.
std::vector<std::uint8_t> scaled_pixels(const Tensor& image, const io::Color& bad_color) {
  const std::size_t channels = image.shape()[-1];
  std::vector<float> values;
  for_each_number(image, [&](double value) { values.push_back(static_cast<float>(value)); });
  const auto pixel = [&](std::size_t start) { return std::span(values).subspan(start, channels); };
  const auto is_sound = [&](std::size_t start) {
    return std::ranges::all_of(pixel(start), [](float value) { return std::isfinite(value); });
  };
  bool negative = false;
  float reach = 0;
  for (std::size_t start = 0; start < values.size(); start += channels) {
    if (!is_sound(start)) continue;
    for (const float value : pixel(start)) {
      negative = negative || value < 0;
      reach = std::max(reach, std::abs(value));
    }
  }
  const float scale = reach < 1e-6F ? 0 : (negative ? 127.0F : 255.0F) / reach;
  const float offset = negative ? 128 : 0;
  std::vector<std::uint8_t> pixels;
  for (std::size_t start = 0; start < values.size(); start += channels) {
    const bool sound = is_sound(start);
    for (std::size_t i = 0; i < channels; ++i) {
      pixels.push_back(sound ? static_cast<std::uint8_t>(values[start + i] * scale + offset)
                             : bad_color[i]);
    }
  }
  return pixels;
}

}  // namespace

std::string io::scalars_summary(const Tensor& tags, const Tensor& values) {
  if (tags.size() != values.size()) {
    invalid("a scalar summary needs one value for each tag, but has {} for {}{}", values.shape(),
            tags.size() == 1 ? "" : "tags of ",
            tags.size() == 1 ? tags.item<std::string>() : to_string(tags.shape()));
  }
  proto::Summary summary;
  auto tag = tags.data<std::string>().begin();
  for_each_number(values, [&](double value) {
    add_tagged(summary, *tag++).set_simple_value(static_cast<float>(value));
  });
  return serialize_message(summary);
}

std::string io::described_summary(std::string_view tag, const Tensor& tensor,
                                  std::string_view metadata) {
  proto::Summary summary;
  proto::Summary::Value& value = add_tagged(summary, tag);
  if (!parse_message(metadata, *value.mutable_metadata())) {
    invalid("the metadata of the summary {} is not a SummaryMetadata", tag);
  }
  // TensorBoard cannot read packed strings.
  const bool strings = tensor.dtype() == DType::kString;
  to_proto(tensor, *value.mutable_tensor(),
           strings ? TensorEncoding::kListed : TensorEncoding::kPacked);
  return serialize_message(summary);
}

std::string io::images_summary(std::string_view tag, const Tensor& images, std::int64_t max_images,
                               const Color& bad_color) {
  const Shape& shape = images.shape();
  if (shape.rank() != 4 || (shape[3] != 1 && shape[3] != 3 && shape[3] != 4)) {
    invalid("the images of {} must be [count,height,width,1 or 3 or 4], not {}", tag, shape);
  }
  if (images.dtype() != DType::kUInt8 && !is_floating(images.dtype())) {
    invalid("the images of {} must be uint8 or floating, not {}", tag, images.dtype());
  }
  proto::Summary summary;
  for (std::int64_t i = 0; i < std::min(shape[0], max_images); ++i) {
    const Tensor image = images.rows(i, i + 1);
    const std::vector<std::uint8_t> pixels = is_floating(image.dtype())
                                                 ? scaled_pixels(image, bad_color)
                                                 : image.to_vector<std::uint8_t>();
    const std::string own_tag =
        max_images > 1 ? fmt::format("{}/image/{}", tag, i) : fmt::format("{}/image", tag);
    proto::Summary::Image& entry = *add_tagged(summary, own_tag).mutable_image();
    entry.set_encoded_image_string(encode_png(Tensor::of({shape[1], shape[2], shape[3]}, pixels)));
    entry.set_height(static_cast<std::int32_t>(shape[1]));
    entry.set_width(static_cast<std::int32_t>(shape[2]));
    entry.set_colorspace(static_cast<std::int32_t>(shape[3]));
  }
  return serialize_message(summary);
}

Tensor io::equal_buckets(const Tensor& values, std::int64_t count) {
  Tensor result(DType::kFloat64, {count, 3});
  if (count == 0 || values.size() == 0) return result;
  double least = kLargestDouble;
  double most = -kLargestDouble;
  for_each_number(values, [&](double value) {
    expect_finite(value, "");
    least = std::min(least, value);
    most = std::max(most, value);
  });
  const double width = (most - least) / static_cast<double>(count);
  const std::span<double> rows = result.data<double>();
  for (std::int64_t i = 0; i < count; ++i) {
    rows[3 * i] = least + width * static_cast<double>(i);
    rows[3 * i + 1] = i + 1 == count ? most : least + width * static_cast<double>(i + 1);
  }
  const auto last = static_cast<double>(count - 1);
  for_each_number(values, [&](double value) {
    // When all values are equal this is a NaN, and the last bucket takes them.
    const double place = std::floor((value - least) / width);
    ++rows[3 * static_cast<std::int64_t>(place < last ? place : last) + 2];
  });
  return result;
}

std::string scalar_summary(std::string_view tag, double value) {
  return io::scalars_summary(Tensor::scalar(std::string(tag)), Tensor::scalar(value));
}

std::string histogram_summary(std::string_view tag, const Tensor& values) {
  const std::vector<double>& limits = histogram_limits();
  std::vector<double> counts(limits.size());
  double least = kLargestDouble;
  double most = -kLargestDouble;
  double sum = 0;
  double squares = 0;
  for_each_number(values, [&](double value) {
    expect_finite(value, tag);
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, value) - limits.begin()];
    least = std::min(least, value);
    most = std::max(most, value);
    sum += value;
    squares += value * value;
  });
  proto::Summary summary;
  proto::HistogramProto& histogram = *add_tagged(summary, tag).mutable_histo();
  histogram.set_min(least);
  histogram.set_max(most);
  histogram.set_num(static_cast<double>(values.size()));
  histogram.set_sum(sum);
  histogram.set_sum_squares(squares);
  for (std::size_t i = 0; i < limits.size(); ++i) {
    // A run of empty buckets is stored as its last.
    if (counts[i] == 0 && i + 1 < limits.size() && counts[i + 1] == 0) continue;
    histogram.add_bucket_limit(limits[i]);
    histogram.add_bucket(counts[i]);
  }
  return io::serialize_message(summary);
}

std::string image_summary(std::string_view tag, const Tensor& images, int max_images) {
  return io::images_summary(tag, images, max_images, {255, 0, 0, 255});
}

std::string tensor_summary(std::string_view tag, const Tensor& tensor, std::string_view plugin) {
  proto::SummaryMetadata metadata;
  if (!plugin.empty()) metadata.mutable_plugin_data()->set_plugin_name(std::string(plugin));
  return io::described_summary(tag, tensor, io::serialize_message(metadata));
}

std::string merge_summaries(const std::vector<std::string>& summaries) {
  proto::Summary merged;
  std::set<std::string> tags;
  for (const std::string& bytes : summaries) {
    proto::Summary part;
    if (!io::parse_message(bytes, part)) invalid("one of the strings to merge is not a summary");
    for (proto::Summary::Value& value : *part.mutable_value()) {
      if (!value.tag().empty() && !tags.insert(value.tag()).second) {
        invalid("Duplicate tag {} found in summary inputs", value.tag());
      }
      merged.add_value()->Swap(&value);
    }
  }
  return io::serialize_message(merged);
}

}  // namespace shardloop
