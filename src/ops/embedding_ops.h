#pragma once

// The ops behind shardloop/embedding.h. Bags are as in ir/table_rows.h.

#include <array>
#include <string_view>

namespace shardloop::ops {

/// From sparse ids and perhaps their weights: bags, and each example's length.
inline constexpr std::string_view kPackIds = "_PackIds";
inline constexpr std::string_view kLookUpRows = "_LookUpRows";
/// By the number of slots.
inline constexpr std::array<std::string_view, 3> kUpdateRows{"_UpdateRows", "_UpdateRowsAndSlot",
                                                             "_UpdateRowsAndSlots"};

}  // namespace shardloop::ops
