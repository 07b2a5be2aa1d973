#include "serve/servable.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace shardloop::serve {
namespace {

/// Whether the shapes allow for rows that come and go together. An input of unknown rank may be no
/// batch at all. An output of unknown rank is checked by the batcher.
bool takes_batches(const Signature& signature) {
  const auto has_rows = [](const auto& entry) {
    const Shape& shape = entry.second.shape();
    return shape.has_rank() && shape.rank() > 0 && shape[0] == kUnknown;
  };
  return !signature.inputs.empty() && std::ranges::all_of(signature.inputs, has_rows) &&
         std::ranges::all_of(signature.outputs, [&](const auto& entry) {
           return !entry.second.shape().has_rank() || has_rows(entry);
         });
}

}  // namespace

Endpoint::Endpoint(std::string name, const Signature& signature, Session& session,
                   const ServerOptions& options, Metrics& metrics)
    : name_(std::move(name)),
      signature_(signature),
      session_(session),
      metrics_(metrics),
      timeout_(options.timeout),
      merges_(takes_batches(signature)),
      batcher_(options.batching) {
  for (const auto& [key, value] : signature.inputs) {
    inputs_.push_back({key, value.dtype(), value.shape()});
  }
  for (const auto& output : signature.outputs) fetches_.push_back(output.second);
}

Outputs Endpoint::call(const std::vector<Tensor>& inputs) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + timeout_;
  const auto time_left = [&] {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() > 0) return left;
    fail(ErrorCode::kDeadlineExceeded, "there was no answer within {} ms", timeout_.count());
  };
  const auto poll = [&] { time_left(); };
  const auto run = [&](const std::vector<Tensor>& batch) {
    Feeds feeds;
    for (const auto& input : signature_.inputs) {
      feeds.push_back({input.second, batch[feeds.size()]});
    }
    if (runtime::Batcher::have_rows(batch)) metrics_.count_batch(name_, batch.front().shape()[0]);
    return session_.run(fetches_, feeds, {.timeout = time_left()});
  };
  const std::vector<Tensor> results = merges_ && runtime::Batcher::have_rows(inputs)
                                          ? batcher_.call(inputs, run, poll)
                                          : batcher_.call_alone(inputs, run, poll);
  Outputs outputs;
  for (const auto& output : signature_.outputs) {
    outputs.emplace(output.first, results[outputs.size()]);
  }
  return outputs;
}

Servable::Servable(std::int64_t version, const std::string& folder, const ServerOptions& options,
                   Metrics& metrics, const std::stop_token& stop)
    : version_(version), model_(load_saved_model(folder, {.confined = true, .stop = stop})) {
  if (model_.signatures.empty()) {
    fail(ErrorCode::kFailedPrecondition, "{}: the model has no signature to serve", folder);
  }
  for (const auto& [name, signature] : model_.signatures) {
    endpoints_.try_emplace(name, name, signature, model_.session, options, metrics);
  }
}

Endpoint& Servable::endpoint(std::string_view name) {
  if (name.empty()) name = kDefaultSignature;
  const auto found = endpoints_.find(name);
  if (found != endpoints_.end()) return found->second;
  std::string names;
  for (const auto& entry : endpoints_) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", entry.first);
  }
  invalid("there is no signature {}; the model has {}", excerpt(name), names);
}

}  // namespace shardloop::serve
