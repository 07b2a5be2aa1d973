#pragma once

// From the part of a graph that a run needs to a program of primitives, specialised on its shapes.

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "compiler/evaluator.h"
#include "graph/node.h"
#include "ir/program.h"

namespace shardloop::compiler {

class RemoteVariables;

struct FedValue {
  graph::Edge edge;
  DType dtype = DType::kFloat32;
  Shape shape;
};

struct Request {
  graph::Edges fetches;
  std::vector<graph::Node*> targets;  ///< Run for their effects.
  std::vector<FedValue> feeds;
  int cores = 1;
  /// How many hosts lower it, and whether a run of theirs makes the feeds the same on all.
  int hosts = 1;
  bool feeds_agree = false;
  /// Keys the random ops that have no seed.
  std::int64_t entropy = 0;
  std::function<bool(const graph::Node&)> is_initialized;
  /// Null unless the session is in a cluster.
  const RemoteVariables* remote = nullptr;
  /// If set, this finished region is run by itself. Its parameters are fed, and so is whatever it
  /// captures, apart from constants and variables.
  const graph::Region* region = nullptr;
  /// For a device, which holds no dynamic value: a loop whose length has a known limit stacks its
  /// values in static ones.
  bool static_stacks = false;
};

struct Lowered {
  ir::Program program;
  /// The variable or random op behind each state slot.
  std::vector<const graph::Node*> state;
  /// The program is right for only as long as these variables stay uninitialised.
  std::vector<const graph::Node*> uninitialized;
  /// The variables that are written outside replicas, or by a single one.
  std::set<const graph::Node*> written_by_host;
  std::uint8_t queue_use = 0;
};

/// The callers of these two hold the graph's mutex, shared.
Lowered lower(const Request& request, Evaluator evaluator);
/// The `graph::QueueUse` bits of all that a request runs.
std::uint8_t queue_use(const Request& request);

}  // namespace shardloop::compiler
