// Any body must give a signature's inputs, or else an InvalidArgumentError. A tensor that is
// written into a response, and sent again, must give the same response. Any path and body must get
// an answer that does not blame the server.

#include <algorithm>
#include <ranges>

#include "fuzz/target.h"
#include "serve/options.h"
#include "serve/requests.h"
#include "serve/responses.h"
#include "serve/rest_api.h"
#include "shardloop/shardloop.h"

namespace shardloop::fuzz {
namespace {

bool is_good_request(FunctionRef<void()> action) {
  try {
    action();
    return true;
  } catch (const InvalidArgumentError& error) {
    ensure(serve::is_utf8(serve::error_response(error.what())), "a refusal is UTF-8");
    return false;
  }
}

void read_body(std::string_view text) {
  const serve::RequestBody body{std::string(text)};
  is_good_request([&] { body.signature_name(); });
  is_good_request([&] { body.examples(); });
  is_good_request([&] {
    body.tensors({{"a", DType::kFloat32, {kUnknown, 2}}, {"b", DType::kString, {kUnknown}}});
  });
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kInt64,
                            DType::kUInt64, DType::kBool, DType::kString}) {
    const std::vector<serve::InputSpec> specs{{"a", dtype, Shape::unknown()}};
    const auto echo = [&](const serve::RequestBody& request) {
      return serve::predict_response({{"a", request.tensors(specs).tensors[0]}}, kUnknown);
    };
    std::string first;
    if (!is_good_request([&] { first = echo(body); })) continue;
    std::string second;
    is_good_request(
        [&] { second = echo(serve::RequestBody(R"({"inputs")" + first.substr(first.find(':')))); });
    ensure(second == first, "a tensor comes back");
  }
}

Inputs request_bodies() {
  return {
      R"({"instances": [{"a": [1.5, -2e3], "b": "\u00e9"}, {"a": [NaN, 0], "b": {"b64": "QQ=="}}]})",
      R"({"signature_name": "s", "inputs": [[1, 2], [3, -Infinity]]})",
      "--model-dir\nm/\n--port=0\n--max-batch-size=4\n--allowed-batch-sizes=2,4",
      R"({"inputs": {"a": [true, false]}})",
      R"({"instances": ["x", "y"]})",
      R"({"context": {"c": [1, 2]}, "examples": [{"a": 0.5, "b": ["x", {"b64": ""}]}]})"};
}

serve::ServerOptions sample_server() {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {kUnknown, 2});
  const Value records = placeholder(graph, DType::kString, {kUnknown});
  const Value a =
      parse_example(records, {{"a", FixedLenFeature{{1}, DType::kFloat32}}}).dense.at("a");
  Session session(graph);
  serve::ServerOptions options{.model_dir = scratch_folder() + "/served", .model_name = "m"};
  write_saved_model(options.model_dir, session,
                    {{kDefaultSignature, {{{"x", x}}, {{"y", x * 2}}}},
                     {"s", {{{"inputs", records}}, {{"scores", a}, {"outputs", a}}}}});
  return options;
}

// A path, and for a POST a line break and the body.
bool try_route(std::string_view request) {
  static const serve::ServerOptions options = sample_server();
  static serve::Metrics metrics(options.model_name);
  static const serve::Versions versions(options, metrics, {});
  const std::size_t end = std::min(request.find('\n'), request.size());
  const serve::Reply reply =
      serve::RestApi(options.model_name, versions, metrics)
          .answer(end < request.size(), request.substr(0, end), std::string(request.substr(end)));
  ensure(reply.status < 500 && serve::is_utf8(reply.body), "the client is blamed, in UTF-8");
  return reply.status == 200;
}

Inputs sound_routes() {
  const std::string examples = R"({"signature_name": "s", "examples": [{"a": 0.5}]})";
  return {"/v1/models/m", "/v1/models/m/versions/1/metadata",
          "/v1/models/m/versions/1:predict\n{\"instances\": [[1, 2]]}",
          "/v1/models/m:classify\n" + examples, "/v1/models/m:regress\n" + examples};
}

// The server's arguments, a line for each.
bool try_flags(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, '\n'))
    words.emplace_back(word.begin(), word.end());
  return is_good_request([&] { serve::parse_options(words); });
}

bool try_body_or_flags(std::string_view text) {
  return is_good_request([&] { read_body(text); }) || try_flags(text);
}

const Registration kRequest("request", {try_body_or_flags, request_bodies});
const Registration kRoute("route", {try_route, sound_routes});

}  // namespace
}  // namespace shardloop::fuzz
