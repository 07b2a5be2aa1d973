#pragma once

// Holds what a device computes against the native back end.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backend/hlo/module.h"
#include "shardloop/session.h"

namespace shardloop::hlo {

/// Something to run, a number of times over, from freshly initialised variables.
struct Workload {
  Graph graph;
  std::vector<Fetch> fetches;
  Feeds feeds;
  int steps = 1;

  Value fed(const Tensor& tensor);
  /// Fed numbers in [-1, 1), or integers in [0, bound). They are the same in every process.
  Value numbers(const Shape& shape, DType dtype = DType::kFloat32);
  Value integers(const Shape& shape, int bound);
  void fetch(const Results& results);
};

/// The values fetched in the last step, and then the variables.
std::vector<Tensor> outcome(const Workload& workload, const std::string& backend);

/// The program as a device gets it.
ir::Program prepared(const Workload& workload);
/// The whole program as one module, whose written variables have aliases.
Module whole_module(const ir::Program& program, int devices);

/// Floating elements may differ by `units` in the last place of their tensor's largest, or of 1.
/// With none, every bit must agree, except in a NaN.
void expect_agreement(const std::vector<Tensor>& got, const std::vector<Tensor>& wanted,
                      double units);

/// For tests that need XLA's CPU plugin.
class OnPlugin : public testing::Test {
 protected:
  void SetUp() override;

  static std::string backend(int devices);
  /// Also expects that the program is one module, of which nothing is left to the host.
  static void expect_native_results(const Workload& workload, double units,
                                    const std::vector<int>& devices = {1});
  /// Expects the native back end's error, in its words.
  static void expect_native_failure(const Workload& workload, const std::string& part,
                                    const std::vector<int>& devices = {1});
};

}  // namespace shardloop::hlo
