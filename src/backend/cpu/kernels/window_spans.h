#pragma once

// One axis of a convolution or of its gradients, as runs of results that all have the same terms.
// No term of a span falls in the padding, or between strides.

#include <cstdint>
#include <vector>

#include "ir/window.h"

namespace shardloop::cpu {

struct Span {
  /// Evenly spaced places, and how far each moves the place that is read in the source.
  struct Run {
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::int64_t step = 1;
    std::int64_t source_step = 0;
  };

  Run results;
  Run terms;                ///< There may be none.
  std::int64_t source = 0;  ///< What the first term of the first result reads.
};

using Spans = std::vector<Span>;

/// These give the spans of each band of `length` pixels.
///
/// Results are outputs, terms are taps, and the source is the input.
std::vector<Spans> output_spans(const ir::WindowAxis& axis, std::int64_t length);
/// Results are inputs, terms are taps counted from the last, and the source is the output.
std::vector<Spans> input_spans(const ir::WindowAxis& axis, std::int64_t length);
/// Results are taps, terms are outputs counted from their band's first, and the source is the
/// input.
std::vector<Spans> tap_spans(const ir::WindowAxis& axis, std::int64_t length);

}  // namespace shardloop::cpu
