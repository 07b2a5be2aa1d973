// A task must answer any bytes, as a request or as the program of one, with a sound reply. A worker
// must refuse or read any bytes as a reply.

#include <cstddef>
#include <cstdint>

#include "core/errors.h"
#include "dist/keeper.h"
#include "dist/wire.h"
#include "io/coding.h"
#include "ops/table.h"

namespace {

using namespace shardloop;

// Gives the variable "v" a value, so that a program can get as far as updating it.
std::string first_request(const Tensor& value) {
  compiler::RemoteProgram program;
  const int handle = program.add(
      {&ops::find_op("VarHandleOp"), "v", {{"dtype", value.dtype()}, {"shape", value.shape()}}});
  const int argument = program.add_argument(value.dtype());
  program.add({&ops::find_op("AssignVariableOp"), "a", {}, {handle, argument}});
  return dist::encode(dist::Request{
      .sender = 1, .sequence = 1, .program = dist::encode(program), .arguments = {value}});
}

void expect_reply(std::string_view bytes) {
  try {
    dist::decode_reply(bytes);
  } catch (const Error& error) {
    ensure(error.code() != ErrorCode::kInternal, error.what());
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = io::as_text(data, size);
  const Tensor matrix(DType::kFloat32, {2, 3});
  dist::Keeper keeper("", 1 << 16);
  dist::decode_reply(keeper.answer(first_request(matrix)));
  expect_reply(keeper.answer(bytes));
  std::vector<Tensor> arguments;
  for (const Tensor& next : {matrix, Tensor::of<std::int32_t>({1, 0}), Tensor::scalar(2.0F)}) {
    arguments.push_back(next);
    expect_reply(keeper.answer(dist::encode(dist::Request{
        .sender = 2, .sequence = arguments.size(), .program = bytes, .arguments = arguments})));
  }
  try {
    dist::decode_reply(bytes);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
