#pragma once

// What ops that run on the host keep outside tensors: iterators, tables, open files.

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/function_ref.h"

namespace shardloop::graph {

/// An unchanging object that an op carries as an attribute. Through a subclass's virtual methods,
/// an op can reach code of an upper room.
class Attachment {
 public:
  Attachment() = default;
  virtual ~Attachment() = default;
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
};

/// State that lasts from run to run. Concurrent runs share it, so it must be thread-safe.
class Resource {
 public:
  Resource() = default;
  virtual ~Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
};

/// A session's resources, by name. Thread-safe.
class Resources {
 public:
  /// Creates it on first use, with the default constructor.
  template <class T>
  std::shared_ptr<T> get(const std::string& name) {
    const auto make = [] { return std::shared_ptr<Resource>(std::make_shared<T>()); };
    std::shared_ptr<T> found = std::dynamic_pointer_cast<T>(find_or_make(name, make));
    if (found == nullptr) fail_as_other_kind(name);
    return found;
  }

  /// These let go; a run that is using a resource keeps it until it is done.
  void erase(const std::string& name);
  void clear();

 private:
  std::shared_ptr<Resource> find_or_make(const std::string& name,
                                         FunctionRef<std::shared_ptr<Resource>()> make);
  [[noreturn]] static void fail_as_other_kind(const std::string& name);

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Resource>> by_name_;
};

/// What the host rule of an effect sees of the run that calls it.
class RunState {
 public:
  /// Throws if the run should end. A rule that waits calls this many times a second.
  virtual void poll() = 0;
  virtual Resources& resources() = 0;

 protected:
  ~RunState() = default;
};

}  // namespace shardloop::graph
