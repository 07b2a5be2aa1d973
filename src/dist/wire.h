#pragma once

// The messages between tasks. Numbers are varints, and a text or list starts with its length.
//
//     request  version, task, life, sender, sequence, program (as a text), tensors
//     reply    0, life, tensors; or an error's code and text
//     program  ops, positions of the results
//     op       type, name, attributes (name, kind, value), positions of the inputs, `after` + 1
//     tensor   type, sizes, then the elements' bytes, or a text for each string
//
// Whoever can connect can send anything, so the readers check every length before they allocate,
// and throw InvalidArgumentError.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/remote.h"
#include "shardloop/error.h"

namespace shardloop::dist {

struct Request {
  /// The one that it is meant for, such as "/job:ps/task:0".
  std::string_view task;
  /// What the task called itself in its first reply, or 0. It differs after a restart.
  std::uint64_t life = 0;
  /// Each sender numbers its requests upwards, and sends one at a time.
  std::uint64_t sender = 0;
  std::uint64_t sequence = 0;
  std::string_view program;
  std::vector<Tensor> arguments;
};

struct Reply {
  std::uint64_t life = 0;
  std::vector<Tensor> results;
};

std::string encode(const Request& request);
/// The result refers to `bytes`.
Request decode_request(std::string_view bytes);

std::string encode(const Reply& reply);
std::string encode(const Error& error);
/// Throws the error that it holds, if it holds one.
Reply decode_reply(std::string_view bytes);

std::string encode(const compiler::RemoteProgram& program);
/// It has only ops that a peer may ask for, each of which refers to earlier ones.
compiler::RemoteProgram decode_program(std::string_view bytes);

}  // namespace shardloop::dist
