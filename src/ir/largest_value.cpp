#include "ir/largest_value.h"

#include "core/errors.h"
#include "core/memory.h"

namespace shardloop::ir {

LargestValue::LargestValue(const Program& program) {
  int origin = 0;
  for_each_instr(program.main, [&](const Instr& instr) {
    for (const ValueId result : instr.results) {
      const Type& type = program.type(result);
      if (type.is_dynamic() || type.bytes() <= type_.bytes()) continue;
      type_ = type;
      origin = instr.origin;
    }
  });
  origin_ = program.origins[origin];
}

void LargestValue::expect_room() const {
  try {
    expect_room_for(type_.bytes());
  } catch (const ResourceExhaustedError& error) {
    blame(error);
  }
}

void LargestValue::blame(const ResourceExhaustedError& error) const {
  fail(ErrorCode::kResourceExhausted, "{}{}the run's largest tensor is {}{}, of {}{}: {}", origin_,
       origin_.empty() ? "" : ": ", type_.dtype, type_.shape, size_text(type_.bytes()),
       type_.replicas > 1 ? fmt::format(" on each of {} replicas", type_.replicas) : "",
       error.what());
}

}  // namespace shardloop::ir
