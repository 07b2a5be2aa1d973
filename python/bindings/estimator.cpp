// Estimators. A job builds its graph with the GIL and runs without it; each call back takes it.

#include "arrays.h"
#include "core/terminal.h"
#include "data/iteration.h"
#include "graph/stand_ins.h"
#include "hooks.h"
#include "session.h"
#include "train/estimator/evaluation.h"
#include "train/estimator/job.h"
#include "train/preparation.h"

namespace shardloop::python {
namespace {

using OptionalCount = std::optional<std::int64_t>;

// Calls `check`, whose errors are those of building a graph.
template <class Check>
auto as_argument_check(const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    raise_build_error(error);
  }
}

std::shared_ptr<Hook> estimator_hook(nb::handle adapter) {
  return adapter.is_none() ? nullptr : std::make_shared<PythonHook>(adapter, true);
}

// `call` is None, or a function and its arguments.
template <class Result, class Convert>
HostCall<Result> host_call_of(nb::handle call, Convert convert) {
  if (call.is_none()) return {};
  return {[function = nb::object(call[0]), convert](const std::vector<Value>& arguments) {
            return convert(function(arguments));
          },
          from_python<std::vector<Value>>(call[1])};
}

NamedMetrics named_metrics_of(nb::handle entries) {
  NamedMetrics metrics;
  for (const nb::handle entry : entries) {
    metrics[from_python<std::string>(entry[0])] = {from_python<Value>(entry[1]),
                                                   from_python<Value>(entry[2])};
  }
  return metrics;
}

nb::dict to_named_arrays(NamedTensors tensors) {
  nb::dict arrays;
  for (auto& [name, tensor] : tensors) arrays[name.c_str()] = release_to_numpy(std::move(tensor));
  return arrays;
}

// Stands for a `Stage` of tf/estimator/stage.py.
class PythonStage final : public train::Stage {
 public:
  explicit PythonStage(nb::object stage) : stage_(std::move(stage)) {}

  train::Pipeline input(const InputContext& context) override {
    const nb::object got = stage_.attr("input")(context.call, context.replicas_fed, context.host);
    train::Pipeline pipeline{.batch = from_python<std::vector<Value>>(got[0]),
                             .first_label = from_python<std::size_t>(got[2]),
                             .partitions = from_python<std::vector<Dims>>(got[3]),
                             .batch_axes = from_python<Dims>(got[4])};
    if (const nb::object source = got[1]; !source.is_none()) {
      pipeline.initializer = from_python<Operation>(source[0]);
      pipeline.drops_rows = data::drops_rows(nb::cast<const Dataset&>(source[1]));
    }
    return pipeline;
  }

  ModelSpec model(const std::vector<Value>& batch, const ModelContext& /*context*/) override {
    const nb::object got = stage_.attr("model")(batch);
    ModelSpec spec;
    if (!got[0].is_none()) spec.loss = from_python<Value>(got[0]);
    if (!got[1].is_none()) spec.train_op = from_python<Operation>(got[1]);
    spec.metrics = host_call_of<NamedMetrics>(got[2], named_metrics_of);
    for (const nb::handle entry : got[3]) {
      spec.predictions[from_python<std::string>(entry[0])] = from_python<Value>(entry[1]);
    }
    spec.host_call = host_call_of<Results>(got[4], from_python<Results>);
    // Python keeps its own scaffold. This one only tells whether that has a function to call.
    spec.scaffold = [finish = nb::object(got[5])] {
      Scaffold scaffold;
      if (nb::cast<bool>(finish())) scaffold.init_function = [](Session&) {};
      return scaffold;
    };
    for (const nb::handle adapter : got[6]) spec.hooks.push_back(estimator_hook(adapter));
    spec.watched = from_python<std::vector<Value>>(got[7]);
    return spec;
  }

  void withdraw(const std::vector<Variable>& variables) override {
    stage_.attr("withdraw")(variables);
  }

  Variable table_variable(const Graph& /*graph*/, const embeddings::Table& table,
                          const embeddings::TablePart& part) override {
    return from_python<Variable>(
        stage_.attr("table_variable")(table.name, part.suffix, part.initial));
  }

  bool needs_cross_replica_sum() const override {
    return nb::cast<bool>(stage_.attr("needs_cross_replica_sum"));
  }

  bool is_chief() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(stage_.attr("is_chief"));
  }

  void warm_start() override { stage_.attr("warm_start")(); }

  train::SavingHooks saving_hooks(Scaffold& /*scaffold*/) override {
    const nb::gil_scoped_acquire gil;
    const nb::object got = stage_.attr("saving_hooks")();
    return {estimator_hook(got[0]), estimator_hook(got[1])};
  }

  bool owns_interrupt() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(stage_.attr("owns_interrupt")());
  }

  std::shared_ptr<Session> open_session(Scaffold& /*scaffold*/,
                                        const train::RestoreOptions& source) override {
    const nb::gil_scoped_acquire gil;
    return python::open_session(stage_.attr("opener")(source.folder, source.prefix), true);
  }

  void tell(std::string_view line) override {
    const nb::gil_scoped_acquire gil;
    stage_.attr("tell")(line);
  }

  void begin_run() override {
    const nb::gil_scoped_acquire gil;
    stage_.attr("begin_run")();
  }

  bool ends_input(const std::exception_ptr& thrown) const override {
    try {
      std::rethrow_exception(thrown);
    } catch (const nb::python_error& error) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<bool>(stage_.attr("ends_input")(error.value()));
    } catch (...) {
      return Stage::ends_input(thrown);
    }
  }

 private:
  nb::object stage_;
};

class PythonEstimatorJob {
 public:
  PythonEstimatorJob(const nb::object& stage, const EstimatorOptions& options,
                     const train::ShardPlan& plan, const std::string& checkpoint)
      : stage_(stage) {
    const auto graph = from_python<Graph>(stage.attr("graph"));
    note_python_line(graph);
    as_argument_check([&] { job_.emplace(graph, stage_, options, plan, checkpoint); });
    for (const nb::handle adapter : stage.attr("hooks")) {
      hooks_.push_back(owned_hooks_.emplace_back(estimator_hook(adapter)).get());
    }
  }

  void train(OptionalCount steps, OptionalCount max_steps) {
    block([&](const std::stop_token& stop) {
      job_.value().train({.steps = steps, .max_steps = max_steps, .hooks = hooks_, .stop = stop});
    });
    // Training may have held back a Ctrl-C.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  nb::dict evaluate(OptionalCount steps, const std::string& name) {
    NamedTensors results;
    block([&](const std::stop_token& stop) {
      results =
          job_.value().evaluate({.steps = steps, .hooks = hooks_, .name = name, .stop = stop});
    });
    return to_named_arrays(std::move(results));
  }

  nb::object predict() {
    std::optional<NamedTensors> batch;
    block([&](const std::stop_token& stop) {
      batch = job_.value().predict({.hooks = hooks_, .stop = stop});
    });
    if (!batch) return nb::none();
    return to_named_arrays(std::move(*batch));
  }

  // Python's session lets go of the GIL while it closes.
  void close() { job_.reset(); }

 private:
  PythonStage stage_;
  std::vector<std::shared_ptr<Hook>> owned_hooks_;
  std::vector<Hook*> hooks_;
  std::optional<train::EstimatorJob> job_;
};

void make_replica_options(ReplicaOptions* self, const std::string& loop, std::uint8_t input,
                          bool slices, bool evaluates, std::optional<int> count,
                          std::optional<int> cores_per_replica, std::int64_t host_call_every,
                          bool partitioned) {
  ReplicaOptions options{.input = static_cast<InputMode>(input),
                         .slices_outside_training = slices,
                         .evaluates = evaluates,
                         .count = count,
                         .cores_per_replica = cores_per_replica,
                         .host_call_every = host_call_every};
  as_argument_check([&] {
    train::parse_loop_length(loop, options);
    train::check_replica_options(options, partitioned);
  });
  new (self) ReplicaOptions(options);
}

void make_estimator_options(EstimatorOptions* self, const std::string& model_dir, int cores,
                            std::int64_t summary_steps, std::int64_t log_steps,
                            OptionalCount train_batch, OptionalCount eval_batch,
                            OptionalCount predict_batch,
                            const std::optional<ReplicaOptions>& replicas) {
  const EstimatorOptions options{.model_dir = model_dir,
                                 .train_batch_size = train_batch,
                                 .eval_batch_size = eval_batch,
                                 .predict_batch_size = predict_batch,
                                 .replicas = replicas,
                                 .session = {.cores = cores},
                                 .summary_steps = summary_steps,
                                 .log_steps = log_steps};
  as_argument_check([&] { train::check_estimator_options(options); });
  new (self) EstimatorOptions(options);
}

void define_estimator_plans(nb::module_& module) {
  using train::ShardPlan;
  const auto any = nb::arg().none();
  nb::class_<ReplicaOptions>(module, "ReplicaOptions")
      .def("__init__", make_replica_options, any, any, any, any, any, any, any, any)
      .def_ro("iterations_per_loop", &ReplicaOptions::iterations_per_loop)
      .def_prop_ro("seconds_per_loop",
                   [](const ReplicaOptions& options) { return options.time_per_loop.count(); });
  nb::class_<EstimatorOptions>(module, "EstimatorOptions")
      .def("__init__", make_estimator_options, any, any, any, any, any, any, any, any);
  nb::class_<ShardPlan>(module, "ShardPlan")
      .def_prop_ro("mode", [](const ShardPlan& plan) { return static_cast<int>(plan.mode); })
      .def_ro("replicated", &ShardPlan::replicated)
      .def_ro("hosts", &ShardPlan::hosts)
      .def_ro("replicas", &ShardPlan::replicas)
      .def_ro("cores_per_replica", &ShardPlan::cores_per_replica)
      .def_ro("calls", &ShardPlan::calls)
      .def_ro("input_batch", &ShardPlan::input_batch)
      .def_ro("model_batch", &ShardPlan::model_batch);
  module.def("plan_shards", [](const EstimatorOptions& options, int mode) {
    return as_argument_check([&] { return train::plan_shards(options, static_cast<Mode>(mode)); });
  });
  module.def(
      "check_steps",
      [](const ShardPlan& plan, OptionalCount steps, OptionalCount max_steps) {
        as_argument_check([&] { train::check_steps(plan, steps, max_steps); });
      },
      any, any, any);
  module.def(
      "training_already_done",
      [](const EstimatorOptions& options, const ShardPlan& plan, OptionalCount steps,
         OptionalCount max_steps) {
        return as_argument_check([&] {
          return train::training_already_done(options, plan, steps, max_steps).has_value();
        });
      },
      any, any, any, any);
}

void bind_estimator(nb::module_& module) {
  define_estimator_plans(module);
  const auto any = nb::arg().none();
  nb::class_<PythonEstimatorJob>(module, "EstimatorJob")
      .def(nb::init<const nb::object&, const EstimatorOptions&, const train::ShardPlan&,
                    const std::string&>())
      .def("train", &PythonEstimatorJob::train, any, any)
      .def("evaluate", &PythonEstimatorJob::evaluate, any, any)
      .def("predict", &PythonEstimatorJob::predict)
      .def("close", &PythonEstimatorJob::close);
  nb::class_<train::EvaluationSchedule>(module, "EvaluationSchedule")
      .def(nb::init<double>())
      .def("after_save", &train::EvaluationSchedule::after_save)
      .def("at_end", &train::EvaluationSchedule::at_end);
  module.def("saved_global_step", train::saved_global_step);
  module.def("evaluation_folder", train::evaluation_folder);
  module.def("stderr_is_terminal", stderr_is_terminal);
  module.def("has_stand_in", [](const Value& value) {
    const graph::Edge edge = graph::Access::edge(value);
    return graph::fetched_edge(edge) != edge;
  });
  def_builder(module, "eval_step", train::eval_step);
}

const Area kEstimatorArea(bind_estimator);

}  // namespace
}  // namespace shardloop::python
