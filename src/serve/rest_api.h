#pragma once

#include <string>
#include <string_view>

#include "serve/metrics.h"
#include "serve/versions.h"

namespace shardloop::serve {

struct Reply {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  /// With status 405, the HTTP method that the path takes.
  std::string_view allow;
};

/// TensorFlow Serving's REST API, apart from HTTP itself. Thread-safe.
class RestApi {
 public:
  RestApi(std::string model_name, const Versions& versions, Metrics& metrics);

  /// `path` is decoded. Every failure becomes a reply.
  Reply answer(bool is_post, std::string_view path, std::string body) const;
  /// For a request that was not received whole.
  Reply refuse(int status, std::string_view reason) const;

 private:
  struct Route;
  Route route_of(std::string_view path) const;
  Reply follow(const Route& route, std::string body) const;

  std::string model_name_;
  const Versions& versions_;
  Metrics& metrics_;
};

}  // namespace shardloop::serve
