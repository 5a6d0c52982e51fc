// Device memory, carved from the host's.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <atomic>
#include <map>
#include <memory>

namespace emulated_npu {

struct Pool;

// One allocation. Queued work and graphs hold the Block, so its bytes stay mapped after the last
// tensor has gone; `freed_at` is what lets them report the use instead of crashing.
struct Block {
  explicit Block(size_t bytes);
  ~Block();
  char* const data;
  const size_t size;
  std::atomic<int64_t> freed_at{0};  // a Tick(); 0 while the memory is valid
  std::weak_ptr<Pool> pool;
};

// Memory of captured graphs. A block that returns here stays valid, and later captures reuse it.
struct Pool {
  ~Pool();
  std::multimap<size_t, std::shared_ptr<Block>> idle;
};

// What a device tensor's storage points at.
struct Handle {
  std::shared_ptr<Block> block;
  bool owning;             // false for weak references
  c10::Storage host_view;  // the same bytes as CPU storage
};

struct MemoryStats {
  int64_t allocated = 0, peak = 0, reserved = 0, allocations = 0, capacity = 0;
};

int64_t Tick();
MemoryStats& Stats();
void CountAllocation();  // one that is freed at once, and that torch does not see
void AllocateFrom(std::shared_ptr<Pool> pool);  // for this thread; null for ordinary memory
c10::Allocator* DeviceAllocator();
c10::Allocator* PinnedAllocator();
bool IsPinned(const void* address);
Handle* HandleOf(const c10::Storage& storage);  // null for empty storage
c10::DataPtr WeakPointerTo(const c10::Storage& storage);
std::shared_ptr<Block> BlockAt(const void* address);  // null outside device memory
c10::DeviceIndex& CurrentDevice();

}  // namespace emulated_npu
