// Loops for the types that are only stored. They are rare, and so compiled once, for the baseline.

#include "backend/cpu/kernels/stored_types.h"

#include <limits>

#include "core/dtypes.h"
#include "core/stored_types.h"

namespace shardloop::cpu {
namespace {

using WideElement = std::complex<double>;

template <class To, class From>
To cast_stored(From from) {
  if constexpr (std::is_same_v<To, std::uint64_t> && std::is_floating_point_v<From>) {
    // Out of range, the plain conversion is undefined. Negative numbers wrap, as through int64.
    if (from >= 0 && from < 0x1p64) return static_cast<To>(from);
    return from < 0 && from > -0x1p63 ? static_cast<std::int64_t>(from)
                                      : std::numeric_limits<std::int64_t>::min();
  } else {
    return cast_element<To>(from);
  }
}

template <class To, class From>
void run_stored_cast(const Call& call, Slots slots, std::int64_t count) {
  const Source<From> from = call.operand<From>(slots, 0);
  To* to = call.result<To>(slots);
  for (std::int64_t i = 0; i < count; i += kBlock, to += kBlock) {
    const From* x = from.at(i);
    for (std::int64_t j = 0; j < kBlock; ++j) to[j] = cast_stored<To>(x[j]);
  }
}

template <class Stored, class Other>
Call::Loop cast_either_way(bool from_stored) {
  return from_stored ? run_stored_cast<Other, Stored> : run_stored_cast<Stored, Other>;
}

}  // namespace

Call::Loop stored_cast_loop(DType from, DType to) {
  const bool out = is_stored_only(from);
  if (!out && !is_stored_only(to)) return nullptr;
  const DType other = out ? to : from;
  return visit_stored_type(out ? from : to, [&]<class T>(std::type_identity<T>) -> Call::Loop {
    if constexpr (std::is_integral_v<T>) {
      if (other == DType::kInt32) return cast_either_way<T, std::int32_t>(out);
      if (other == DType::kInt64) return cast_either_way<T, std::int64_t>(out);
    }
    if constexpr (!std::is_integral_v<T> || std::is_same_v<T, std::uint64_t>) {
      if (other == DType::kFloat32) return cast_either_way<T, float>(out);
      if (other == DType::kFloat64) return cast_either_way<T, double>(out);
    }
    if constexpr (kIsComplex<T>) {
      if (to == DType::kComplex64) return run_stored_cast<std::complex<float>, T>;
      if (to == DType::kComplex128) return run_stored_cast<std::complex<double>, T>;
    }
    return nullptr;
  });
}

Call::Loop wide_select_loop() {
  return [](const Call& call, Slots slots, std::int64_t count) {
    const Source<std::uint8_t> conditions = call.operand<std::uint8_t>(slots, 0);
    auto* to = call.result<WideElement>(slots);
    for (std::int64_t i = 0; i < count; ++i) {
      to[i] = *call.operand<WideElement>(slots, *conditions.at(i) != 0 ? 1 : 2).at(i);
    }
  };
}

Call::Loop wide_copy_loop() { return run_stored_cast<WideElement, WideElement>; }

}  // namespace shardloop::cpu
