// A task must answer any bytes with a sound reply, and a worker must read or refuse any reply.
// Chance seldom spells an op's type, so the bytes also serve as edits to a sound request.

#include <cstdint>
#include <optional>

#include "dist/keeper.h"
#include "dist/wire.h"
#include "fuzz/target.h"
#include "io/coding.h"
#include "ops/table.h"

namespace shardloop::fuzz {
namespace {

// Sets a variable, updates it whole and by rows, and reads some rows.
std::string sound_request() {
  const Tensor matrix(DType::kFloat32, {2, 3});
  compiler::RemoteProgram program;
  const auto add = [&](std::string_view type, const std::vector<int>& inputs,
                       const Attrs& attrs = {}, int after = -1) {
    return program.add({&ops::find_op(type), "v", attrs, inputs, after});
  };
  const int v = add("VarHandleOp", {}, {{"dtype", matrix.dtype()}, {"shape", matrix.shape()}});
  const int rows = program.add_argument(DType::kFloat32);
  const int ids = program.add_argument(DType::kInt32);
  const int rate = program.add_argument(DType::kFloat32);
  const int set = add("Assign", {v, rows});
  const int count = add("Const", {}, {{"value", Tensor::scalar(2)}});
  const int dense = add("UnsortedSegmentSum", {add("Mul", {set, rate}), ids, count});
  add("ResourceApplyGradientDescent", {v, rate, dense});
  const int last = add("ResourceScatterAdd", {v, ids, rate});
  program.results = {add("ResourceGather", {v, ids}, {}, last)};
  const std::string bytes = dist::encode(program);
  return dist::encode(
      dist::Request{.sequence = 1,
                    .program = bytes,
                    .arguments = {matrix, Tensor::of<std::int32_t>({1, 0}), Tensor::scalar(2.0F)}});
}

std::optional<Error> error_in(std::string_view reply) {
  try {
    dist::decode_reply(reply);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

std::optional<Error> error_for(std::string_view request) {
  return error_in(dist::Keeper("", 1 << 16).answer(request));
}

bool try_peer(std::string_view bytes) {
  error_in(bytes);
  static const std::string sound = sound_request();
  std::string edited = sound;
  for (std::size_t at = 0; at + 3 <= bytes.size(); at += 3) {
    edited[io::load_fixed<std::uint16_t>(bytes.data() + at) % edited.size()] = bytes[at + 2];
  }
  bool served = false;
  for (const std::string_view request : {bytes, std::string_view(edited)}) {
    const std::optional<Error> error = error_for(request);
    if (error) ensure(error->code() != ErrorCode::kInternal, error->what());
    served = served || !error;
  }
  return served || !error_in(bytes);
}

Inputs peer_messages() {
  return {"", sound_request(), dist::encode(dist::Reply{7, {Tensor::of(Inputs{"a", "bc"})}})};
}

const Registration kPeer("peer", {try_peer, peer_messages});

}  // namespace
}  // namespace shardloop::fuzz
