#include "memory.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace emulated_npu {
namespace {

constexpr size_t kGranule = 512;  // torch_npu rounds every allocation up to this
// NaN as float32, float16 and bfloat16, and far out of range as an index.
constexpr uint32_t kPoison = 0x7FFF7FFF;

// Never destroyed: tensors can outlive static objects at exit.
auto& lock = *new std::recursive_mutex;
auto& blocks = *new std::map<const char*, std::weak_ptr<Block>>;
auto& pinned_sizes = *new std::map<const char*, size_t>;
thread_local std::shared_ptr<Pool> capture_pool;

size_t RoundUp(size_t bytes) { return (bytes + kGranule - 1) / kGranule * kGranule; }

char* AllocatePoisoned(size_t bytes) {
  auto* words = static_cast<uint32_t*>(std::aligned_alloc(kGranule, bytes));
  TORCH_CHECK_WITH(OutOfMemoryError, words, "the host has no ", bytes, " bytes for the NPU");
  std::fill_n(words, bytes / sizeof(uint32_t), kPoison);
  return reinterpret_cast<char*>(words);
}

void Retire(Block& block) {
  block.freed_at = Tick();
  Stats().reserved -= block.size;
}

std::shared_ptr<Block> TakeBlock(size_t bytes) {
  if (capture_pool) {
    auto fit = capture_pool->idle.lower_bound(bytes);
    if (fit != capture_pool->idle.end()) return capture_pool->idle.extract(fit).mapped();
  }
  MemoryStats& stats = Stats();
  TORCH_CHECK_WITH(OutOfMemoryError, stats.reserved + int64_t(bytes) <= stats.capacity,
                   "NPU out of memory: tried to allocate ", bytes, " bytes with ", stats.reserved,
                   " of ", stats.capacity, " in use. See `ascend-spec emulate --memory-gib`.");
  auto block = std::make_shared<Block>(bytes);
  block->pool = capture_pool;
  blocks[block->data] = block;
  stats.reserved += bytes;
  return block;
}

void DeleteHandle(void* context) {
  std::unique_ptr<Handle> handle(static_cast<Handle*>(context));
  if (!handle->owning) return;
  std::lock_guard guard(lock);
  Block& block = *handle->block;
  Stats().allocated -= block.size;
  if (auto pool = block.pool.lock()) {
    pool->idle.emplace(block.size, handle->block);
  } else {
    Retire(block);
  }
}

c10::Storage HostView(const std::shared_ptr<Block>& block, size_t bytes) {
  auto release = [](void* held) { delete static_cast<std::shared_ptr<Block>*>(held); };
  c10::DataPtr data(block->data, new std::shared_ptr<Block>(block), release, c10::kCPU);
  return c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(data));
}

struct Device final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(c10::kPrivateUse1, CurrentDevice());
    if (bytes == 0) return {nullptr, device};
    std::lock_guard guard(lock);
    auto block = TakeBlock(RoundUp(bytes));
    MemoryStats& stats = Stats();
    stats.allocations += 1;
    stats.allocated += block->size;
    stats.peak = std::max(stats.peak, stats.allocated);
    return {block->data, new Handle{block, true, HostView(block, bytes)}, DeleteHandle, device};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

struct Pinned final : c10::Allocator {
  static void Free(void* data) {
    std::lock_guard guard(lock);
    pinned_sizes.erase(static_cast<char*>(data));
    std::free(data);
  }
  c10::DataPtr allocate(size_t bytes) override {
    bytes = RoundUp(std::max<size_t>(bytes, 1));
    char* data = AllocatePoisoned(bytes);
    std::lock_guard guard(lock);
    pinned_sizes[data] = bytes;
    return {data, data, Free, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

Block::Block(size_t bytes) : data(AllocatePoisoned(bytes)), size(bytes) {}

Block::~Block() {
  std::lock_guard guard(lock);
  blocks.erase(data);
  std::free(data);
}

Pool::~Pool() {
  std::lock_guard guard(lock);
  for (auto& [size, block] : idle) Retire(*block);
}

int64_t Tick() {
  static std::atomic<int64_t> clock{0};
  return ++clock;
}

MemoryStats& Stats() {
  static MemoryStats stats;
  return stats;
}

void CountAllocation() {
  std::lock_guard guard(lock);
  Stats().allocations += 1;
}

void AllocateFrom(std::shared_ptr<Pool> pool) { capture_pool = std::move(pool); }

c10::Allocator* DeviceAllocator() {
  static auto* allocator = new Device;
  return allocator;
}

c10::Allocator* PinnedAllocator() {
  static auto* allocator = new Pinned;
  return allocator;
}

bool IsPinned(const void* address) {
  std::lock_guard guard(lock);
  auto after = pinned_sizes.upper_bound(static_cast<const char*>(address));
  if (after == pinned_sizes.begin()) return false;
  auto& [start, size] = *std::prev(after);
  return address < start + size;
}

std::shared_ptr<Block> BlockAt(const void* address) {
  std::lock_guard guard(lock);
  auto after = blocks.upper_bound(static_cast<const char*>(address));
  if (after == blocks.begin()) return nullptr;
  auto block = std::prev(after)->second.lock();
  return block && address < block->data + block->size ? block : nullptr;
}

Handle* HandleOf(const c10::Storage& storage) {
  return storage.data_ptr().cast_context<Handle>(DeleteHandle);
}

c10::DataPtr WeakPointerTo(const c10::Storage& storage) {
  Handle* owner = HandleOf(storage);
  if (!owner) return {nullptr, storage.device()};
  auto* weak = new Handle{owner->block, false, owner->host_view};
  return {owner->block->data, weak, DeleteHandle, storage.device()};
}

c10::DeviceIndex& CurrentDevice() {
  static c10::DeviceIndex index = 0;  // one process drives one card
  return index;
}

}  // namespace emulated_npu
