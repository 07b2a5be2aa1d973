#pragma once

#include <functional>
#include <string>

#include "ir/program.h"

namespace shardloop::ir {

/// Such as "float32[128,10]x8" for a value that differs among eight replicas.
std::string to_string(const Type& type);

/// One line for each instruction. Values are numbered in order of appearance, and small constants
/// shown in place. What `annotate` returns for a value follows its type.
std::string print(const Program& program, const std::function<std::string(ValueId)>& annotate = {});

}  // namespace shardloop::ir
