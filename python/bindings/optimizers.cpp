// Optimisers and learning-rate schedules.

#include "shardloop/optimizers.h"

#include "bindings.h"
#include "core/errors.h"
#include "nn/cross_shard.h"
#include "nn/keras_updates.h"
#include "shardloop/schedules.h"

namespace shardloop::python {
namespace {

using Values = std::vector<Value>;

// Takes the steps of an update from the methods of a Python optimiser, which has the slots.
class PythonRule final : public RuleOptimizer {
 public:
  explicit PythonRule(nb::object owner)
      : RuleOptimizer(nb::cast<std::string>(owner.attr("_name"))), owner_(std::move(owner)) {}

  void create_slots(Slots& /*slots*/, const std::vector<Variable>& variables) const override {
    owner_.attr("_create_slots")(variables);
  }
  void prepare() override { owner_.attr("_prepare")(); }
  Operation update(const Slots& /*slots*/, const Gradient& gradient,
                   const Variable& variable) const override {
    return from_python<Operation>(owner_.attr("_update_op")(gradient, variable));
  }
  Operation finish(const Slots& /*slots*/, const std::vector<Operation>& updates,
                   const Name& name) const override {
    return from_python<Operation>(owner_.attr("_finish_op")(updates, name));
  }

 private:
  nb::object owner_;
};

// One of the library's optimisers, whose steps a Python one takes with its own slots.
struct Rule {
  /// `settings` are the learning rate, then the options that are operands.
  Rule(std::string kind, nb::list settings, double option, std::string name,
       std::vector<std::string> labels)
      : kind(std::move(kind)),
        settings(std::move(settings)),
        option(option),
        name(std::move(name)),
        labels(std::move(labels)) {}

  // Made anew for each step, since eager settings become values of that step's graph.
  std::unique_ptr<const RuleOptimizer> steps() const {
    const auto at = [&](std::size_t i) -> Operand { return from_python<Value>(settings[i]); };
    const bool flag = option != 0;
    if (kind == "GradientDescent") return std::make_unique<GradientDescent>(at(0), name);
    if (kind == "Momentum") {
      return std::make_unique<Momentum>(at(0), MomentumOptions{at(1), flag, name});
    }
    if (kind == "Adagrad") return std::make_unique<Adagrad>(at(0), AdagradOptions{option, name});
    if (kind == "RMSProp") {
      return std::make_unique<RMSProp>(at(0), RMSPropOptions{at(1), at(2), at(3), flag, name});
    }
    if (kind == "Ftrl") {
      const Operand shrinkage = settings.size() > 5 ? at(5) : Operand(0.0);
      return std::make_unique<Ftrl>(at(0), FtrlOptions{at(1), option, at(2), at(3), shrinkage,
                                                       at(4), name, labels.at(0), labels.at(1)});
    }
    ensure(kind == "Adam", "Python names an optimiser that exists");
    return std::make_unique<Adam>(at(0), AdamOptions{at(1), at(2), at(3), name});
  }

  std::string kind;
  nb::list settings;
  double option;
  std::string name;
  std::vector<std::string> labels;  ///< Of slots that are not named after the optimiser.
};

Operation apply(const Graph& /*graph*/, nb::object owner, const std::vector<Gradient>& gradients,
                const std::vector<Variable>& variables, const std::optional<Variable>& step,
                const Name& name) {
  std::vector<GradientAndVariable> pairs(variables.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = {gradients.at(i), variables[i]};
  return PythonRule(std::move(owner)).apply_gradients(pairs, step.value_or(Variable()), name);
}

// `x` holds the operands in the order of the C++ function and its options.
Value schedule(const Graph& /*graph*/, const std::string& kind, const Values& x, bool flag,
               const Name& name) {
  const auto at = [&](std::size_t i) -> Operand { return x.at(i); };
  if (kind == "exponential") return exponential_decay(at(0), at(1), at(2), at(3), {flag}, name);
  if (kind == "natural_exp") return natural_exp_decay(at(0), at(1), at(2), at(3), {flag}, name);
  if (kind == "inverse_time") return inverse_time_decay(at(0), at(1), at(2), at(3), {flag}, name);
  if (kind == "polynomial")
    return polynomial_decay(at(0), at(1), at(2), {at(3), at(4), flag}, name);
  if (kind == "cosine") return cosine_decay(at(0), at(1), at(2), at(3), name);
  if (kind == "warm_cosine") {
    return keras::cosine_after_warm_up(x.at(0), x.at(1), x.at(2), x.at(3), x.at(4), x.at(5), name);
  }
  ensure(kind == "restarts", "Python names a schedule that exists");
  return cosine_decay_restarts(at(0), at(1), at(2), {at(3), at(4), at(5)}, name);
}

void define_slots(nb::module_& module) {
  nb::class_<Slots>(module, "Slots")
      .def(nb::init<>())
      .def("find", &Slots::find)
      .def("find_shared",
           [](const Slots& slots, nb::handle graph, std::string_view name) {
             return slots.find_shared(BuilderCall(graph, false).graph(), name);
           })
      .def("names", &Slots::names)
      .def("variables", [](const Slots& slots, nb::handle graph) {
        return slots.variables(BuilderCall(graph, false).graph());
      });
  def_builder(
      module, "make_slot",
      [](const Graph&, const nb::object& slots, const Variable& variable, const std::string& name,
         const std::string& label, const std::function<Value()>& initial) {
        return nb::cast<Slots&>(slots).make(
            variable, name, label, [&](const Graph&, const Shape&, DType) { return initial(); });
      });
  def_builder(module, "make_shared_slot",
              [](const Graph&, const nb::object& slots, const Variable& beside,
                 const std::string& name, const Value& initial) {
                return nb::cast<Slots&>(slots).make_shared(beside, name, initial);
              });
}

void bind_optimizers(nb::module_& module) {
  define_slots(module);
  nb::class_<Rule>(module, "Rule")
      .def(nb::init<std::string, nb::list, double, std::string, std::vector<std::string>>());
  def_builder(module, "rule_create_slots",
              [](const Graph&, const nb::object& rule, const nb::object& slots,
                 const std::vector<Variable>& variables) {
                nb::cast<Rule&>(rule).steps()->create_slots(nb::cast<Slots&>(slots), variables);
              });
  def_builder(module, "rule_update",
              [](const Graph&, const nb::object& rule, const nb::object& slots,
                 const Gradient& gradient, const Variable& variable) {
                return nb::cast<Rule&>(rule).steps()->update(nb::cast<Slots&>(slots), gradient,
                                                             variable);
              });
  def_builder(module, "rule_finish",
              [](const Graph&, const nb::object& rule, const nb::object& slots,
                 const std::vector<Operation>& updates, const Name& name) {
                return nb::cast<Rule&>(rule).steps()->finish(nb::cast<Slots&>(slots), updates,
                                                             name);
              });
  def_builder(module, "apply_gradients", apply);
  def_builder(module, "share_of_loss",
              [](const Graph&, const Value& loss, bool mean, const std::vector<Dims>& groups) {
                return nn::share_of_loss(loss, {mean ? Reduction::kMean : Reduction::kSum, groups});
              });
  def_builder(module, "schedule", schedule);
  def_builder(module, "piecewise_constant",
              [](const Graph&, const Value& step, const Values& boundaries, const Values& rates,
                 const Name& name) {
                return piecewise_constant(step, {boundaries.begin(), boundaries.end()},
                                          {rates.begin(), rates.end()}, name);
              });
}

const Area kOptimizersArea(bind_optimizers);

}  // namespace
}  // namespace shardloop::python
