#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "data/stage.h"
#include "graph/resources.h"

namespace shardloop::data {

/// A dataset being read, by any number of threads in turn.
class Pipeline {
 public:
  struct Options {
    std::shared_ptr<runtime::Workspace> workspace;
    /// As in Context.
    bool lasting = true;
  };

  /// `operands` are the values of the stage's captures.
  Pipeline(const DatasetData& dataset, Item operands, Options options);

  bool next(Item& item, const Patience& patience);
  const ComponentSpecs& specs() const { return stage_->specs; }
  std::int64_t dropped_rows() const { return context_->dropped_rows.load(); }
  /// What a reader outside any run waits on.
  runtime::Monitor& monitor();

 private:
  std::shared_ptr<Context> context_;
  StagePtr stage_;
  runtime::Monitor own_monitor_;
  std::mutex mutex_;
  std::condition_variable freed_;
  bool busy_ = false;
  StreamPtr stream_;
};

/// What an iterator's handle names.
struct IteratorSlot final : graph::Resource {
  std::shared_ptr<Pipeline> get();
  void set(std::shared_ptr<Pipeline> pipeline);

  /// Held while a one-shot iterator starts.
  std::mutex starting;

 private:
  std::mutex mutex_;
  std::shared_ptr<Pipeline> pipeline_;
};

/// A handle that no other iterator in the process has.
std::string fresh_handle();

}  // namespace shardloop::data
