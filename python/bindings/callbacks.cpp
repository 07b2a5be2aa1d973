// Python functions that a graph calls.

#include "ops/callbacks.h"

#include "other_threads.h"

namespace shardloop::python {
namespace {

std::vector<Tensor> run_callback(const std::string& token, const std::vector<DType>& result_types,
                                 const std::vector<Tensor>& inputs) {
  const WithGil gil;
  const nb::object call = nb::module_::import_("shardloop.tf.ops.callbacks").attr("run");
  std::vector<Tensor> results;
  for (const nb::handle result : call_python(call, nb::make_tuple(token, result_types, inputs))) {
    results.push_back(from_python<Tensor>(result));
  }
  return results;
}

const Area kCallbacksArea([](nb::module_&) { ops::set_callback_runner(run_callback); });

}  // namespace
}  // namespace shardloop::python
