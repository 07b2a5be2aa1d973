#pragma once

// How a session reaches the cluster that its target names. The room `dist` implements it.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/remote.h"
#include "runtime/variable_store.h"

namespace shardloop::runtime {

/// One session's view of a cluster.
class ClusterLink : public compiler::RemoteVariables {
 public:
  /// The variables that this process's own task keeps.
  virtual std::shared_ptr<NamedCells> own_cells() const = 0;

  struct Whole {
    const graph::Node* handle = nullptr;
    int task = 0;
    Tensor value;
  };
  /// These move whole variables: `pull` gives each a new value.
  void pull(std::vector<Whole>& variables, const Patience& patience) const;
  void push(std::vector<Whole>& variables, const Patience& patience) const;
};

using LinkSource = std::function<std::shared_ptr<ClusterLink>()>;

/// Makes a target known to the process's sessions, or with an empty `source` forgets it.
void set_link_source(const std::string& target, LinkSource source);

/// Throws UnimplementedError for a target that no server of this process has.
std::shared_ptr<ClusterLink> link_to(const std::string& target);

}  // namespace shardloop::runtime
