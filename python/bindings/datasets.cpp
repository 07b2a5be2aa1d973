// Datasets and their iterators. An operand crosses as a tensor of either kind, or a NumPy array.

#include <nanobind/stl/tuple.h>

#include <tuple>

#include "arrays.h"
#include "core/errors.h"
#include "data/ahead.h"
#include "data/function.h"
#include "data/iteration.h"
#include "data/nesting.h"
#include "data/pipeline.h"
#include "eager.h"
#include "other_threads.h"
#include "session.h"
#include "shardloop/iterators.h"

namespace shardloop::python {
namespace {

using Given = nb::handle;
using Datasets = std::vector<Dataset>;
using SpecRows = std::vector<std::tuple<DType, Shape, bool>>;

Operand to_operand(Given given) {
  if (find_datum(given) != nullptr) return eager_value(given);
  if (nb::hasattr(given, "value_index")) return from_python<Value>(given);
  return from_python<Tensor>(given);
}

// From a list of one operand, or of none.
std::optional<Operand> to_seed(Given list) {
  return nb::len(list) == 0 ? std::nullopt : std::optional(to_operand(list[0]));
}

std::vector<Operand> to_operands(Given list) {
  std::vector<Operand> operands;
  for (const Given given : list) operands.push_back(to_operand(given));
  return operands;
}

ComponentSpecs to_specs(const SpecRows& rows) {
  ComponentSpecs specs;
  for (const auto& [dtype, shape, sparse] : rows) specs.push_back({dtype, shape, sparse});
  return specs;
}

nb::object generators_function(const char* name) {
  return nb::module_::import_("shardloop.tf.data.generators").attr(name);
}

// One of `tf.errors` becomes the library's own, which stages can tell apart and threads can free.
void translate_python_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nb::python_error& error) {
    const WithGil gil;
    const nb::object found =
        call_python(generators_function("describe"), nb::make_tuple(error.value()));
    if (found.is_none()) throw;
    throw_error(static_cast<ErrorCode>(nb::cast<int>(found[0])), nb::cast<std::string>(found[1]));
  }
}

// Made, called and destroyed on one thread, whose Python state it keeps from call to call.
class PythonGenerator {
 public:
  PythonGenerator(std::string token, std::vector<Tensor> arguments)
      : token_(std::move(token)), arguments_(std::move(arguments)) {}
  PythonGenerator(const PythonGenerator&) = delete;
  PythonGenerator& operator=(const PythonGenerator&) = delete;
  ~PythonGenerator() {
    const WithGil gil;
    pass_.reset();
  }

  std::optional<std::vector<Tensor>> next() {
    const WithGil gil;
    try {
      if (!pass_)
        pass_ = call_python(generators_function("Pass"), nb::make_tuple(token_, arguments_));
      const nb::object made = call_python(pass_, nb::make_tuple());
      if (made.is_none()) return std::nullopt;
      std::vector<Tensor> tensors;
      for (const Given array : made) tensors.push_back(from_python<Tensor>(array));
      return tensors;
    } catch (const nb::python_error&) {
      translate_python_error(std::current_exception());
      throw;
    }
  }

 private:
  WithGil state_;
  WithoutGil released_;
  std::string token_;
  std::vector<Tensor> arguments_;
  nb::object pass_;
};

Dataset generated_dataset(const SpecRows& specs, const std::string& token, Given arguments) {
  const auto start = [token](const std::vector<Tensor>& values) -> Dataset::Generator {
    return [generator = std::make_shared<PythonGenerator>(token, values)] {
      return generator->next();
    };
  };
  return Dataset::generated(to_specs(specs), start, to_operands(arguments));
}

// An iterator for eager execution.
class DatasetReader {
 public:
  explicit DatasetReader(const Dataset& dataset) {
    const WithoutGil released;
    iterator_.emplace(dataset);
  }
  DatasetReader(const DatasetReader&) = delete;
  DatasetReader& operator=(const DatasetReader&) = delete;
  ~DatasetReader() {
    const WithoutGil released;
    if (!handle_.empty()) eager::resources().erase(handle_);
    iterator_.reset();
  }

  // The next element, or else the last; None if there is none.
  nb::object read(bool as_numpy, bool last) {
    std::optional<std::vector<Tensor>> element;
    block([&](const std::stop_token& stop) {
      while (auto next = iterator_->next({.stop = stop})) {
        element = std::move(next);
        if (!last) break;
      }
    });
    if (!element) return nb::none();
    nb::list values;
    for (Tensor& tensor : *element) {
      if (!as_numpy) {
        values.append(to_eager(std::move(tensor)));
      } else {
        const bool is_copied = tensor.dtype() == DType::kString || tensor.shape().rank() == 0;
        values.append(release_to_numpy(is_copied ? std::move(tensor) : tensor.clone()));
      }
    }
    return values;
  }

  // By which traced functions reach it.
  const std::string& handle() {
    if (handle_.empty()) {
      handle_ = data::fresh_handle();
      eager::resources().get<data::IteratorSlot>(handle_)->set(data::Access::pipeline(*iterator_));
    }
    return handle_;
  }

 private:
  std::optional<DatasetIterator> iterator_;
  std::string handle_;
};

void define_dataset_sources(nb::class_<Dataset>& type) {
  type.def_static("tensors", [](Given parts) { return Dataset::tensors(to_operands(parts)); })
      .def_static("slices",
                  [](Given parts, const Dims& sparse) {
                    return Dataset::slices(to_operands(parts), sparse);
                  })
      .def_static("range",
                  [](Given start, Given stop, Given step, DType dtype) {
                    return Dataset::range(to_operand(start), to_operand(stop), to_operand(step),
                                          dtype);
                  })
      .def_static("counter",
                  [](Given start, Given step, DType dtype) {
                    return Dataset::counter(to_operand(start), to_operand(step), dtype);
                  })
      .def_static("random",
                  [](Given seed, bool again) { return Dataset::random({to_seed(seed), again}); })
      .def_static("generated", generated_dataset)
      .def_static("matching_files",
                  [](Given patterns) { return Dataset::matching_files(to_operand(patterns)); })
      .def_static("records",
                  [](Given paths, Given kind) {
                    return Dataset::records(to_operand(paths), to_operand(kind));
                  })
      .def_static("lines",
                  [](Given paths, Given kind) {
                    return Dataset::lines(to_operand(paths), to_operand(kind));
                  })
      .def_static("fixed_length_records",
                  [](Given paths, Given kind, Given record, Given header, Given footer) {
                    return Dataset::fixed_length_records(
                        to_operand(paths),
                        {to_operand(record), to_operand(header), to_operand(footer)},
                        to_operand(kind));
                  })
      .def_static("zip", Dataset::zip)
      .def_static("choose", Dataset::choose)
      .def_static(
          "sample",
          [](const Datasets& datasets, const Dataset& weights, Given seed, bool again, bool stops) {
            return Dataset::sample(datasets, weights, {to_seed(seed), again}, stops);
          })
      .def_static("selected",
                  [](const Datasets& datasets, Given index) {
                    return data::selected(datasets, to_operand(index));
                  })
      .def_static("unpacked", [](Given packed, const SpecRows& specs) {
        return data::unpacked(to_operands(packed), to_specs(specs));
      });
}

// Python's functions take a list of tensors, and give another, or a dataset.
Computation to_computation(Given function) {
  return [function](const std::vector<Value>& values) {
    return Results(from_python<std::vector<Value>>(function(values)));
  };
}

Condition to_condition(Given function) {
  return
      [function](const std::vector<Value>& values) { return to_computation(function)(values)[0]; };
}

void define_dataset_functions(nb::class_<Dataset>& type) {
  type.def("within", &Dataset::in)
      .def("map",
           [](const Dataset& self, Given function, Given calls, bool deterministic, bool may_end) {
             return self.map(to_computation(function), {to_operand(calls), deterministic, may_end});
           })
      .def("filter",
           [](const Dataset& self, Given test) { return self.filter(to_condition(test)); })
      .def("take_while",
           [](const Dataset& self, Given test) { return self.take_while(to_condition(test)); })
      .def(
          "scan",
          [](const Dataset& self, Given initial, Given function, const std::vector<Shape>& shapes) {
            return self.scan(to_operands(initial), to_computation(function), shapes);
          })
      .def("interleave",
           [](const Dataset& self, Given function, Given cycle, Given block, Given calls,
              bool deterministic) {
             return self.interleave(
                 [&](const std::vector<Value>& values) {
                   return nb::cast<Dataset>(function(values));
                 },
                 {to_operand(cycle), to_operand(block), to_operand(calls), deterministic});
           })
      .def("group_by_window", [](const Dataset& self, Given key, Given size, Given reduce) {
        return self.group_by_window(
            to_condition(key), [&](const Value& value) { return to_condition(size)({value}); },
            [&](const Value& value, const Dataset& window) {
              return nb::cast<Dataset>(reduce(value, Dataset(window)));
            });
      });
}

void define_dataset_stages(nb::class_<Dataset>& type) {
  using Counted = Dataset (Dataset::*)(const Operand&) const;
  const std::pair<const char*, Counted> counted[] = {
      {"repeat", &Dataset::repeat},
      {"take", &Dataset::take},
      {"skip", &Dataset::skip},
      {"prefetch", &Dataset::prefetch},
      {"with_cardinality", &Dataset::with_cardinality}};
  for (const auto& entry : counted) {
    type.def(entry.first, [method = entry.second](const Dataset& self, Given count) {
      return (self.*method)(to_operand(count));
    });
  }
  type.def("concatenate", &Dataset::concatenate)
      .def("unique", &Dataset::unique)
      .def("unbatch", &Dataset::unbatch)
      .def("ignore_errors", &Dataset::ignore_errors)
      .def("cardinality", &Dataset::cardinality)
      .def("captures", data::captures_of)
      .def("rebound", [](const Dataset& self,
                         Given values) { return data::rebound(self, to_operands(values)); })
      .def("cache", [](const Dataset& self, Given path) { return self.cache(to_operand(path)); })
      .def("shard", [](const Dataset& self, Given count,
                       Given index) { return self.shard(to_operand(count), to_operand(index)); })
      .def("shuffle",
           [](const Dataset& self, Given size, Given seed, bool again) {
             return self.shuffle(to_operand(size), {to_seed(seed), again});
           })
      .def("batch", [](const Dataset& self, Given size,
                       Given drops) { return self.batch(to_operand(size), {to_operand(drops)}); })
      .def("padded_batch",
           [](const Dataset& self, Given size, Given shapes, Given values, Given drops) {
             return self.padded_batch(
                 to_operand(size), {to_operands(shapes), to_operands(values), to_operand(drops)});
           })
      .def("sparse_batch",
           [](const Dataset& self, Given size, Given shape) {
             return self.sparse_batch(to_operand(size), to_operand(shape));
           })
      .def("packed_windows",
           [](const Dataset& self, Given size, Given shift, Given stride, Given drops) {
             return data::packed_windows(
                 self, to_operand(size),
                 {to_operand(shift), to_operand(stride), to_operand(drops)});
           })
      .def("with_specs", [](const Dataset& self,
                            const SpecRows& specs) { return self.with_specs(to_specs(specs)); })
      .def("shapes", [](const Dataset& self) {
        std::vector<Shape> shapes;
        for (const ComponentSpec& spec : self.specs()) shapes.push_back(spec.shape);
        return shapes;
      });
}

void define_iterator_ops(nb::module_& module) {
  def_builder(module, "new_iterator",
              [](const Graph& graph) { return GraphIterator(graph, {}).handle(); });
  def_builder(module, "one_shot_iterator", [](const Graph& graph, const nb::object& dataset) {
    return GraphIterator::one_shot(graph, nb::cast<Dataset>(dataset)).handle();
  });
  def_builder(module, "iterator_initializer",
              [](const Graph&, const Value& handle, const nb::object& given, const Name& name) {
                const auto dataset = nb::cast<Dataset>(given);
                return GraphIterator(handle, dataset.specs()).initializer(dataset, name);
              });
  def_builder(module, "iterator_next",
              [](const Graph&, const Value& handle, const SpecRows& specs, bool optional,
                 const Name& name) {
                const GraphIterator iterator(handle, to_specs(specs));
                return optional ? iterator.try_get_next(name) : iterator.get_next(name);
              });
  def_builder(module, "dataset_element",
              [](const Graph& graph, const nb::object& given, bool single) {
                const auto dataset = nb::cast<Dataset>(given);
                return single ? single_element(graph, dataset) : data::last_element(graph, dataset);
              });
}

void bind_datasets(nb::module_& module) {
  data::set_error_translator(translate_python_error);
  nb::class_<Dataset> type(module, "Dataset");
  define_dataset_sources(type);
  define_dataset_functions(type);
  define_dataset_stages(type);
  define_iterator_ops(module);
  nb::class_<DatasetReader>(module, "DatasetReader")
      .def(nb::init<const Dataset&>())
      .def("read", &DatasetReader::read)
      .def("handle", &DatasetReader::handle);
  module.def("stop_dataset_threads", data::stop_all_threads, nb::call_guard<WithoutGil>());
}

const Area kDatasetsArea(bind_datasets);

}  // namespace
}  // namespace shardloop::python
