#include "train/keras/step_cache.h"

#include <algorithm>

#include "runtime/host_tensors.h"

namespace shardloop::keras {
namespace {

// A full batch and a short one each get a step with static shapes.
constexpr int kExactForms = 2;

int replicas_for(const Batch& batch, int replicas) {
  const auto divides = [&](const Tensor& part) {
    const Shape& shape = part.shape();
    return shape.rank() > 0 && shape[0] > 0 && shape[0] % replicas == 0 &&
           shape[0] == batch[0].shape()[0];
  };
  return std::ranges::all_of(batch, divides) ? replicas : 1;
}

bool differs_only_in_sizes(const StepForm& form, const Batch& batch, int replicas) {
  return form.replicas == replicas &&
         std::ranges::equal(form.dtypes, batch, {}, {}, &Tensor::dtype) &&
         std::ranges::equal(form.shapes, batch, {}, &Shape::rank,
                            [](const Tensor& part) { return part.shape().rank(); });
}

bool takes_sizes(const StepForm& form, const Batch& batch) {
  return std::ranges::equal(form.shapes, batch, &Shape::is_compatible_with, {}, &Tensor::shape);
}

}  // namespace

Logs StepCache::operator()(const Batch& batch) {
  if (host_count() == 1) return step_for(batch)(batch);
  // Each host takes its rows of the whole batch, so they must be rows of the same one.
  const Batch same = runtime::as_on_first_host("comparing a batch", batch);
  return step_for(same)(same);
}

const StepCache::Step& StepCache::step_for(const Batch& batch) {
  const int replicas = replicas_for(batch, replicas_);
  std::vector<const StepForm*> near;
  for (const auto& [form, step] : steps_) {
    if (!differs_only_in_sizes(form, batch, replicas)) continue;
    if (takes_sizes(form, batch)) return step;
    near.push_back(&form);
  }
  // Sizes that keep changing are left unknown, so that the model is not built again for each.
  if (near.size() < kExactForms) near.clear();
  StepForm form{.replicas = replicas};
  for (std::size_t i = 0; i < batch.size(); ++i) {
    Dims sizes = batch[i].shape().dims();
    for (const StepForm* other : near) {
      for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        if (other->shapes[i].dims()[axis] != sizes[axis]) sizes[axis] = kUnknown;
      }
    }
    form.dtypes.push_back(batch[i].dtype());
    form.shapes.emplace_back(std::move(sizes));
  }
  Step step = build_(form);
  return steps_.emplace_back(std::move(form), std::move(step)).second;
}

}  // namespace shardloop::keras
