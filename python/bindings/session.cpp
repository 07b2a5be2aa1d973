#include "session.h"

#include <algorithm>

#include "arrays.h"
#include "core/cpu.h"
#include "core/errors.h"
#include "interrupt.h"

namespace shardloop::python {

Call::Call(const nb::list& fetches, const std::vector<Value>& feeds) : feeds_(feeds) {
  for (const nb::handle fetch : fetches) {
    if (nb::hasattr(fetch, "value_index")) {
      fetches_.list.emplace_back(from_python<Value>(fetch));
    } else {
      fetches_.list.emplace_back(from_python<Operation>(fetch));
    }
  }
}

Feeds Call::to_feeds(const nb::tuple& values, std::vector<nb::object>& converted) const {
  if (values.size() != feeds_.size()) {
    nb::raise_type_error("%zu values were given for %zu feeds", values.size(), feeds_.size());
  }
  Feeds feeds;
  feeds.reserve(feeds_.size());
  for (const Value& value : feeds_) {
    const nb::handle given = values[feeds.size()];
    std::optional<Tensor> tensor = view_array(given, value.dtype());
    if (!tensor) {
      const nb::object& array = converted.emplace_back(bridge("feed")(given, value));
      tensor = view_array(array, value.dtype());
      if (!tensor) tensor = from_python<Tensor>(array);
    }
    if (!tensor->shape().is_compatible_with(value.shape())) {
      bridge("refuse_feed")(tensor->shape(), value);
    }
    feeds.push_back({value, std::move(*tensor)});
  }
  return feeds;
}

nb::list Call::run(OwnedSession& owner, const nb::tuple& values, std::int64_t timeout_ms) const {
  std::vector<nb::object> converted;
  const Feeds feeds = to_feeds(values, converted);
  std::vector<Tensor> results;
  block([&](const std::stop_token& stop) {
    results = owner.session->run(fetches_, feeds, {std::chrono::milliseconds(timeout_ms), stop});
  });
  return to_arrays(std::move(results));
}

nb::list to_arrays(std::vector<Tensor> tensors) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(release_to_numpy(std::move(tensor)));
  return arrays;
}

namespace {

void bind_session(nb::module_& module) {
  const nb::call_guard<WithoutGil> without_gil;
  nb::class_<OwnedSession>(module, "Session")
      .def("__init__",
           [](OwnedSession* self, const Graph& graph, int cores, int threads,
              const std::string& target) {
             // More threads than CPUs would only take turns, so that is left to the shared pool.
             const bool is_fewer = threads > 0 && threads < available_cpus();
             new (self) OwnedSession(graph, cores, is_fewer ? threads : 0, target);
           })
      .def("compilations", [](OwnedSession& owner) { return owner.session->compilations(); })
      .def("close", [](OwnedSession& owner) { owner.session->close(); }, without_gil);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::list&, const std::vector<Value>&>())
      .def("run", &Call::run);
}

const Area kSessionArea(bind_session);

}  // namespace
}  // namespace shardloop::python
