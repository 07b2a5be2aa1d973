#include "ir/table_rows.h"

#include <bit>

#include "core/errors.h"

namespace shardloop::ir {
namespace {

template <class Update>
auto numbers_of_row_update(Update& update) {
  return std::array{
      &update.settings[0],      &update.settings[1],        &update.settings[2],
      &update.settings[3],      &update.gradient_limits[0], &update.gradient_limits[1],
      &update.weight_limits[0], &update.weight_limits[1],   &update.weight_decay};
}

}  // namespace

int RowUpdate::slots() const {
  if (rule == RowRule::kSgd) return 0;
  return rule < RowRule::kRmsProp ? 1 : 2;
}

Dims RowUpdate::ints() const {
  Dims ints{static_cast<std::int64_t>(rule), flags};
  for (const float* number : numbers_of_row_update(*this)) {
    ints.push_back(std::bit_cast<std::int32_t>(*number));
  }
  return ints;
}

RowUpdate RowUpdate::of(const Dims& ints) {
  RowUpdate update;
  const auto numbers = numbers_of_row_update(update);
  if (ints.size() < 2 + numbers.size() || ints[0] < 0 ||
      ints[0] > static_cast<std::int64_t>(RowRule::kFtrl)) {
    invalid("{} is no update of rows", shardloop::to_string(ints));
  }
  update.rule = static_cast<RowRule>(ints[0]);
  update.flags = ints[1];
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    *numbers[i] = std::bit_cast<float>(static_cast<std::int32_t>(ints[2 + i]));
  }
  return update;
}

}  // namespace shardloop::ir
