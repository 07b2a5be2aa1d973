#include "graph/resources.h"

#include "core/errors.h"

namespace shardloop::graph {

std::shared_ptr<Resource> Resources::find_or_make(const std::string& name,
                                                  FunctionRef<std::shared_ptr<Resource>()> make) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Resource>& found = by_name_[name];
  if (found == nullptr) found = make();
  return found;
}

void Resources::fail_as_other_kind(const std::string& name) {
  invalid("'{}' is the name of another kind of resource", name);
}

// Destructors run outside the lock, since one may join a thread that is looking up a resource.

void Resources::erase(const std::string& name) {
  decltype(by_name_)::node_type removed;
  const std::lock_guard lock(mutex_);
  removed = by_name_.extract(name);
}

void Resources::clear() {
  decltype(by_name_) removed;
  const std::lock_guard lock(mutex_);
  removed.swap(by_name_);
}

}  // namespace shardloop::graph
