#include "backend/cpu/kernels/window_spans.h"

#include <algorithm>
#include <numeric>

#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// Of the places `origin + i * step` for `i` below `count`, keeps those that are in [0, limit).
Span span_within(Span::Run result, Span::Run terms, std::int64_t origin, std::int64_t limit) {
  const std::int64_t step = terms.source_step;
  const std::int64_t begin = origin < 0 ? ceil_div(-origin, step) : 0;
  const std::int64_t end =
      std::min(terms.count, origin < limit ? ceil_div(limit - origin, step) : 0);
  if (begin >= end) return {{result.first, 1, result.step, 0}, {}, 0};
  return {result,
          {terms.first + begin * terms.step, end - begin, terms.step, step},
          origin + begin * step};
}

// Adds a span of one result, as part of the last if it can.
void extend(Spans& spans, const Span& one) {
  if (!spans.empty()) {
    auto& [results, terms, source] = spans.back();
    if (terms.first == one.terms.first && terms.count == one.terms.count &&
        results.first + results.count * results.step == one.results.first) {
      ++results.count;
      return;
    }
  }
  spans.push_back(one);
}

Spans spans_of_outputs(const ir::WindowAxis& axis, std::int64_t begin, std::int64_t end) {
  Spans spans;
  for (std::int64_t i = begin; i < end; ++i) {
    extend(spans, span_within({i, 1, 1, axis.stride}, {0, axis.size, 1, axis.dilation},
                              i * axis.stride - axis.before, axis.input));
  }
  return spans;
}

}  // namespace

std::vector<Spans> output_spans(const ir::WindowAxis& axis, std::int64_t length) {
  std::vector<Spans> bands;
  for (std::int64_t begin = 0; begin < axis.output; begin += length) {
    bands.push_back(spans_of_outputs(axis, begin, std::min(begin + length, axis.output)));
  }
  return bands;
}

std::vector<Spans> input_spans(const ir::WindowAxis& axis, std::int64_t length) {
  // Input i meets tap t, counted from the last, in the output (i - reach + t dilation) / stride,
  // where that divides. So inputs that are a stride apart have the same taps, a period apart.
  const std::int64_t reach = axis.reach() - 1 - axis.before;
  const std::int64_t common = std::gcd(axis.stride, axis.dilation);
  const std::int64_t period = axis.stride / common;
  Dims first_taps(std::min(axis.stride, axis.input), axis.size);
  for (std::int64_t tap = 0; tap < std::min(period, axis.size); ++tap) {
    const std::int64_t phase =
        ((reach - tap * axis.dilation) % axis.stride + axis.stride) % axis.stride;
    if (phase < axis.input) first_taps[phase] = tap;
  }

  std::vector<Spans> bands;
  for (std::int64_t begin = 0; begin < axis.input; begin += length) {
    const std::int64_t end = std::min(begin + length, axis.input);
    Spans& spans = bands.emplace_back();
    for (std::int64_t start = begin; start < std::min(end, begin + axis.stride); ++start) {
      const std::int64_t tap = first_taps[start % axis.stride];
      const Span::Run taps{tap, ceil_div(axis.size - tap, period), period, axis.dilation / common};
      for (std::int64_t i = start; i < end; i += axis.stride) {
        extend(spans, span_within({i, 1, axis.stride, 1}, taps,
                                  (i - reach + tap * axis.dilation) / axis.stride, axis.output));
      }
    }
  }
  return bands;
}

std::vector<Spans> tap_spans(const ir::WindowAxis& axis, std::int64_t length) {
  std::vector<Spans> bands;
  for (std::int64_t begin = 0; begin < axis.output; begin += length) {
    // Taps and outputs play the same part in finding an input, so they can change places.
    const ir::WindowAxis swapped{.input = axis.input,
                                 .output = axis.size,
                                 .size = std::min(length, axis.output - begin),
                                 .stride = axis.dilation,
                                 .dilation = axis.stride,
                                 .before = axis.before - begin * axis.stride};
    bands.push_back(spans_of_outputs(swapped, 0, axis.size));
  }
  return bands;
}

}  // namespace shardloop::cpu
