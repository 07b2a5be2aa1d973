#include "serve/rest_api.h"

#include <array>
#include <cctype>
#include <chrono>
#include <exception>
#include <optional>
#include <ranges>
#include <utility>

#include "core/errors.h"
#include "serve/servable.h"

namespace shardloop::serve {
namespace {

struct CodeSpelling {
  std::string_view name;
  int status;
};

/// By ErrorCode.
constexpr std::array<CodeSpelling, 16> kCodeSpellings{{
    {"OK", 200},
    {"CANCELLED", 503},
    {"UNKNOWN", 500},
    {"INVALID_ARGUMENT", 400},
    {"DEADLINE_EXCEEDED", 504},
    {"NOT_FOUND", 404},
    {"ALREADY_EXISTS", 409},
    {"PERMISSION_DENIED", 403},
    {"RESOURCE_EXHAUSTED", 429},
    {"FAILED_PRECONDITION", 400},
    {"ABORTED", 409},
    {"OUT_OF_RANGE", 400},
    {"UNIMPLEMENTED", 501},
    {"INTERNAL", 500},
    {"UNAVAILABLE", 503},
    {"DATA_LOSS", 500},
}};

const CodeSpelling& spelling_of(std::optional<ErrorCode> code) {
  return kCodeSpellings.at(code ? static_cast<std::size_t>(*code) : 0);
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string status_response(const std::map<std::int64_t, VersionStatus>& statuses,
                            std::optional<std::int64_t> only) {
  if (only && !statuses.contains(*only)) {
    fail(ErrorCode::kNotFound, "version {} has not been loaded", *only);
  }
  std::string json = R"({"model_version_status":[)";
  for (const auto& [version, status] : std::views::reverse(statuses)) {
    if (only && version != *only) continue;
    separate(json);
    json += fmt::format(
        R"({{"version":"{}","state":"{}","status":{{"error_code":"{}","error_message":{}}}}})",
        version, status.state, spelling_of(status.error).name, json_string(status.message));
  }
  return json += "]}\n";
}

std::string proto_name_of(DType dtype) {
  if (dtype == DType::kFloat16) return "DT_HALF";
  if (dtype == DType::kFloat32) return "DT_FLOAT";
  if (dtype == DType::kFloat64) return "DT_DOUBLE";
  std::string name = "DT_";
  for (const char c : to_string(dtype)) name += static_cast<char>(std::toupper(c));
  return name;
}

std::string tensor_infos(const std::map<std::string, Value>& values) {
  std::string json = "{";
  for (const auto& [key, value] : values) {
    const Shape& shape = value.shape();
    std::string dims = "[";
    for (const std::int64_t size : shape.has_rank() ? shape.dims() : Dims()) {
      separate(dims);
      dims += fmt::format(R"({{"size":"{}","name":""}})", size);
    }
    separate(json);
    json += fmt::format(
        R"({}:{{"dtype":"{}","tensor_shape":{{"dim":{}],"unknown_rank":{}}},"name":{}}})",
        json_string(key), proto_name_of(value.dtype()), dims, !shape.has_rank(),
        json_string(value.name()));
  }
  return json += '}';
}

std::string metadata_response(std::string_view model_name, const Servable& servable) {
  std::string json =
      fmt::format(R"({{"model_spec":{{"name":{},"signature_name":"","version":"{}"}},)",
                  json_string(model_name), servable.version());
  json += R"("metadata":{"signature_def":{"signature_def":{)";
  for (const auto& [name, signature] : servable.model().signatures) {
    separate(json);
    json += fmt::format(R"({}:{{"inputs":{},"outputs":{},"method_name":{}}})", json_string(name),
                        tensor_infos(signature.inputs), tensor_infos(signature.outputs),
                        json_string(signature.method));
  }
  return json += "}}}}\n";
}

std::string inference_response(std::string_view method, Servable& servable, std::string text) {
  std::optional<RequestBody> body(std::in_place, std::move(text));
  Endpoint& endpoint = servable.endpoint(body->signature_name());
  const bool predicts = method == "predict";
  const bool classifies = method == "classify";
  if (!predicts) {
    // Its method is no guide: TensorFlow 2 marks every signature as a prediction.
    if (classifies ? !endpoint.gives("classes") && !endpoint.gives("scores")
                   : !endpoint.gives("outputs")) {
      invalid("the signature '{}' cannot {}: it has no output {}", endpoint.name(), method,
              classifies ? "'classes' or 'scores'" : "'outputs'");
    }
    if (endpoint.inputs().size() != 1 || endpoint.inputs().front().dtype != DType::kString) {
      invalid("the signature '{}' does not take serialised Examples", endpoint.name());
    }
  }
  const Inputs inputs = predicts ? body->tensors(endpoint.inputs()) : body->examples();
  // It is several times the size of the tensors, and the wait may be long.
  body.reset();
  const Outputs outputs = endpoint.call(inputs.tensors);
  if (predicts) return predict_response(outputs, inputs.rows);
  return (classifies ? classify_response : regress_response)(outputs, inputs.rows);
}

}  // namespace

struct RestApi::Route {
  /// Never the client's text, since it is a label of the metrics.
  std::string_view method = "other";
  bool is_post = false;
  std::optional<std::int64_t> version;
};

RestApi::RestApi(std::string model_name, const Versions& versions, Metrics& metrics)
    : model_name_(std::move(model_name)), versions_(versions), metrics_(metrics) {}

Reply RestApi::answer(bool is_post, std::string_view path, std::string body) const {
  const auto began = std::chrono::steady_clock::now();
  Route route;
  Reply reply;
  try {
    route = route_of(path);
    if (route.is_post == is_post) {
      reply = follow(route, std::move(body));
    } else {
      const std::string_view allow = route.is_post ? "POST" : "GET";
      reply = {.status = 405,
               .body = error_response(fmt::format("{} needs {}", route.method, allow)),
               .allow = allow};
    }
  } catch (const Error& error) {
    reply = {spelling_of(error.code()).status, error_response(error.what())};
  } catch (const std::exception& error) {
    reply = {500, error_response(error.what())};
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
  metrics_.count_request(route.method, reply.status, taken.count());
  return reply;
}

Reply RestApi::refuse(int status, std::string_view reason) const {
  metrics_.count_request("other", status, 0);
  return {status, error_response(reason)};
}

RestApi::Route RestApi::route_of(std::string_view path) const {
  if (path == "/metrics" || path == "/monitoring/prometheus/metrics") return {"metrics"};
  std::string_view rest = path;
  if (!take_prefix(rest, "/v1/models/")) {
    fail(ErrorCode::kNotFound, "there is nothing at {}; the model is at /v1/models/{}",
         excerpt(path), model_name_);
  }
  const std::string_view asked = rest.substr(0, rest.find_first_of("/:"));
  if (!take_prefix(rest, model_name_) || (!rest.empty() && rest[0] != '/' && rest[0] != ':')) {
    fail(ErrorCode::kNotFound, "there is no model {}, only '{}'", excerpt(asked), model_name_);
  }
  std::optional<std::int64_t> version;
  if (take_prefix(rest, "/versions/")) {
    const std::string_view digits = rest.substr(0, rest.find_first_of("/:"));
    version = version_number(digits);
    if (!version) invalid("{} is not a version's number", excerpt(digits));
    rest.remove_prefix(digits.size());
  }
  if (rest.empty()) return {"status", false, version};
  if (rest == "/metadata") return {"metadata", false, version};
  for (const std::string_view suffix : {":predict", ":classify", ":regress"}) {
    if (rest == suffix) return {suffix.substr(1), true, version};
  }
  fail(ErrorCode::kNotFound, "{} is none of /metadata, :predict, :classify and :regress",
       excerpt(rest));
}

Reply RestApi::follow(const Route& route, std::string body) const {
  if (route.method == "status") return {200, status_response(versions_.statuses(), route.version)};
  const std::shared_ptr<Servable> servable = versions_.current();
  if (route.method == "metrics") {
    return {200, metrics_.text(servable->version(), servable->model().session.compilations()),
            "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (route.version && *route.version != servable->version()) {
    fail(ErrorCode::kNotFound, "version {} is not in service; {} is", *route.version,
         servable->version());
  }
  if (route.method == "metadata") return {200, metadata_response(model_name_, *servable)};
  return {200, inference_response(route.method, *servable, std::move(body))};
}

}  // namespace shardloop::serve
