#include <algorithm>
#include <cmath>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;
using namespace std::string_literals;

int channel_axis(const Call& c) { return c.attr<std::string>("data_format") == "NCHW" ? 1 : 3; }

// The geometry of a window, in the op's own order of axes.
class Sliding {
 public:
  Sliding(const Call& c, const Dims& input, const Dims& size, std::int64_t channels)
      : call_(c), input_(input), size_(size), output_(input) {
    output_[channel_axis(c)] = channels;
    for (const int i : {0, 1}) {
      const int axis = spatial_axis(i);
      const std::int64_t reach = (size[i] - 1) * setting("dilations", i) + 1;
      const std::int64_t stride = setting("strides", i);
      std::int64_t margins = 0;
      if (c.attr<std::string>("padding") == "SAME") {
        margins =
            std::max<std::int64_t>((input[axis] - 1) / stride * stride + reach - input[axis], 0);
        before_[i] = margins / 2;
      } else if (c.attr<std::string>("padding") == "EXPLICIT") {
        before_[i] = c.attr<Dims>("explicit_paddings")[2 * axis];
        margins = before_[i] + c.attr<Dims>("explicit_paddings")[2 * axis + 1];
      }
      output_[axis] = (input[axis] + margins - reach) / stride + 1;
    }
  }

  const Dims& output() const { return output_; }

  // The places that an output sees, each with its tap.
  std::vector<std::pair<Dims, Dims>> taps(const Dims& output) const {
    std::vector<std::pair<Dims, Dims>> found;
    for_each_index(size_, [&](const Dims& tap) {
      Dims at = output;
      for (const int i : {0, 1}) {
        std::int64_t& place = at[spatial_axis(i)];
        place = place * setting("strides", i) + tap[i] * setting("dilations", i) - before_[i];
        if (place < 0 || place >= input_[spatial_axis(i)]) return;
      }
      found.emplace_back(at, tap);
    });
    return found;
  }

 private:
  int spatial_axis(int i) const { return i + (channel_axis(call_) == 1 ? 2 : 1); }
  std::int64_t setting(const char* name, int i) const {
    return call_.attrs.contains(name) ? call_.attr<Dims>(name)[spatial_axis(i)] : 1;
  }

  const Call& call_;
  Dims input_;
  Dims size_;
  Dims output_;
  Dims before_{0, 0};
};

// A convolution is a sum of products x f y. The one that is `wanted` is the sum of the other two.
Reference convolution(bool depthwise, int wanted) {
  return [=](const Call& c) {
    Array x = wanted == 0 ? Array(c[0].ints()) : c[0];
    Array f = wanted == 1 ? Array(c[1].ints()) : c[1];
    const std::int64_t in = f.dims[2];
    const std::int64_t out = f.dims[3];
    const Sliding window(c, x.dims, part(f.dims, 0, 2), depthwise ? in * out : out);
    const int axis = channel_axis(c);
    Array y = wanted == 2 ? Array(window.output()) : c[2];
    for_each_index(y.dims, [&](const Dims& o) {
      for (const auto& [at, tap] : window.taps(o)) {
        for (std::int64_t i = 0; i < (depthwise ? 1 : in); ++i) {
          const std::int64_t from =
              depthwise ? o[axis] / out : o[axis] * x.dims[axis] / out / in * in + i;
          double& a = x[replaced(at, axis, from)];
          double& b = f[joined(tap, {from % in, o[axis] % out})];
          if (wanted == 0) a += b * y[o];
          if (wanted == 1) b += a * y[o];
          if (wanted == 2) y[o] += a * b;
        }
      }
    });
    return wanted == 0 ? x : wanted == 1 ? f : y;
  };
}

Sliding pool(const Call& c, const Dims& input) {
  const int axis = channel_axis(c);
  return {c, input, part(erased(c.attr<Dims>("ksize"), axis), 1), input[axis]};
}

Dims largest(const Sliding& window, const Array& x, const Dims& output) {
  Dims best;
  for (const auto& [at, tap] : window.taps(output)) {
    if (best.empty() || (!std::isnan(x[best]) && !(x[at] <= x[best]))) best = at;
  }
  return best;
}

Array max_pool(const Call& c) {
  const Sliding window = pool(c, c[0].dims);
  return generate(window.output(),
                  [&](const Dims& o) { return c.inputs.back()[largest(window, c[0], o)]; });
}

Array max_unpool(const Call& c) {
  const Sliding window = pool(c, c[0].dims);
  Array dx(c[0].dims);
  for_each_index(window.output(), [&](const Dims& o) { dx[largest(window, c[0], o)] += c[2][o]; });
  return dx;
}

Array avg_pool(const Call& c) {
  const Sliding window = pool(c, c[0].dims);
  return generate(window.output(), [&](const Dims& o) {
    double sum = 0;
    for (const auto& [at, tap] : window.taps(o)) sum += c[0][at];
    return sum / static_cast<double>(window.taps(o).size());
  });
}

Array avg_unpool(const Call& c) {
  Array dx(c[0].ints());
  const Sliding window = pool(c, dx.dims);
  for_each_index(window.output(), [&](const Dims& o) {
    const auto taps = window.taps(o);
    for (const auto& [at, tap] : taps) dx[at] += c[1][o] / static_cast<double>(taps.size());
  });
  return dx;
}

Arrays batch_norm(const Call& c) {
  const int axis = channel_axis(c);
  Arrays out{c[0], c[3], c[4], c[3], c[4], Array()};
  if (c.attr<bool>("is_training")) {
    const auto count = static_cast<double>(c[0].size()) / static_cast<double>(c[1].size());
    out[3] = out[4] = Array(c[1].dims);
    for_each_index(c[0].dims, [&](const Dims& i) { out[3].values[i[axis]] += c[0][i] / count; });
    for_each_index(c[0].dims, [&](const Dims& i) {
      out[4].values[i[axis]] += std::pow(c[0][i] - out[3].values[i[axis]], 2) / count;
    });
    const double factor = c.attr<double>("exponential_avg_factor");
    for (const int k : {1, 2}) {
      out[k] = generate(c[1].dims, [&](const Dims& i) {
        const double fresh = out[2 + k][i] * (k == 2 ? count / (count - 1) : 1);
        return factor == 1 ? fresh : (1 - factor) * c[2 + k][i] + factor * fresh;
      });
    }
  }
  out[0] = generate(c[0].dims, [&](const Dims& i) {
    const Dims k{i[axis]};
    return (c[0][i] - out[3][k]) / std::sqrt(out[4][k] + c.attr<double>("epsilon")) * c[1][k] +
           c[2][k];
  });
  out[0].dtype = DType::kFloat32;
  return out;
}

void add_convolutions(Subjects& t) {
  const Attrs::value_type unit{"strides", Dims{1, 1, 1, 1}};
  const Attrs::value_type wide{"strides", Dims{1, 2, 3, 1}};
  const Attrs::value_type same{"padding", "SAME"s};
  const Attrs::value_type valid{"padding", "VALID"s};
  const Attrs::value_type first{"data_format", "NCHW"s};
  const Attrs::value_type dilated{"dilations", Dims{1, 2, 2, 1}};
  for (const bool depthwise : {false, true}) {
    const std::string name = depthwise ? "DepthwiseConv2dNative" : "Conv2D";
    const std::int64_t out = depthwise ? 4 : 2;
    Subject& forward =
        t.op(name, convolution(depthwise, 2), kAbsolute)
            .on({any({2, 3, 3, 2}), any({3, 2, 2, 2})}, {unit, same})
            .on({any({1, 5, 7, 1}), any({2, 3, 1, 3})}, {wide, same})
            .on({any({1, 5, 4, 2}), any({2, 2, 2, 1})}, {unit, valid, dilated})
            .on({any({1, 2, 3, 4}), any({2, 2, 2, 3})}, {unit, valid, first})
            .on({any({1, 2, 2, 3}), any({1, 1, 3, 2})}, {unit, valid})
            .on({any({1, 2, 2, 1}), any({2, 2, 1, 1})},
                {unit,
                 {"padding", "EXPLICIT"s},
                 {"explicit_paddings", Dims{0, 0, 3, 0, 1, 3, 0, 0}}})
            .on({any({0, 3, 3, 2}), any({2, 2, 2, 2})}, {unit, same})
            .at_edge({any({1, 3, 3, 19}), any({3, 3, 19, 1})}, {unit, same, dilated})
            .refuses("does not fit images", {any({1, 3, 3, 3}), any({2, 2, 2, 2})}, {unit, same})
            .refuses("does not fit an image", {any({1, 2, 3, 1}), any({3, 2, 1, 2})}, {unit, valid})
            .refuses("'strides'", {any({1, 3, 3, 1}), any({2, 2, 1, 2})},
                     {{"strides", Dims{2, 1, 1, 1}}, same});
    if (!depthwise) forward.on({any({1, 2, 3, 4}), any({2, 2, 2, 4})}, {unit, valid});
    t.op(name + "BackpropInput", convolution(depthwise, 0), kAbsolute)
        .on({list({1, 4, 5, 2}), any({3, 2, 2, 2}), any({1, 2, 2, out})}, {wide, same})
        .on({list({1, 2, 3, 3}), any({2, 2, 2, 2}), any({1, out, 2, 2})}, {unit, valid, first})
        .refuses("must have shape", {list({1, 3, 3, 2}), any({2, 2, 2, 2}), any({1, 3, 3, out})},
                 {unit, valid});
    t.op(name + "BackpropFilter", convolution(depthwise, 1), kAbsolute)
        .on({any({1, 4, 5, 2}), list({3, 2, 2, 2}), any({1, 2, 2, out})}, {wide, same})
        .on({any({1, 2, 3, 3}), list({2, 2, 2, 2}), any({1, out, 2, 2})}, {unit, valid, first});
  }
}

void add_pools(Subjects& t) {
  const Attrs::value_type size{"ksize", Dims{1, 2, 3, 1}};
  const Attrs::value_type strides{"strides", Dims{1, 2, 2, 1}};
  const Attrs::value_type same{"padding", "SAME"s};
  const Attrs::value_type valid{"padding", "VALID"s};
  for (Subject* subject : {&t.op("MaxPool", max_pool), &t.op("AvgPool", avg_pool, kAbsolute)}) {
    subject->on({any({2, 3, 5, 2})}, {size, strides, same})
        .on({any({1, 2, 4, 3})}, {{"ksize", Dims{1, 1, 2, 2}},
                                  {"strides", Dims{1, 1, 2, 1}},
                                  valid,
                                  {"data_format", "NCHW"s}})
        .on({any({2, 2, 3, 2})}, {size, strides, valid})
        .on({any({0, 2, 3, 1})}, {size, strides, valid})
        .at_edge({any({1, 4, 5, 19})}, {size, strides, valid})
        .at_edge({given({1, 2, 3, 1}, {1, kNan, 3, 4, 5, 6})}, {size, strides, same})
        .refuses("does not fit", {any({1, 1, 3, 1})}, {size, strides, valid});
  }
  t.op("MaxPoolGrad", max_unpool, kAbsolute)
      .on({any({1, 3, 5, 2}), any({1, 2, 3, 2}), any({1, 2, 3, 2})}, {size, strides, same})
      .at_edge({between({1, 2, 5, 19}, 1, 1), any({1, 1, 2, 19}), any({1, 1, 2, 19})},
               {size, strides, valid});
  t.op("MaxPoolGradGrad", max_pool)
      .on({any({1, 3, 5, 2}), any({1, 2, 3, 2}), any({1, 3, 5, 2})}, {size, strides, same});
  t.op("AvgPoolGrad", avg_unpool, kAbsolute)
      .on({list({2, 2, 3, 2}), any({2, 1, 1, 2})}, {size, strides, valid})
      .on({list({1, 3, 5, 2}), any({1, 2, 3, 2})}, {size, strides, same});
}

}  // namespace

void add_spatial_cases(Subjects& t) {
  add_convolutions(t);
  add_pools(t);
  const Input row = positive({2});
  const auto images = [](Sizes dims) { return any(dims).as(DType::kFloat32); };
  t.op("FusedBatchNormV3", batch_norm, kAbsolute)
      .on({images({2, 3, 1, 2}), row, row, any({0}), any({0})})
      .on({images({3, 2, 1, 2}), row, row, row, row},
          {{"data_format", "NCHW"s}, {"exponential_avg_factor", 0.25}})
      .on({images({2, 1, 2, 2}), row, row, row, row}, {{"is_training", false}, {"epsilon", 0.5}})
      .refuses("'scale' must have shape", {images({1, 2, 2, 3}), row, row, row, row});
}

}  // namespace shardloop::trial
