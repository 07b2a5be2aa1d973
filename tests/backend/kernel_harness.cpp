#include "backend/kernel_harness.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "backend/cpu/kernel.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace shardloop::cpu {
namespace {

// Misaligned by one element, and ending where its allocation does.
Tensor tight_tensor(DType dtype, const Shape& shape) {
  if (dtype == DType::kString) return {dtype, shape};
  const std::size_t bytes = (shape.elements() + 1) * size_of(dtype);
  const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
  std::memset(memory->data(), 0x7b, bytes);
  return Tensor::wrap(dtype, shape, {memory, memory->data() + size_of(dtype)});
}

}  // namespace

Tensors run_kernel(ir::Instr instr, const Tensors& operands, const std::vector<ir::Type>& results,
                   const RunOptions& options) {
  std::unique_ptr<Kernel> kernel;
  {
    ir::Program program;
    ir::Builder builder(program);
    for (const Tensor& x : operands) {
      instr.operands.push_back(builder.new_value({x.dtype(), x.shape()}).id());
    }
    builder.emit(std::move(instr), results);
    kernel = make_kernel(program, *program.main.instrs.back());
  }

  Tensors tensors;
  for (const Tensor& x : operands) {
    tensors.push_back(tight_tensor(x.dtype(), x.shape()));
    copy_elements(x.dtype(), tensors.back().bytes(), x.bytes(), x.size());
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    const auto& [dtype, shape, replicas] = results[i];
    if (options.in_place.contains(i)) {
      const auto owner = std::make_shared<Tensor>(tensors[options.in_place.at(i)]);
      tensors.push_back(Tensor::wrap(dtype, shape, {owner, owner->bytes()}));
    } else {
      tensors.push_back(tight_tensor(dtype, shape));
    }
  }
  std::vector<std::byte*> buffers;
  buffers.reserve(tensors.size());
  for (Tensor& tensor : tensors) buffers.push_back(tensor.bytes());

  static ThreadPool pool(3);
  const std::size_t bytes =
      Workers::bytes_per_worker(kernel->scratch()) * (options.threads ? 3 : 1);
  const std::shared_ptr<void> scratch = allocate(bytes);
  std::memset(scratch.get(), 0xff, bytes);
  kernel->run(buffers.data(), Workers(options.threads ? &pool : nullptr,
                                      static_cast<std::byte*>(scratch.get()), kernel->scratch()));
  return {tensors.begin() + std::ssize(operands), tensors.end()};
}

Tensor run_kernel(Prim prim, const Tensors& operands, const ir::Type& result, const Dims& ints,
                  const RunOptions& options) {
  return run_kernel({.prim = prim, .ints = ints}, operands, std::vector{result}, options)[0];
}

testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (identical(actual, expected)) return testing::AssertionSuccess();
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape() ||
      actual.dtype() == DType::kString) {
    return testing::AssertionFailure() << to_string(actual) << " is not " << to_string(expected);
  }
  const std::size_t size = size_of(actual.dtype());
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    if (std::memcmp(actual.bytes() + i * size, expected.bytes() + i * size, size) == 0) continue;
    const double x = element_as_double(actual, i);
    const double y = element_as_double(expected, i);
    if (std::isnan(x) && std::isnan(y)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << x << ", not " << y;
  }
  return testing::AssertionSuccess();
}

void copy_element(Tensor& to, std::int64_t i, const Tensor& from, std::int64_t j) {
  const std::size_t size = size_of(to.dtype());
  copy_elements(to.dtype(), to.bytes() + i * size, from.bytes() + j * size, 1);
}

Tensor read_through(const Tensor& x, const ir::Access& access) {
  const std::int64_t rank = std::ssize(access.dims);
  const std::int64_t count = product(access.dims, 0, rank);
  const std::int64_t* dims = access.dims.data();
  const std::int64_t* strides = access.strides.data();
  Tensor result(x.dtype(), {count});
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t at = access.offset;
    for (std::int64_t axis = rank - 1, rest = i; axis >= 0; rest /= dims[axis--]) {
      at += rest % dims[axis] * strides[axis];
    }
    copy_element(result, i, x, at);
  }
  return result;
}

std::string refusal(FunctionRef<void()> action) {
  try {
    action();
  } catch (const InvalidArgumentError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

Tensor KernelTest::draw(DType dtype, const Shape& shape) {
  Tensor result(dtype, shape);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T* to = result.data<T>().data();
    // A prime number of draws, repeated, is much quicker than a draw for each element.
    constexpr std::int64_t kPeriod = 1021;
    for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
      if (i >= kPeriod) {
        to[i] = to[i - kPeriod];
      } else if constexpr (std::is_same_v<T, std::string>) {
        to[i] = std::string(pick(0, 2) * 12, static_cast<char>(pick('a', 'c')));
      } else if constexpr (std::is_same_v<T, bool>) {
        to[i] = pick(0, 1) == 1;
      } else if constexpr (std::is_integral_v<T>) {
        to[i] = static_cast<T>(pick(-40, 40));
      } else {
        to[i] = static_cast<T>(pick(0, 4) == 0 ? static_cast<double>(pick(-1, 1)) : uniform(-4, 4));
      }
    }
  });
  return result;
}

}  // namespace shardloop::cpu
