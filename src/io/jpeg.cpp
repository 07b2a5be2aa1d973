#include "io/jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

// These need <cstdio>, and the second needs the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/function_ref.h"

namespace shardloop::io {
namespace {

// Turns libjpeg's errors into ours, and drops its warnings: it has got past what they are about.
struct JpegErrors : jpeg_error_mgr {
  explicit JpegErrors(const char* verb) : jpeg_error_mgr(), verb(verb) {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr state) {
      std::array<char, JMSG_LENGTH_MAX>& text = static_cast<JpegErrors*>(state->err)->message;
      state->err->format_message(state, text.data());
      leave(state->err, nullptr);
    };
    emit_message = [](j_common_ptr /*state*/, int /*level*/) {};
  }

  // NOLINTBEGIN(modernize-avoid-setjmp-longjmp): it is how the library reports errors.
  /// libjpeg leaves `calls` by a jump, so nothing in them may need a destructor.
  void run(FunctionRef<void()> calls) {
    if (setjmp(exit) != 0) {
      if (msg_code == JERR_OUT_OF_MEMORY) {
        fail(ErrorCode::kResourceExhausted, "out of memory for a JPEG");
      }
      invalid("the JPEG cannot be {}: {}", verb, message.data());
    }
    calls();
  }

  [[noreturn]] static void leave(jpeg_error_mgr* errors, const char* reason) {
    auto& self = *static_cast<JpegErrors*>(errors);
    if (reason != nullptr) std::strncpy(self.message.data(), reason, self.message.size() - 1);
    std::longjmp(self.exit, 1);
  }
  // NOLINTEND(modernize-avoid-setjmp-longjmp)

  const char* verb;
  std::jmp_buf exit{};
  std::array<char, JMSG_LENGTH_MAX> message{};
};

// Gives the bytes, and after them as many end markers as libjpeg asks for.
struct JpegSource : jpeg_source_mgr {
  explicit JpegSource(std::string_view bytes) : jpeg_source_mgr() {
    next_input_byte = reinterpret_cast<const JOCTET*>(bytes.data());
    bytes_in_buffer = bytes.size();
    init_source = term_source = [](j_decompress_ptr /*state*/) {};
    fill_input_buffer = run_out;
    resync_to_restart = jpeg_resync_to_restart;
    skip_input_data = [](j_decompress_ptr state, auto count) {
      const std::size_t skipped = std::clamp<std::int64_t>(
          count, 0, static_cast<std::int64_t>(state->src->bytes_in_buffer));
      state->src->next_input_byte += skipped;
      state->src->bytes_in_buffer -= skipped;
    };
  }

  static boolean run_out(j_decompress_ptr state) {
    static constexpr std::array<JOCTET, 2> kEnd{0xff, JPEG_EOI};
    auto& self = *static_cast<JpegSource*>(state->src);
    if (!self.may_end) JpegErrors::leave(state->err, "it is truncated within its header");
    self.ended = true;
    self.next_input_byte = kEnd.data();
    self.bytes_in_buffer = kEnd.size();
    return TRUE;
  }

  bool may_end = false;
  bool ended = false;
};

// Photoshop writes its inks inverted, and says so with its marker.
void inks_to_rgb(const JSAMPLE* inks, std::int64_t pixels, bool inverted, std::uint8_t* rgb) {
  const auto light = [&](JSAMPLE ink) { return inverted ? ink : 255 - ink; };
  for (std::int64_t i = 0; i < pixels; ++i, inks += 4, rgb += 3) {
    for (int c = 0; c < 3; ++c) rgb[c] = light(inks[c]) * light(inks[3]) / 255;
  }
}

// libjpeg's state, which is destroyed even if its owner's constructor throws.
template <class State>
struct JpegState : State {
  JpegState() : State() {}
  ~JpegState() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
  JpegState(const JpegState&) = delete;
  JpegState& operator=(const JpegState&) = delete;
};

class JpegReader {
 public:
  explicit JpegReader(std::string_view bytes) : source_(bytes) {
    state_.err = &errors_;
    progress_.progress_monitor = [](j_common_ptr state) {
      if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number <= kMaxJpegScans) return;
      static_assert(kMaxJpegScans == 500);
      JpegErrors::leave(state->err, "it has more than 500 scans");
    };
    errors_.run([&] {
      jpeg_create_decompress(&state_);
      state_.src = &source_;
      state_.progress = &progress_;
      jpeg_read_header(&state_, TRUE);
    });
    source_.may_end = true;
  }

  Dims shape() const { return {state_.image_height, state_.image_width, state_.num_components}; }

  Tensor decode(const JpegReadOptions& options) {
    const int channels = configure(options);
    const std::int64_t full_height = state_.output_height;
    const std::int64_t full_width = state_.output_width;
    const auto [top, left, height, width] =
        options.window.value_or(std::array<std::int64_t, 4>{0, 0, full_height, full_width});
    if (top < 0 || left < 0 || height < 1 || width < 1 || height > full_height - top ||
        width > full_width - left) {
      invalid("a window of {}x{} at ({}, {}) does not lie within the image of {}x{}", height, width,
              top, left, full_height, full_width);
    }
    // Decoding starts at a block's edge, which may be further left.
    JDIMENSION first = left;
    JDIMENSION span = width;
    const JDIMENSION skipped = top;
    errors_.run([&] {
      jpeg_start_decompress(&state_);
      if (!options.window) return;
      jpeg_crop_scanline(&state_, &first, &span);
      jpeg_skip_scanlines(&state_, skipped);
    });
    Tensor image = uninitialized_tensor(DType::kUInt8, {height, width, channels});
    const std::int64_t rows = read_rows(image, left - first, options.recover);
    if (static_cast<double>(rows) < options.acceptable_fraction * static_cast<double>(height)) {
      invalid("the JPEG cannot be read: it is truncated after {} of {} rows", rows, height);
    }
    std::ranges::fill(image.data<std::uint8_t>().subspan(rows * width * channels), 0);
    return image;
  }

 private:
  bool has_inks() const {
    return state_.jpeg_color_space == JCS_CMYK || state_.jpeg_color_space == JCS_YCCK;
  }

  // Gives the number of channels.
  int configure(const JpegReadOptions& options) {
    const int channels =
        options.channels == 0 ? std::min(state_.num_components, 3) : options.channels;
    if (channels != 1 && channels != 3) invalid("a JPEG gives 1 or 3 channels, not {}", channels);
    if (channels == 1 && has_inks()) invalid("a CMYK JPEG gives 3 channels, not 1");
    // A progressive file is held whole, however little of it is wanted.
    expect_image_size(
        {state_.image_height, state_.image_width, std::max(channels, state_.num_components)},
        options.max_samples);
    state_.out_color_space = has_inks() ? JCS_CMYK : JCS_RGB;
    if (channels == 1) state_.out_color_space = JCS_GRAYSCALE;
    state_.scale_num = 1;
    state_.scale_denom = options.ratio;
    state_.do_fancy_upsampling = options.fancy_upscaling ? TRUE : FALSE;
    state_.dct_method = options.accurate ? JDCT_ISLOW : JDCT_IFAST;
    errors_.run([&] { jpeg_calc_output_dimensions(&state_); });
    return channels;
  }

  // Leaves out the first `margin` pixels of each. Gives how many rows the file had.
  std::int64_t read_rows(Tensor& image, std::int64_t margin, bool recover) {
    const Shape& shape = image.shape();
    std::vector<JSAMPLE> line(std::size_t{state_.output_width} * state_.output_components);
    const JSAMPLE* wanted = &line[margin * state_.output_components];
    std::uint8_t* row = image.data<std::uint8_t>().data();
    std::int64_t rows = 0;
    errors_.run([&] {
      for (; rows < shape[0]; ++rows, row += shape[1] * shape[2]) {
        JSAMPROW target = line.data();
        if (jpeg_read_scanlines(&state_, &target, 1) != 1 || (source_.ended && !recover)) return;
        if (has_inks()) {
          inks_to_rgb(wanted, shape[1], state_.saw_Adobe_marker != FALSE, row);
        } else {
          std::memcpy(row, wanted, shape[1] * shape[2]);
        }
      }
    });
    return rows;
  }

  JpegErrors errors_{"read"};
  JpegSource source_;
  jpeg_progress_mgr progress_{};
  JpegState<jpeg_decompress_struct> state_;
};

// A string that doubles when it is full.
struct JpegSink : jpeg_destination_mgr {
  JpegSink() : jpeg_destination_mgr() {
    init_destination = [](j_compress_ptr state) { grow(state); };
    empty_output_buffer = grow;
    term_destination = [](j_compress_ptr /*state*/) {};
  }

  static boolean grow(j_compress_ptr state) {
    auto& self = *static_cast<JpegSink*>(state->dest);
    const std::size_t used = self.bytes.size();
    try {
      self.bytes.resize(std::max<std::size_t>(2 * used, 4096));
    } catch (const std::bad_alloc&) {
      state->err->msg_code = JERR_OUT_OF_MEMORY;
    }
    if (self.bytes.size() == used) JpegErrors::leave(state->err, nullptr);
    self.next_output_byte = reinterpret_cast<JOCTET*>(&self.bytes[used]);
    self.free_in_buffer = self.bytes.size() - used;
    return TRUE;
  }

  std::string bytes;
};

void configure_jpeg(jpeg_compress_struct& state, const Shape& shape,
                    const JpegWriteOptions& options) {
  state.image_height = shape[0];
  state.image_width = shape[1];
  state.input_components = static_cast<int>(shape[2]);
  state.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, static_cast<int>(options.quality), TRUE);
  state.optimize_coding = options.optimize_size ? TRUE : FALSE;
  state.density_unit = options.density_per_cm ? 2 : 1;
  state.X_density = options.x_density;
  state.Y_density = options.y_density;
  if (options.progressive) jpeg_simple_progression(&state);
  if (!options.chroma_downsampling) {
    state.comp_info[0].h_samp_factor = state.comp_info[0].v_samp_factor = 1;
  }
}

}  // namespace

Tensor decode_jpeg(std::string_view bytes, const JpegReadOptions& options) {
  return JpegReader(bytes).decode(options);
}

Dims jpeg_shape(std::string_view bytes) { return JpegReader(bytes).shape(); }

std::string encode_jpeg(const Tensor& image, const JpegWriteOptions& options) {
  using namespace std::string_literals;
  const Shape& shape = image.shape();
  if (shape[2] != 1 && shape[2] != 3) invalid("a JPEG has 1 or 3 channels, not {}", shape[2]);
  expect_image_size(shape);
  if (options.quality < 0 || options.quality > 100) {
    invalid("'quality' must be from 0 to 100, not {}", options.quality);
  }
  for (const std::int64_t density : {options.x_density, options.y_density}) {
    if (!std::in_range<std::uint16_t>(density)) invalid("a density cannot be {}", density);
  }
  const std::string xmp = "http://ns.adobe.com/xap/1.0/\0"s.append(options.xmp_metadata);
  if (xmp.size() > 0xfffd) invalid("{} bytes of XMP do not fit", options.xmp_metadata.size());
  const std::uint8_t* samples = image.data<std::uint8_t>().data();
  JpegErrors errors("written");
  JpegSink sink;
  JpegState<jpeg_compress_struct> state;
  state.err = &errors;
  errors.run([&] {
    jpeg_create_compress(&state);
    state.dest = &sink;
    configure_jpeg(state, shape, options);
    jpeg_start_compress(&state, TRUE);
    if (!options.xmp_metadata.empty()) {
      jpeg_write_marker(&state, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(xmp.data()),
                        xmp.size());
    }
    for (std::int64_t y = 0; y < shape[0]; ++y) {
      auto* row = const_cast<JSAMPLE*>(samples + y * shape[1] * shape[2]);
      jpeg_write_scanlines(&state, &row, 1);
    }
    jpeg_finish_compress(&state);
  });
  sink.bytes.resize(sink.bytes.size() - sink.free_in_buffer);
  return std::move(sink.bytes);
}

}  // namespace shardloop::io
