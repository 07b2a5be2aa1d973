#pragma once

// Where a program's values live, for a back end that runs it in one address space.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/program.h"

namespace shardloop::compiler {

enum class Space : std::uint8_t {
  // Planned: buffers that are never needed at once may overlap.
  kArena,
  kLocal,    ///< Each thread's own, for values that do not outlive a replica's task.
  kStrings,  ///< Holds string objects throughout.
  kBoxes,    ///< Holds a tensor for each replica of a dynamic value. Counted in boxes, not bytes.

  // Supplied.
  kConstant,
  kParameter,
  kFetch,
};
inline constexpr std::size_t kPlannedSpaces = 4;

struct Buffer {
  Space space = Space::kArena;
  std::int64_t size = 0;
  /// An offset in a planned space; otherwise the constant's id, or the parameter's or fetch's
  /// index.
  std::int64_t position = 0;
  /// For a planned one: the outermost block that uses it.
  const ir::Block* block = nullptr;
};

/// Replicas' values follow each other from here, except in a kLocal buffer.
struct Place {
  int buffer = -1;
  std::int64_t offset = 0;
  bool operator==(const Place& other) const = default;
};

struct Memory {
  std::vector<Buffer> buffers;
  std::vector<Place> places;  ///< By value.
  std::array<std::int64_t, kPlannedSpaces> sizes{};

  std::int64_t size(Space space) const { return sizes[static_cast<std::size_t>(space)]; }
  /// Such as " @arena+128".
  std::string describe(ir::ValueId value) const;
};

/// Gives every value a buffer, and adds the kCopy instructions that are then needed. Afterwards a
/// carried value has one buffer as operand, parameter, block result and result, and so has a state
/// slot. With `in_place`, results overwrite what is no longer needed, instead of being copied
/// there.
Memory assign_buffers(ir::Program& program, bool in_place);

/// Lays the planned buffers out.
void plan_memory(const ir::Program& program, Memory& memory);

/// A phase is a run of instructions that each replica goes through without waiting for the others.
/// This gives, for each instruction, the position of the last in its phase, or else its own.
std::vector<int> phase_ends(const ir::Block& block);

}  // namespace shardloop::compiler
