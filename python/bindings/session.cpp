// Sessions. What does not change from step to step is converted once, into a Call.

#include "shardloop/session.h"

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "core/errors.h"
#include "interrupt.h"

namespace shardloop::python {
namespace {

// Ending a session may wait for threads, and those for the GIL.
struct OwnedSession {
  OwnedSession(const Graph& graph, int cores, int threads)
      : session(std::in_place, graph, SessionOptions{.cores = cores, .threads = threads}) {}
  OwnedSession(const OwnedSession&) = delete;
  OwnedSession& operator=(const OwnedSession&) = delete;
  ~OwnedSession() {
    const nb::gil_scoped_release release;
    session.reset();
  }

  std::optional<Session> session;
};

class Call {
 public:
  Call(const nb::list& fetches, const std::vector<Value>& feeds) : feeds_(feeds) {
    for (const nb::handle fetch : fetches) {
      if (nb::hasattr(fetch, "value_index")) {
        fetches_.list.emplace_back(from_python<Value>(fetch));
      } else {
        fetches_.list.emplace_back(from_python<Operation>(fetch));
      }
    }
  }

  nb::list run(OwnedSession& owner, const nb::tuple& values, std::int64_t timeout_ms) const {
    std::vector<nb::object> converted;
    const Feeds feeds = to_feeds(values, converted);
    std::vector<Tensor> results;
    try {
      const Interruptible interruptible;
      const RunOptions options{std::chrono::milliseconds(timeout_ms), interruptible.token()};
      const nb::gil_scoped_release release;
      results = owner.session->run(fetches_, feeds, options);
    } catch (const CancelledError&) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      throw;
    }
    nb::list arrays;
    for (Tensor& result : results) arrays.append(release_to_numpy(std::move(result)));
    return arrays;
  }

 private:
  // The tensors view `values`, or the arrays that are added to `converted`.
  Feeds to_feeds(const nb::tuple& values, std::vector<nb::object>& converted) const {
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

  Fetches fetches_ = std::vector<Fetch>();
  std::vector<Value> feeds_;
};

void define(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<OwnedSession>(module, "Session")
      .def(nb::init<const Graph&, int, int>())
      .def("compilations", [](OwnedSession& owner) { return owner.session->compilations(); })
      .def(
          "reset_queues", [](OwnedSession& owner) { owner.session->reset_queues(); }, without_gil)
      .def("close", [](OwnedSession& owner) { owner.session->close(); }, without_gil);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::list&, const std::vector<Value>&>())
      .def("run", &Call::run);
}

const Area kArea(define);

}  // namespace
}  // namespace shardloop::python
