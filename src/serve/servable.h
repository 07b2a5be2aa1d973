#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/batcher.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "serve/requests.h"
#include "serve/responses.h"
#include "shardloop/saved_model.h"

namespace shardloop::serve {

/// One signature of a loaded model, with its queue. Thread-safe.
class Endpoint {
 public:
  Endpoint(std::string name, const Signature& signature, Session& session,
           const ServerOptions& options, Metrics& metrics);

  const std::string& name() const { return name_; }
  bool gives(const std::string& output) const { return signature_.outputs.contains(output); }
  const std::vector<InputSpec>& inputs() const { return inputs_; }

  /// Throws what the model does, UnavailableError if the queue is full, and DeadlineExceededError.
  Outputs call(const std::vector<Tensor>& inputs);

 private:
  std::string name_;
  const Signature& signature_;
  Session& session_;
  Metrics& metrics_;
  std::chrono::milliseconds timeout_;
  std::vector<InputSpec> inputs_;
  std::vector<Value> fetches_;
  bool merges_;
  runtime::Batcher batcher_;
};

/// One loaded version. Each request shares the ownership of it, and so outlasts its retirement.
class Servable {
 public:
  /// Throws as `load_saved_model` does, and FailedPreconditionError if it has no signature.
  Servable(std::int64_t version, const std::string& folder, const ServerOptions& options,
           Metrics& metrics, const std::stop_token& stop);

  std::int64_t version() const { return version_; }
  const SavedModel& model() const { return model_; }
  /// An empty name is the default's. Throws InvalidArgumentError with the names that there are.
  Endpoint& endpoint(std::string_view name);

 private:
  std::int64_t version_;
  SavedModel model_;
  std::map<std::string, Endpoint, std::less<>> endpoints_;
};

}  // namespace shardloop::serve
