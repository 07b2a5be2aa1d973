// An IDX file holds two zero bytes, a byte for the element type, a byte for the rank, a 32-bit size
// for each axis, and then the elements in row-major order. All numbers are big-endian.

#include "shardloop/idx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "core/errors.h"
#include "core/tensors.h"
#include "io/input_file.h"

namespace shardloop {
namespace {

using Word = std::array<std::uint8_t, 4>;

template <class T>
T load_big_endian(const void* from) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), from, sizeof(T));
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <class Stored, class Held = Stored>
Tensor read_elements(io::InputFile& file, const Shape& shape) {
  const std::shared_ptr<void> block =
      file.read_block(shape.elements() * sizeof(Stored), fmt::format("data of shape {}", shape));
  Tensor tensor = std::is_same_v<Stored, Held> ? Tensor::wrap(kDTypeOf<Held>, shape, block)
                                               : uninitialized_tensor(kDTypeOf<Held>, shape);
  if constexpr (sizeof(Held) > 1) {
    const auto* next = static_cast<const std::byte*>(block.get());
    for (Held& element : tensor.data<Held>()) {
      element = Held{load_big_endian<Stored>(next)};
      next += sizeof(Stored);
    }
  }
  return tensor;
}

using ElementReader = Tensor (*)(io::InputFile&, const Shape&);

// Null for an unknown type.
ElementReader reader_for(std::uint8_t type) {
  switch (type) {
    case 0x08: return read_elements<std::uint8_t>;
    case 0x09: return read_elements<std::int8_t, std::int32_t>;
    case 0x0b: return read_elements<std::int16_t, std::int32_t>;
    case 0x0c: return read_elements<std::int32_t>;
    case 0x0d: return read_elements<float>;
    case 0x0e: return read_elements<double>;
    default: return nullptr;
  }
}

[[noreturn]] void fail_magic(const Word& magic, std::string_view contents) {
  if (magic[3] == 0 && magic[2] == 0 && reader_for(magic[1]) != nullptr) {
    contents = "IDX written little-endian, where the format is big-endian";
  }
  if (!contents.empty()) fail(ErrorCode::kDataLoss, "not an IDX file: it looks like {}", contents);
  if (magic[0] == 0 && magic[1] == 0) {
    fail(ErrorCode::kDataLoss, "not an IDX file: its element type, {:#04x}, is unknown", magic[2]);
  }
  fail(ErrorCode::kDataLoss, "not an IDX file: its magic number, {:#010x}, should begin 0x0000",
       load_big_endian<std::uint32_t>(magic.data()));
}

Shape read_shape(io::InputFile& file, std::size_t rank) {
  std::vector<Word> sizes(rank);
  file.read(std::as_writable_bytes(std::span(sizes)), "the sizes in the header");
  Dims dims;
  for (const Word& size : sizes) dims.push_back(load_big_endian<std::uint32_t>(size.data()));
  try {
    return dims;
  } catch (const InvalidArgumentError& error) {
    fail(ErrorCode::kDataLoss, "the header is corrupt: {}", error.what());
  }
}

Tensor parse_idx(io::InputFile& file) {
  constexpr std::size_t kTellingBytes = 512;
  const std::string_view contents = io::recognize_contents(file.peek(kTellingBytes));
  Word magic;
  file.read(std::as_writable_bytes(std::span(magic)), "the magic number in the header");
  const ElementReader read = reader_for(magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || read == nullptr) fail_magic(magic, contents);
  return read(file, read_shape(file, magic[3]));
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) { return io::parse_file(path, parse_idx); }

}  // namespace shardloop
