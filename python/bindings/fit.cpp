// The loops of a Keras model. They hold the GIL, and let go of it for each step and each wait.

#include <nanobind/stl/unique_ptr.h>

#include <utility>

#include "arrays.h"
#include "core/errors.h"
#include "runtime/function.h"
#include "session.h"
#include "train/keras/fit_loop.h"
#include "train/keras/step_cache.h"

namespace shardloop::python {
namespace {

using keras::Batch;
using keras::Logs;
using keras::Phase;

// It shares the arrays' elements where it can, so the caller must keep them.
Batch batch_viewing(nb::handle arrays) {
  Batch batch;
  for (const nb::handle array : arrays) {
    std::optional<Tensor> view = view_array(array, from_python<DType>(array.attr("dtype")));
    batch.push_back(view ? std::move(*view) : from_python<Tensor>(array));
  }
  return batch;
}

// Keras reports faults in the form of its data as ValueError.
template <class Work>
auto checking_data(const Work& work) {
  try {
    return work();
  } catch (const InvalidArgumentError& error) {
    throw nb::value_error(error.what());
  }
}

// A list if the results have no names.
nb::object logs_to_python(const Logs& logs) {
  nb::dict named;
  nb::list unnamed;
  for (const auto& [name, value] : logs.entries) {
    if (name.empty()) {
      unnamed.append(to_python(value));
    } else if (value.shape().rank() == 0) {
      named[name.c_str()] = to_python(value).attr("item")();
    } else {
      named[name.c_str()] = to_python(value);
    }
  }
  return unnamed.empty() ? nb::object(named) : nb::object(unnamed);
}

// Adds the numbers in `given`.
void merge_logs(Logs& logs, const nb::dict& given) {
  for (const auto& [key, value] : given) {
    double number = 0;
    std::string name;
    if (nb::try_cast(key, name) && nb::try_cast(value, number)) {
      logs.set(name, Tensor::scalar(number));
    }
  }
}

class PythonBatches final : public keras::Batches {
 public:
  PythonBatches(nb::object source, std::optional<std::int64_t> count)
      : source_(std::move(source)), count_(count) {}

  std::optional<std::int64_t> count() const override { return count_; }
  void rewind() override { source_.attr("rewind")(); }
  void end_epoch() override { source_.attr("end_epoch")(); }
  std::optional<Batch> next() override {
    arrays_ = source_.attr("next")();
    return arrays_.is_none() ? std::nullopt : std::optional(batch_viewing(arrays_));
  }

 private:
  nb::object source_;
  std::optional<std::int64_t> count_;
  nb::object arrays_;
};

Logs named_results(const std::vector<std::string>& names, std::vector<Tensor> values) {
  ensure(names.size() == values.size(), "each result of a step has a name");
  Logs logs;
  for (std::size_t i = 0; i < names.size(); ++i)
    logs.entries.push_back({names[i], std::move(values[i])});
  return logs;
}

// `built` is a traced function and its results' names, or a Python function that gives both.
keras::StepCache::Step step_of(const nb::object& built) {
  using Names = std::vector<std::string>;
  if (!nb::isinstance<nb::tuple>(built)) {
    return [built](const Batch& batch) {
      const nb::object results = built(batch);
      return named_results(from_python<Names>(results[1]),
                           from_python<std::vector<Tensor>>(results[0]));
    };
  }
  return [traced = nb::object(built[0]), names = from_python<Names>(built[1])](const Batch& batch) {
    auto& function = nb::cast<eager::Function&>(traced);
    std::vector<Tensor> results;
    block([&](const std::stop_token& stop) { results = function.call(batch, {.stop = stop}); });
    return named_results(names, std::move(results));
  };
}

// A pass, and the Python objects that it refers to.
struct OwnedPass {
  OwnedPass(const nb::object& steps, const nb::object& batches, std::optional<std::int64_t> count,
            const nb::object& model, const nb::object& data)
      : pass{std::ref(nb::cast<keras::StepCache&>(steps)),
             [model] { model.attr("reset_metrics")(); }, &nb::cast<keras::Batches&>(batches),
             count},
        kept(nb::make_tuple(steps, batches, data)) {
    if (count && *count < 1) throw nb::value_error("a number of steps must be positive");
  }

  keras::Pass pass;
  nb::object kept;
};

// Stands for a `CallbackList`, which is not called for batches that none of its callbacks watches.
class PythonCallbacks final : public keras::Callback {
 public:
  explicit PythonCallbacks(nb::object list)
      : list_(std::move(list)),
        model_(list_.attr("model")),
        watched_(from_python<std::vector<int>>(list_.attr("_watches_batches")())) {}

  void on_begin(Phase phase) override { hook(phase, "begin")(); }
  void on_end(Phase phase, const Logs& logs) override { hook(phase, "end")(logs_to_python(logs)); }
  void on_epoch_begin(std::int64_t epoch) override { list_.attr("on_epoch_begin")(epoch); }
  void on_epoch_end(std::int64_t epoch, Logs& logs) override {
    const nb::object shared = logs_to_python(logs);
    list_.attr("on_epoch_end")(epoch, shared);
    merge_logs(logs, nb::borrow<nb::dict>(shared));
  }
  void on_batch_begin(Phase phase, std::int64_t step) override {
    if (watches(phase)) hook(phase, "batch_begin")(step);
  }
  void on_batch_end(Phase phase, std::int64_t step, const Logs& logs) override {
    if (watches(phase)) hook(phase, "batch_end")(step, logs_to_python(logs));
  }
  bool stop_requested() const override {
    const nb::object flag = model_.attr("stop_training");
    return PyObject_IsTrue(flag.ptr()) == 1;
  }

 private:
  bool watches(Phase phase) const { return watched_.at(static_cast<std::size_t>(phase)) != 0; }
  nb::object hook(Phase phase, std::string_view event) const {
    const char* word = phase == Phase::kTrain  ? "train"
                       : phase == Phase::kTest ? "test"
                                               : "predict";
    return list_.attr(fmt::format("on_{}_{}", word, event).c_str());
  }

  nb::object list_;
  nb::object model_;
  std::vector<int> watched_;
};

keras::Display python_display(int verbosity, const nb::object& write) {
  return {static_cast<keras::Verbosity>(verbosity),
          [write](std::string_view text) { write(text); }};
}

void define_fit_data(nb::module_& module) {
  using Owned = std::unique_ptr<keras::Batches>;
  const nb::class_<keras::Batches> batches(module, "Batches");
  module.def(
      "array_batches",
      [](const nb::list& arrays, std::int64_t size, std::optional<std::uint64_t> seed) {
        return checking_data(
            [&] { return Owned(new keras::ArrayBatches(batch_viewing(arrays), size, seed)); });
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "python_batches",
      [](const nb::object& source, std::optional<std::int64_t> count) -> Owned {
        return std::make_unique<PythonBatches>(source, count);
      },
      nb::arg(), nb::arg().none());
  module.def("training_rows", [](const nb::list& arrays, double split) {
    return checking_data(
        [&] { return keras::training_rows(keras::common_rows(batch_viewing(arrays)), split); });
  });
}

void define_fit_loops(nb::module_& module) {
  nb::class_<keras::StepCache>(module, "Steps")
      .def("__init__",
           [](keras::StepCache* self, int replicas, const nb::object& build) {
             new (self) keras::StepCache(replicas, [build](const keras::StepForm& form) {
               return step_of(build(form.dtypes, form.shapes, form.replicas));
             });
           })
      .def("run", [](keras::StepCache& steps, const nb::list& arrays) {
        const Batch batch = batch_viewing(arrays);
        checking_data([&] { return keras::common_rows(batch); });
        return logs_to_python(steps(batch));
      });
  nb::class_<OwnedPass>(module, "Pass")
      .def(nb::init<nb::object, nb::object, std::optional<std::int64_t>, nb::object, nb::object>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def_prop_ro("steps", [](const OwnedPass& own) {
        return own.pass.steps ? own.pass.steps : own.pass.batches->count();
      });
  module.def(
      "fit",
      [](const OwnedPass& training, const OwnedPass* validation, std::int64_t first,
         std::int64_t end, std::function<bool(std::int64_t)> validates, const nb::object& list,
         int verbosity, const nb::object& write) {
        PythonCallbacks callbacks(list);
        keras::Epochs epochs{.first = first, .end = end, .validates = std::move(validates)};
        if (validation != nullptr) epochs.validation = validation->pass;
        keras::fit_loop(training.pass, epochs, {{&callbacks}, python_display(verbosity, write)});
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
      nb::arg());
  module.def("evaluate_model", [](const OwnedPass& own, const nb::object& list, int verbosity,
                                  const nb::object& write) {
    PythonCallbacks callbacks(list);
    return logs_to_python(
        keras::evaluate_loop(own.pass, {{&callbacks}, python_display(verbosity, write)}));
  });
  module.def("predict", [](const OwnedPass& own, const nb::object& list, int verbosity,
                           const nb::object& write) {
    PythonCallbacks callbacks(list);
    return to_arrays(
        keras::predict_loop(own.pass, {{&callbacks}, python_display(verbosity, write)}));
  });
}

void bind_fit(nb::module_& module) {
  define_fit_data(module);
  define_fit_loops(module);
  nb::class_<keras::ProgressBar>(module, "ProgressBar")
      .def(
          "__init__",
          [](keras::ProgressBar* self, std::optional<std::int64_t> target, int verbosity,
             const nb::object& write, int width, double interval, const std::string& unit) {
            keras::Display display = python_display(verbosity, write);
            new (self) keras::ProgressBar(
                target, {display.verbosity, std::move(display.write), width, interval, unit});
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("update",
           [](keras::ProgressBar& bar, std::int64_t done, const nb::dict& given, bool last) {
             Logs logs;
             merge_logs(logs, given);
             (bar.*(last ? &keras::ProgressBar::finish : &keras::ProgressBar::update))(done, logs);
           });
  using keras::EarlyStopping;
  nb::class_<EarlyStopping>(module, "EarlyStopping")
      .def(
          "__init__",
          [](EarlyStopping* self, const std::string& monitor, double min_delta,
             std::int64_t patience, std::optional<bool> maximize, std::optional<double> baseline) {
            new (self) EarlyStopping({monitor, min_delta, patience, maximize, baseline});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("judge",
           [](EarlyStopping& stopping, std::int64_t epoch, const nb::dict& given) {
             Logs logs;
             merge_logs(logs, given);
             stopping.on_epoch_end(epoch, logs);
           })
      .def("state", [](const EarlyStopping& stopping) {
        const auto& [best, best_epoch, wait, stopped_epoch] = stopping.state();
        return nb::make_tuple(best, best_epoch, wait, stopped_epoch);
      });
}

const Area kFitArea(bind_fit);

}  // namespace
}  // namespace shardloop::python
