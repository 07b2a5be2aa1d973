#include "backend/cpu/kernels/tile_program.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "backend/cpu/kernels/passes.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// What a repeating input's register holds already. It is kept in the cache line before it.
struct Held {
  std::int64_t phase = 0;
  std::int64_t count = 0;
};

Held& held_in(std::byte* reg) { return *reinterpret_cast<Held*>(reg - kAlignment); }

std::int64_t size_in_buffer(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }
std::int64_t size_in_register(DType dtype) {
  return dtype == DType::kString ? std::int64_t{sizeof(void*)} : size_in_buffer(dtype);
}

// For a scalar, calling the C library would be much of the whole kernel's time.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t count) {
  switch (count) {
    case 1: *to = *from; break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, count);
  }
}

void move_addresses(const Move& move) {
  const auto* from = reinterpret_cast<const std::string*>(move.from);
  auto* to = reinterpret_cast<const std::string**>(move.to);
  for (std::int64_t i = 0; i < move.rows; ++i) {
    for (std::int64_t j = 0; j < move.columns; ++j) {
      to[i * move.to_stride + j] = from + i * move.row_stride + j * move.column_stride;
    }
  }
}

// Where the element at `position` is found.
std::int64_t locate(const ir::Access& access, std::int64_t position) {
  std::int64_t found = access.offset;
  for (std::size_t axis = access.dims.size() - 1; axis > 0; --axis) {
    found += position % access.dims[axis] * access.strides[axis];
    position /= access.dims[axis];
  }
  return found + position * access.strides[0];
}

bool is_within_row(const ir::Access& access, std::int64_t begin, std::int64_t count) {
  return access.strides.back() == 1 && begin % access.dims.back() + count <= access.dims.back();
}

}  // namespace

TileProgram::TileProgram(const ir::Fusion& fusion, const std::vector<DType>& input_dtypes) {
  const Passes passes(fusion, input_dtypes);
  add_inputs(fusion, passes);
  add_calls(passes, std::min(fusion.elements, kTile));
  slots_offset_ = scratch_bytes_;
  scratch_bytes_ += std::ssize(registers_) * std::int64_t{sizeof(void*)};
}

int TileProgram::add_register(DType dtype, std::int64_t elements) {
  // The line between registers also keeps them from all starting in the same set of the cache.
  registers_.push_back(scratch_bytes_ + kAlignment);
  scratch_bytes_ = registers_.back() +
                   round_up(round_up(elements, kBlock) * size_in_register(dtype), kAlignment);
  return static_cast<int>(registers_.size()) - 1;
}

void TileProgram::add_inputs(const ir::Fusion& fusion, const Passes& passes) {
  std::int64_t unit = kBlock;
  for (std::size_t i = 0; i < fusion.inputs.size(); ++i) {
    const auto [dtype, splat] = passes.values[i];
    const ir::Access access = fusion.inputs[i].collapsed();
    const bool strings = dtype == DType::kString;
    const auto lookup = std::ranges::find(fusion.lookups, i, &ir::Fusion::Lookup::table);
    const int indices = lookup == fusion.lookups.end() ? -1 : lookup->indices;
    const bool repeats = !splat && access.strides[0] == 0;
    (splat ? splats_ : inputs_)
        .push_back({.slot = add_register(dtype, splat ? kBlock : std::min(fusion.elements, kTile)),
                    .size = size_in_buffer(dtype),
                    .strings = strings,
                    .whole = !strings && access.is_contiguous(),
                    .access = access,
                    .move = strings ? move_addresses : move_loop(dtype),
                    .period = repeats ? fusion.elements / access.dims[0] : 0,
                    .indices = indices});
    if (splat) continue;
    work_ += access.strides.back() > 1 ? 16 : 2;
    if (access.dims.size() > 1 && access.dims.back() <= kTile) {
      const std::int64_t common = std::lcm(unit, access.dims.back());
      if (common <= kTile) unit = common;
    }
  }
  best_tile_ = kTile / unit * unit;
}

void TileProgram::add_calls(const Passes& passes, std::int64_t elements) {
  const int end = static_cast<int>(passes.passes.size());
  std::vector<int> last_use(passes.values.size(), -1);
  std::vector<int> made_by(passes.values.size(), -1);
  for (int i = 0; i < end; ++i) {
    for (const int value : passes.passes[i].operands) last_use[value] = i;
    for (const int value : passes.passes[i].results) last_use[value] = made_by[value] = i;
  }
  if (passes.reduced >= 0) last_use[passes.reduced] = end;

  std::vector<int> slots(passes.values.size(), -1);
  std::iota(slots.begin(), slots.begin() + std::ssize(registers_), 0);
  for (const int value : passes.outputs) {
    const DType dtype = passes.values[value].dtype;
    Output output{add_register(dtype, elements), size_in_buffer(dtype), dtype == DType::kString};
    for (const Input& input : inputs_) {
      if (input.size == output.size && last_use[input.slot] > made_by[value]) {
        output.hazards.push_back(input.slot);
      }
    }
    slots[value] = output.slot;
    gives_strings_ = gives_strings_ || output.strings;
    outputs_.push_back(std::move(output));
  }

  const int first_temporary = static_cast<int>(registers_.size());
  std::map<std::int64_t, std::vector<int>> unused;  // By the size of an element.
  const auto release_after = [&](int pass, const std::vector<int>& values) {
    for (const int value : values) {
      const auto [dtype, splat] = passes.values[value];
      if (last_use[value] != pass || splat || slots[value] < first_temporary) continue;
      unused[size_in_register(dtype)].push_back(slots[value]);
      last_use[value] = -1;
    }
  };
  const auto acquire = [&](const Passes::Value& value) {
    std::vector<int>& spare = unused[size_in_register(value.dtype)];
    if (value.splat) return add_register(value.dtype, kBlock);
    if (spare.empty()) return add_register(value.dtype, elements);
    const int slot = spare.back();
    spare.pop_back();
    return slot;
  };

  for (int i = 0; i < end; ++i) {
    const Pass& pass = passes.passes[i];
    Call call{pass.loop};
    for (std::size_t k = 0; k < pass.operands.size(); ++k) {
      call.operands[k] = slots[pass.operands[k]];
      call.masks[k] = passes.values[pass.operands[k]].splat ? 0 : -1;
    }
    release_after(i, pass.operands);
    for (std::size_t k = 0; k < pass.results.size(); ++k) {
      int& slot = slots[pass.results[k]];
      if (slot < 0) slot = acquire(passes.values[pass.results[k]]);
      call.results[k] = slot;
    }
    release_after(i, pass.results);
    const bool splat = passes.values[pass.results[0]].splat;
    (splat ? splat_calls_ : calls_).push_back(call);
    work_ += splat ? 0 : pass.work;
  }

  if (passes.reduced >= 0) {
    reduced_slot_ = slots[passes.reduced];
    reduced_dtype_ = passes.values[passes.reduced].dtype;
  }
}

void TileProgram::gather(const Input& input, const std::byte* buffer, std::int64_t begin,
                         std::int64_t count, std::byte* to) {
  const auto& [offset, dims, strides] = input.access;
  const std::size_t last = dims.size() - 1;
  const std::int64_t width = dims[last];
  const std::int64_t size = input.strings ? std::int64_t{sizeof(void*)} : input.size;
  while (count > 0) {
    Move move{.from = buffer + locate(input.access, begin) * input.size,
              .to = to,
              .columns = last == 0 ? count : std::min(count, width - begin % width),
              .column_stride = strides[last],
              .to_stride = width};
    if (last > 0 && move.columns == width) {
      move.rows = std::min(count / width, dims[last - 1] - begin / width % dims[last - 1]);
      move.row_stride = strides[last - 1];
    }
    input.move(move);
    const std::int64_t moved = move.rows * move.columns;
    begin += moved;
    count -= moved;
    to += moved * size;
  }
}

TileProgram::Runner::Runner(const TileProgram& program, std::byte* const* buffers,
                            std::byte* scratch)
    : program_(program),
      buffers_(buffers),
      scratch_(scratch),
      slots_(reinterpret_cast<std::byte**>(scratch + program.slots_offset_)) {
  std::ranges::transform(program.registers_, slots_, [&](std::int64_t at) { return scratch + at; });
  for (const Input& input : program.inputs_) {
    if (input.period > 0) held_in(slots_[input.slot]) = {};
  }
  for (const Input& input : program.splats_) {
    input.move({.from = buffers[input.slot] + input.access.offset * input.size,
                .to = slots_[input.slot],
                .columns = kBlock,
                .column_stride = 0});
  }
  for (const Call& call : program.splat_calls_) call.loop(call, slots_, kBlock);
}

void TileProgram::look_up(const Input& table, std::byte* const* buffers, std::int64_t begin,
                          std::int64_t count, std::byte* to) {
  const std::int64_t width = table.access.dims[1];
  const auto* row = reinterpret_cast<const std::int64_t*>(buffers[table.indices]) + begin / width;
  for (std::int64_t column = begin % width; count > 0; column = 0, ++row) {
    const std::int64_t run = std::min(count, width - column);
    table.move({.from = buffers[table.slot] + (*row * width + column) * table.size,
                .to = to,
                .columns = run});
    to += run * table.size;
    count -= run;
  }
}

void TileProgram::Runner::load_inputs(std::int64_t begin, std::int64_t count, bool ragged) {
  for (const Input& input : program_.inputs_) {
    if (input.slot == supplied_) continue;
    std::byte* buffer = buffers_[input.slot];
    std::byte* reg = scratch_ + program_.registers_[input.slot];
    if (input.whole) {
      std::byte* from = buffer + (input.access.offset + begin) * input.size;
      if (ragged) copy_bytes(reg, from, count * input.size);
      slots_[input.slot] = ragged ? reg : from;
      continue;
    }
    if (input.indices >= 0) {
      look_up(input, buffers_, begin, count, slots_[input.slot] = reg);
      continue;
    }
    if (!ragged && !input.strings && is_within_row(input.access, begin, count)) {
      slots_[input.slot] = buffer + locate(input.access, begin) * input.size;
      continue;
    }
    slots_[input.slot] = reg;
    if (input.period > 0) {
      Held& held = held_in(reg);
      if (held.phase == begin % input.period && held.count >= count) continue;
      held = {begin % input.period, count};
    }
    gather(input, buffer, begin, count, reg);
  }
}

// Reads element `i` of every output of strings before it writes any, which may be its source.
void TileProgram::Runner::store_strings(std::size_t output, std::int64_t begin, std::int64_t i) {
  if (output == program_.outputs_.size()) return;
  const int slot = program_.outputs_[output].slot;
  if (!program_.outputs_[output].strings) return store_strings(output + 1, begin, i);
  std::string value = *reinterpret_cast<const std::string* const*>(slots_[slot])[i];
  store_strings(output + 1, begin, i);
  reinterpret_cast<std::string*>(buffers_[slot])[begin + i] = std::move(value);
}

const std::byte* TileProgram::Runner::run(std::int64_t begin, std::int64_t count) {
  const bool ragged = count % kBlock != 0 && !program_.calls_.empty();
  load_inputs(begin, count, ragged);
  for (const Output& output : program_.outputs_) {
    std::byte* buffer = buffers_[output.slot];
    bool staged = ragged || output.strings;
    for (const int input : output.hazards) staged = staged || buffers_[input] == buffer;
    slots_[output.slot] =
        staged ? scratch_ + program_.registers_[output.slot] : buffer + begin * output.size;
  }

  for (const Call& call : program_.calls_) call.loop(call, slots_, count);

  const std::byte* reduced = program_.reduced_slot_ < 0 ? nullptr : slots_[program_.reduced_slot_];
  for (const Output& output : program_.outputs_) {
    std::byte* to = buffers_[output.slot] + begin * output.size;
    if (output.strings || slots_[output.slot] == to) continue;
    if (to == reduced) {
      // An input that is about to be overwritten has yet to be reduced.
      std::byte* reg = scratch_ + program_.registers_[program_.reduced_slot_];
      std::memcpy(reg, to, count * output.size);
      reduced = reg;
    }
    copy_bytes(to, slots_[output.slot], count * output.size);
  }
  for (std::int64_t i = 0; program_.gives_strings_ && i < count; ++i) store_strings(0, begin, i);
  return reduced;
}

}  // namespace shardloop::cpu
