#include "data/pipeline.h"

#include <algorithm>
#include <utility>

#include "core/recorder.h"
#include "data/ahead.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/iterators.h"

namespace shardloop {
namespace data {

Pipeline::Pipeline(const DatasetData& dataset, Item operands, Options options)
    : context_(std::make_shared<Context>()), stage_(dataset.stage) {
  context_->workspace = std::move(options.workspace);
  context_->homes = dataset.homes;
  context_->lasting = options.lasting;
  for (const auto& passes : stage_->passes)
    context_->pass = std::max(context_->pass, passes->load());
  for (const auto& passes : stage_->passes) passes->store(context_->pass + 1);
  stream_ = stage_->open(Scope{context_}.nested(stage_->captures, std::move(operands), 0));
}

bool Pipeline::next(Item& item, const Patience& patience) {
  const auto span = recorder::Span::of([] {
    return ProfileRow{ProfileKind::kHostOp, "next_element", recorder::Span::enclosing_op()};
  });
  std::unique_lock lock(mutex_);
  for (; busy_; patience.check()) freed_.wait_for(lock, kPollInterval);
  busy_ = true;
  lock.unlock();
  const auto release = [](Pipeline* self) {
    const std::lock_guard again(self->mutex_);
    self->busy_ = false;
    self->freed_.notify_one();
  };
  const std::unique_ptr<Pipeline, decltype(release)> turn(this, release);
  return pull(stream_, item, patience);
}

runtime::Monitor& Pipeline::monitor() {
  return context_->workspace != nullptr ? context_->workspace->monitor() : own_monitor_;
}

std::shared_ptr<Pipeline> IteratorSlot::get() {
  const std::lock_guard lock(mutex_);
  return pipeline_;
}

// The old one goes after the lock does, since it may have threads to wait for.
void IteratorSlot::set(std::shared_ptr<Pipeline> pipeline) {
  const std::lock_guard lock(mutex_);
  pipeline_.swap(pipeline);
}

std::string fresh_handle() {
  static std::atomic<std::int64_t> count{0};
  return fmt::format("iterator#{}", count++);
}

const std::shared_ptr<Pipeline>& Access::pipeline(const DatasetIterator& iterator) {
  if (iterator.pipeline_ == nullptr) invalid("this DatasetIterator was moved from");
  return iterator.pipeline_;
}

}  // namespace data

DatasetIterator::DatasetIterator(const Dataset& dataset) {
  const data::DatasetData& recipe = data::Access::data(dataset);
  if (!recipe.stage->captures.empty()) {
    invalid("this dataset uses {}, so iterating over it takes a session of that graph",
            recipe.stage->captures[0].name());
  }
  pipeline_ = std::make_shared<data::Pipeline>(recipe, data::Item(), data::Pipeline::Options{});
}

DatasetIterator::DatasetIterator(const Dataset& dataset, Session& session, const Feeds& feeds,
                                 const RunOptions& options) {
  const data::DatasetData& recipe = data::Access::data(dataset);
  const std::vector<Value> operands = graph::Access::values(recipe.stage->captures);
  pipeline_ = std::make_shared<data::Pipeline>(
      recipe, operands.empty() ? data::Item() : session.run(operands, feeds, options),
      data::Pipeline::Options{runtime::SessionAccess::workspace(session)});
}

// NOLINTNEXTLINE(readability-make-member-function-const): it advances the iterator.
std::optional<std::vector<Tensor>> DatasetIterator::next(const RunOptions& options) {
  data::Pipeline& pipeline = *data::Access::pipeline(*this);
  const data::Patience patience(pipeline.monitor(), options);
  patience.check();
  data::Item item;
  if (!pipeline.next(item, patience)) return std::nullopt;
  return item;
}

std::int64_t DatasetIterator::dropped_rows() const {
  return data::Access::pipeline(*this)->dropped_rows();
}

}  // namespace shardloop
