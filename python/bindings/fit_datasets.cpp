// A dataset as the batches of a Keras model, which then need no Python.

#include <nanobind/stl/unique_ptr.h>

#include <utility>

#include "session.h"
#include "shardloop/iterators.h"
#include "train/keras/batches.h"

namespace shardloop::python {
namespace {

class DatasetBatches final : public keras::Batches {
 public:
  DatasetBatches(Dataset dataset, Session* session)
      : dataset_(std::move(dataset)), session_(session) {}
  DatasetBatches(const DatasetBatches&) = delete;
  DatasetBatches& operator=(const DatasetBatches&) = delete;
  ~DatasetBatches() override {
    const WithoutGil released;
    iterator_.reset();
  }

  std::optional<std::int64_t> count() const override {
    const std::int64_t count = dataset_.cardinality();
    return count < 0 ? std::nullopt : std::optional(count);
  }
  void rewind() override {
    block([&](const std::stop_token& stop) {
      iterator_ = session_ == nullptr ? DatasetIterator(dataset_)
                                      : DatasetIterator(dataset_, *session_, {}, {.stop = stop});
    });
  }
  std::optional<keras::Batch> next() override {
    std::optional<keras::Batch> batch;
    block([&](const std::stop_token& stop) { batch = iterator_->next({.stop = stop}); });
    return batch;
  }

 private:
  Dataset dataset_;
  Session* session_;
  std::optional<DatasetIterator> iterator_;
};

// Without an `owner`, it is iterated eagerly.
std::unique_ptr<keras::Batches> dataset_batches(const Dataset& dataset, OwnedSession* owner,
                                                bool has_steps) {
  if (!has_steps && dataset.cardinality() == kInfiniteCardinality) {
    throw nb::value_error("a dataset that repeats for ever needs a number of steps");
  }
  return std::make_unique<DatasetBatches>(dataset, owner == nullptr ? nullptr : &*owner->session);
}

void bind_fit_datasets(nb::module_& module) {
  module.def("dataset_batches", dataset_batches, nb::arg(), nb::arg().none(), nb::arg());
}

const Area kFitDatasetsArea(bind_fit_datasets);

}  // namespace
}  // namespace shardloop::python
