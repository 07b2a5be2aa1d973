#include "io/png.h"

#include <png.h>

#include <array>
#include <bit>
#include <csetjmp>
#include <cstring>
#include <new>

#include "core/function_ref.h"
#include "io/compression.h"

namespace shardloop::io {
namespace {

// libpng's state for one file, which turns its errors into ours.
class PngState {
 public:
  explicit PngState(bool reads)
      : reads_(reads),
        png_((reads ? png_create_read_struct : png_create_write_struct)(PNG_LIBPNG_VER_STRING, this,
                                                                        on_error, on_warning)),
        info_(png_create_info_struct(png_)) {
    if (info_ != nullptr) return;
    destroy();
    throw std::bad_alloc();
  }
  ~PngState() { destroy(); }
  PngState(const PngState&) = delete;
  PngState& operator=(const PngState&) = delete;

  png_structp png() const { return png_; }
  png_infop info() const { return info_; }

  /// libpng leaves `calls` by a jump, so nothing in them may need a destructor.
  void run(FunctionRef<void()> calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): it is how the library reports errors.
    if (setjmp(png_jmpbuf(png_)) != 0) {
      invalid("the PNG cannot be {}: {}", reads_ ? "read" : "written", message_.data());
    }
    calls();
  }

 private:
  static void on_error(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngState*>(png_get_error_ptr(png))->message_;
    std::strncpy(kept.data(), message, kept.size() - 1);
    png_longjmp(png, 1);
  }
  // These are about chunks that it can do without.
  static void on_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  void destroy() {
    if (reads_) {
      png_destroy_read_struct(&png_, &info_, nullptr);
    } else {
      png_destroy_write_struct(&png_, &info_);
    }
  }

  std::array<char, 256> message_{};
  bool reads_;
  png_structp png_;
  png_infop info_;
};

void take_png_bytes(png_structp png, png_bytep to, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it is truncated");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

void append_png_bytes(png_structp png, png_bytep from, std::size_t count) {
  try {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(from), count);
    return;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no jump may leave a handler.
  }
  png_error(png, "out of memory");
}

int own_png_channels(png_structp png, png_infop info) {
  if (png_get_color_type(png, info) != PNG_COLOR_TYPE_PALETTE) return png_get_channels(png, info);
  return png_get_valid(png, info, PNG_INFO_tRNS) != 0 ? 4 : 3;
}

void ask_for_png_format(png_structp png, int channels, bool wide) {
  png_set_expand(png);
  if (wide) {
    png_set_expand_16(png);
  } else {
    png_set_strip_16(png);
  }
  if (channels % 2 == 0) {
    png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
  } else {
    png_set_strip_alpha(png);
  }
  if (channels >= 3) png_set_gray_to_rgb(png);
}

}  // namespace

Tensor decode_png(std::string_view bytes, const PngReadOptions& options) {
  if (options.channels < 0 || options.channels > 4) {
    invalid("a PNG has 1 to 4 channels, not {}", options.channels);
  }
  PngState state(true);
  png_structp png = state.png();
  png_infop info = state.info();
  state.run([&] {
    png_set_read_fn(png, &bytes, take_png_bytes);
    // Nothing uses these, and each could inflate to megabytes.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0tEXt\0sPLT"), 4);
    png_read_info(png, info);
  });
  const int channels = options.channels == 0 ? own_png_channels(png, info) : options.channels;
  const Shape shape{png_get_image_height(png, info), png_get_image_width(png, info), channels};
  expect_image_size(shape, options.max_samples);

  int passes = 0;
  state.run([&] {
    ask_for_png_format(png, channels, options.wide);
    if (channels < 3 && (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0) {
      png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    }
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Tensor image = uninitialized_tensor(options.wide ? DType::kUInt16 : DType::kUInt8, shape);
  const std::size_t row_bytes = shape[1] * channels * size_of(image.dtype());
  ensure(png_get_rowbytes(png, info) == row_bytes, "libpng gives the format that was asked for");
  auto* samples = reinterpret_cast<png_bytep>(image.bytes());
  state.run([&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < shape[0]; ++y)
        png_read_row(png, samples + y * row_bytes, nullptr);
    }
    png_read_end(png, nullptr);
  });
  // libpng's own swap takes effect only on a file of 16 bits.
  if (options.wide && std::endian::native == std::endian::little) {
    for (std::int64_t i = 0; i < image.size(); ++i) std::swap(samples[2 * i], samples[2 * i + 1]);
  }
  return image;
}

std::string encode_png(const Tensor& image, int level) {
  constexpr std::array kColorTypes{PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                   PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
  const Shape& shape = image.shape();
  if (shape[2] < 1 || shape[2] > 4) invalid("a PNG has 1 to 4 channels, not {}", shape[2]);
  expect_image_size(shape);
  check_deflate_options({.level = level});
  const int sample_bytes = static_cast<int>(size_of(image.dtype()));
  const auto* samples = reinterpret_cast<png_const_bytep>(image.bytes());
  std::string bytes;
  PngState state(false);
  png_structp png = state.png();
  state.run([&] {
    png_set_write_fn(png, &bytes, append_png_bytes, [](png_structp /*png*/) {});
    png_set_compression_level(png, level);
    png_set_IHDR(png, state.info(), shape[1], shape[0], 8 * sample_bytes, kColorTypes[shape[2] - 1],
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, state.info());
    if (std::endian::native == std::endian::little) png_set_swap(png);
    for (std::int64_t y = 0; y < shape[0]; ++y) {
      png_write_row(png, samples + y * shape[1] * shape[2] * sample_bytes);
    }
    png_write_end(png, nullptr);
  });
  return bytes;
}

}  // namespace shardloop::io
