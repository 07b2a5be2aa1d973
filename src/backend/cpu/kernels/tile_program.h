#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/cpu/kernels/loops.h"
#include "ir/program.h"

namespace shardloop::cpu {

struct Passes;

/// The most elements in a tile. A handful of tiles fit the L1 cache together.
inline constexpr std::int64_t kTile = 1024;

/// A Fusion's steps, as calls of loops on registers that each hold a tile in a task's scratch.
///
/// Inputs and outputs have registers too, but are used where they lie whenever they can be. They
/// cannot in a ragged tile, which ends inside a block.
class TileProgram {
 public:
  TileProgram(const ir::Fusion& fusion, const std::vector<DType>& input_dtypes);

  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  /// For each element.
  std::int64_t work() const { return work_; }
  /// A size at which tiles start where rows of broadcast inputs do, if there is one.
  std::int64_t best_tile() const { return best_tile_; }
  DType reduced_dtype() const { return reduced_dtype_; }

  /// One task's use of the program.
  class Runner {
   public:
    /// Computes the splats.
    Runner(const TileProgram& program, std::byte* const* buffers, std::byte* scratch);

    /// Writes the outputs' elements from `begin`, and gives those that are to be reduced.
    const std::byte* run(std::int64_t begin, std::int64_t count);
    /// The next tile of this input is at `tile`, with room to the end of its last block.
    void supply(int input, std::byte* tile) { slots_[supplied_ = input] = tile; }

   private:
    void load_inputs(std::int64_t begin, std::int64_t count, bool ragged);
    void store_strings(std::size_t output, std::int64_t begin, std::int64_t i);

    const TileProgram& program_;
    std::byte* const* buffers_;
    std::byte* scratch_;
    std::byte** slots_;
    int supplied_ = -1;
  };

 private:
  // An input's slot has the number of its buffer, and so has an output's.
  struct Input {
    int slot = 0;
    std::int64_t size = 0;  // Of an element in the buffer.
    bool strings = false;
    bool whole = false;  // Whether it is contiguous, and stored as its register is.
    ir::Access access;
    Move::Loop move = nullptr;
    std::int64_t period = 0;  // After which the elements repeat, or 0.
    int indices = -1;         // The slot of those that pick its rows, if it is a table.
  };
  struct Output {
    int slot = 0;
    std::int64_t size = 0;
    bool strings = false;
    // Inputs that may be this output's memory, and are still needed once it has been computed.
    std::vector<int> hazards;
  };

  void add_inputs(const ir::Fusion& fusion, const Passes& passes);
  void add_calls(const Passes& passes, std::int64_t elements);
  int add_register(DType dtype, std::int64_t elements);
  static void look_up(const Input& table, std::byte* const* buffers, std::int64_t begin,
                      std::int64_t count, std::byte* to);
  static void gather(const Input& input, const std::byte* buffer, std::int64_t begin,
                     std::int64_t count, std::byte* to);

  std::vector<Input> splats_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<Call> splat_calls_;
  std::vector<Call> calls_;
  std::vector<std::int64_t> registers_;  // Where each slot's is, in the scratch.
  std::int64_t slots_offset_ = 0;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t work_ = 0;
  std::int64_t best_tile_ = kTile;
  int reduced_slot_ = -1;
  DType reduced_dtype_ = DType::kFloat32;
  bool gives_strings_ = false;
};

}  // namespace shardloop::cpu
