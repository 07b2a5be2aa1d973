#pragma once

#include <cstdint>
#include <string>

#include "ir/program.h"
#include "shardloop/error.h"

namespace shardloop::ir {

/// The largest static value that a program computes, which takes the blame when memory runs out.
class LargestValue {
 public:
  explicit LargestValue(const Program& program);

  /// Throws ResourceExhaustedError if it could never be allocated.
  void expect_room() const;
  /// Throws `error` again, naming the value's op and size.
  [[noreturn]] void blame(const ResourceExhaustedError& error) const;

 private:
  std::string origin_;
  Type type_;
};

}  // namespace shardloop::ir
