#include "backend/pjrt/client.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <thread>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "io/coding.h"

namespace shardloop::pjrt {
namespace {

// Enough to hide the host's work, yet a stop is not kept waiting by a long queue.
constexpr std::size_t kLaunchesAhead = 3;
constexpr std::size_t kKeptCompilations = 128;

// A quantised type is the integer that stores it.
abi::BufferType buffer_type(DType dtype) {
  using enum abi::BufferType;
  switch (dtype) {
    case DType::kFloat32: return kF32;
    case DType::kFloat64: return kF64;
    case DType::kBFloat16: return kBf16;
    case DType::kFloat16: return kF16;
    case DType::kBool: return kPred;
    case DType::kInt8:
    case DType::kQInt8: return kS8;
    case DType::kInt16:
    case DType::kQInt16: return kS16;
    case DType::kInt32:
    case DType::kQInt32: return kS32;
    case DType::kInt64: return kS64;
    case DType::kUInt8:
    case DType::kQUInt8: return kU8;
    case DType::kUInt16:
    case DType::kQUInt16: return kU16;
    case DType::kUInt32: return kU32;
    case DType::kUInt64: return kU64;
    case DType::kComplex64: return kC64;
    case DType::kComplex128: return kC128;
    default: fail(ErrorCode::kUnimplemented, "a device cannot hold {}", dtype);
  }
}

abi::NamedValue named_value(const ClientOptions::value_type& option) {
  abi::NamedValue named{.header = {sizeof(abi::NamedValue)},
                        .name = option.first.data(),
                        .name_size = option.first.size(),
                        .value_size = 1};
  const auto set = [&](abi::ValueType type, auto value) {
    named.type = type;
    std::memcpy(&named.value, &value, sizeof(value));
  };
  if (const auto* text = std::get_if<std::string>(&option.second)) {
    set(abi::ValueType::kString, reinterpret_cast<std::uintptr_t>(text->data()));
    named.value_size = text->size();
  } else if (const auto* whole = std::get_if<std::int64_t>(&option.second)) {
    set(abi::ValueType::kInt64, *whole);
  } else if (const auto* real = std::get_if<float>(&option.second)) {
    set(abi::ValueType::kFloat, *real);
  } else {
    set(abi::ValueType::kBool, std::get<bool>(option.second));
  }
  return named;
}

std::string number_field(unsigned field, std::int64_t number) {
  std::string bytes;
  io::append_varint(bytes, field << 3U);
  io::append_varint(bytes, static_cast<std::uint64_t>(number));
  return bytes;
}

std::string bytes_field(unsigned field, const std::string& contents) {
  std::string bytes;
  io::append_varint(bytes, field << 3U | 2U);
  io::append_varint(bytes, contents.size());
  return bytes + contents;
}

// What a plugin's thread is given to report an event with.
struct EventListener {
  const Plugin& plugin;
  abi::Event* event;
  std::shared_ptr<Completion> done;
  Tensor kept;

  static void hear(abi::Error* error, void* context) {
    const std::unique_ptr<EventListener> self(static_cast<EventListener*>(context));
    const std::exception_ptr failure = error != nullptr ? self->plugin.take_error(error) : nullptr;
    self->plugin.release(abi::EventDestroy{.event = self->event});
    self->kept = {};
    self->done->finish_part(failure);
  }
};

}  // namespace

Client& Client::of(const BackendChoice& choice) {
  struct Known {
    std::mutex mutex;
    std::map<std::string, const Plugin*> plugins;
    std::map<std::pair<const Plugin*, ClientOptions>, std::unique_ptr<Client>> clients;
  };
  static auto* const known = new Known;
  const std::lock_guard lock(known->mutex);
  const Plugin*& plugin = known->plugins[choice.name];
  if (plugin == nullptr) plugin = &Plugin::at(prepare_plugin(choice.name));
  std::unique_ptr<Client>& client = known->clients[{plugin, choice.options}];
  if (client != nullptr) return *client;
  try {
    client = std::unique_ptr<Client>(new Client(*plugin, choice.options));
  } catch (const Error& error) {
    throw_with_context(error, fmt::format("the back end {} (PJRT {}) has no device to offer",
                                          choice.name, plugin->version()));
  }
  guard_exit();
  return *client;
}

Client::Client(const Plugin& plugin, const ClientOptions& options) : plugin_(plugin) {
  std::vector<abi::NamedValue> named(options.size());
  std::ranges::transform(options, named.begin(), named_value);
  client_ =
      plugin.call(abi::ClientCreate{.options = named.data(), .option_count = named.size()}).client;
  const auto platform = plugin.call(abi::ClientPlatformName{.client = client_});
  if (platform.text_size > 0) platform_.assign(platform.text, platform.text_size);
  const auto listed = plugin.call(abi::ClientAddressableDevices{.client = client_});
  if (listed.device_count == 0) fail(ErrorCode::kFailedPrecondition, "it lists none");
  devices_.assign(listed.devices, listed.devices + listed.device_count);
  for (abi::Device* device : devices_) {
    auto* description = plugin.call(abi::DeviceGetDescription{.device = device}).description;
    ids_.push_back(plugin.call(abi::DeviceDescriptionId{.description = description}).id);
  }
}

std::vector<BackendDevice> Client::describe_devices() const {
  std::vector<BackendDevice> described;
  for (abi::Device* device : devices_) {
    auto* description = plugin_.call(abi::DeviceGetDescription{.device = device}).description;
    const auto kind = plugin_.call(abi::DeviceDescriptionKind{.description = description});
    const auto memory_bytes = [&]() -> std::int64_t {
      try {
        const auto memory = plugin_.call(abi::DeviceMemoryStats{.device = device});
        return memory.has_limit ? memory.limit : 0;
      } catch (const Error&) {
        return 0;  // A plugin need not know.
      }
    };
    described.push_back(
        {platform_, {kind.text, kind.text_size}, memory_bytes(), plugin_.version()});
  }
  return described;
}

BackendCounts Client::counts() const {
  return {compiled_, executions_, uploaded_bytes_, downloaded_bytes_, undonated_};
}

Buffer Client::adopt(abi::Buffer* buffer) const {
  return {buffer, [this](abi::Buffer* used) { plugin_.release(abi::BufferDestroy{{}, used}); }};
}

void Client::notify(abi::Event* event, const std::shared_ptr<Completion>& done, Tensor kept) const {
  auto* listener = new EventListener{plugin_, event, done, std::move(kept)};
  try {
    plugin_.call(
        abi::EventOnReady{.event = event, .callback = EventListener::hear, .context = listener});
  } catch (const Error&) {
    // The listener stays, since the device may yet write to what it keeps.
    done->finish_part(std::current_exception());
  }
}

Buffer Client::upload(DType dtype, const Dims& dims, const std::byte* elements, int device) {
  const auto made = plugin_.call(abi::ClientBufferFromHostBuffer{.client = client_,
                                                                 .elements = elements,
                                                                 .type = buffer_type(dtype),
                                                                 .dims = dims.data(),
                                                                 .rank = dims.size(),
                                                                 .device = devices_[device]});
  if (made.done != nullptr) plugin_.release(abi::EventDestroy{.event = made.done});
  uploaded_bytes_ += product(dims, 0, std::ssize(dims)) * static_cast<std::int64_t>(size_of(dtype));
  return adopt(made.buffer);
}

void Client::download(const Buffer& buffer, Tensor into, const std::shared_ptr<Completion>& done) {
  // Otherwise the axes come in the device's order, which on a TPU need not be row-major.
  Dims order(into.shape().rank());
  std::iota(order.rbegin(), order.rend(), 0);
  Padded<abi::BufferMemoryLayout> layout(
      {.tiled = {{sizeof(abi::BufferMemoryLayoutTiled)}, order.data(), order.size()}});
  const std::size_t bytes = into.size() * size_of(into.dtype());
  try {
    abi::Event* event = plugin_
                            .call(abi::BufferToHostBuffer{.buffer = buffer.get(),
                                                          .host_layout = &layout.fields,
                                                          .elements = into.bytes(),
                                                          .bytes = bytes})
                            .done;
    downloaded_bytes_ += static_cast<std::int64_t>(bytes);
    notify(event, done, std::move(into));
  } catch (const Error&) {
    done->finish_part(std::current_exception());
  }
}

Buffer Client::copy(const Buffer& buffer, int device) {
  return adopt(
      plugin_.call(abi::BufferCopyToDevice{.buffer = buffer.get(), .device = devices_[device]})
          .copy);
}

// XLA's CompileOptionsProto. It has no debug options, so the plugin takes those from XLA_FLAGS.
std::string Client::compile_options(hlo::Spread spread) const {
  std::string assignment = number_field(1, spread.devices) + number_field(2, spread.partitions);
  for (int partition = 0; partition < spread.partitions; ++partition) {
    std::string ids;
    for (int device = 0; device < spread.devices; ++device) {
      io::append_varint(ids, ids_.at(device * spread.partitions + partition));
    }
    assignment += bytes_field(3, bytes_field(1, ids));
  }
  std::string overrides;
  const auto turn_off = [&](const std::string& flag) {
    overrides += bytes_field(7, bytes_field(1, flag) + bytes_field(2, number_field(2, 0)));
  };
  // It lets a maximum drop NaN.
  if (platform_ == "cpu") turn_off("xla_cpu_enable_fast_min_max");
  // There XNNPACK packs a product's weights once for each address, and so misses updates in place.
  if (platform_ == "cpu" && plugin_.version() == "0.81") turn_off("xla_cpu_use_xnnpack");
  constexpr std::int64_t kNoOrdinal = -1;
  return bytes_field(3, number_field(1, kNoOrdinal) + number_field(4, spread.devices) +
                            number_field(5, spread.partitions) +
                            number_field(6, spread.partitions > 1 ? 1 : 0) +
                            bytes_field(9, assignment)) +
         overrides;
}

void Client::compile_now(const std::string& text, Compilation& compilation) const {
  constexpr std::string_view kFormat = "mlir";
  try {
    const Padded<abi::Program> program(
        {{}, text.data(), text.size(), kFormat.data(), kFormat.size()});
    const std::string options = compile_options(compilation.spread);
    const auto made = plugin_.call(abi::ClientCompile{.client = client_,
                                                      .program = &program.fields,
                                                      .options = options.data(),
                                                      .options_size = options.size()});
    compilation.executable = {made.executable, [this](abi::LoadedExecutable* used) {
                                plugin_.release(abi::LoadedExecutableDestroy{.executable = used});
                              }};
    compilation.done.finish_part();
  } catch (...) {
    compilation.done.finish_part(std::current_exception());
  }
}

std::shared_ptr<Compilation> Client::compile(const std::string& text, hlo::Spread spread) {
  const std::lock_guard lock(mutex_);
  if (compilations_.size() >= kKeptCompilations) {
    std::erase_if(compilations_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  std::shared_ptr<Compilation>& known =
      compilations_[fmt::format("{}x{}{}", spread.devices, spread.partitions, text)];
  // A failure may have been for want of memory, which can pass.
  if (known != nullptr && !(known->done.is_done() && known->done.error())) return known;
  known = std::make_shared<Compilation>();
  known->spread = spread;
  ++compiled_;
  // A compilation cannot be stopped, but this way a run can stop waiting for it.
  std::thread([this, text, compilation = known] { compile_now(text, *compilation); }).detach();
  return known;
}

void Client::keep_pace(Poll poll) {
  std::unique_lock lock(mutex_);
  while (!launches_.empty() && launches_.front()->is_done()) launches_.pop_front();
  if (launches_.size() < kLaunchesAhead) return;
  const std::shared_ptr<Completion> behind = launches_[launches_.size() - kLaunchesAhead];
  lock.unlock();
  behind->wait(poll);
}

Launch Client::execute(const Compilation& module, const std::vector<Buffers>& arguments,
                       const Dims& not_donated, std::size_t result_count) {
  const std::size_t width = module.spread.devices * module.spread.partitions;
  std::vector<abi::Buffer*> given(width * arguments.size());
  std::vector<abi::Buffer*> made(width * result_count);
  std::vector<abi::Buffer**> given_lists(width);
  std::vector<abi::Buffer**> made_lists(width);
  for (std::size_t device = 0; device < width; ++device) {
    given_lists[device] = given.data() + device * arguments.size();
    made_lists[device] = made.data() + device * result_count;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      given_lists[device][i] = arguments[i][device].get();
    }
  }
  std::vector<abi::Event*> events(width);
  Padded<abi::ExecuteOptions> options(
      {.not_donated = not_donated.data(), .not_donated_count = not_donated.size()});
  {
    std::unique_lock order(launch_order_, std::defer_lock);
    if (width > 1) order.lock();
    plugin_.call(abi::LoadedExecutableExecute{.executable = module.executable.get(),
                                              .options = &options.fields,
                                              .arguments = given_lists.data(),
                                              .device_count = width,
                                              .argument_count = arguments.size(),
                                              .results = made_lists.data(),
                                              .done = events.data()});
  }
  ++executions_;
  undonated_ += std::ssize(not_donated);

  Launch launch{std::vector<Buffers>(result_count),
                std::make_shared<Completion>(static_cast<int>(width))};
  for (std::size_t device = 0; device < width; ++device) {
    notify(events[device], launch.done);
    for (std::size_t i = 0; i < result_count; ++i) {
      launch.results[i].push_back(adopt(made_lists[device][i]));
    }
  }
  const std::lock_guard lock(mutex_);
  launches_.push_back(launch.done);
  return launch;
}

}  // namespace shardloop::pjrt
