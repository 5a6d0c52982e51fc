// The emulated NPU's counterpart of a <<<>>> launch. The real torch_npu has no such header.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace emulated_npu {

struct Allocation {
  const char* start;
  size_t bytes;
};

// Called when the stream reaches the launch, with the allocations that its pointers lie in.
using Kernel = std::function<void(const std::vector<Allocation>&)>;

// Queues the kernel on the current stream, or records it if that stream is capturing.
void LaunchKernel(const std::string& name, const std::vector<const void*>& pointers, Kernel run);

// The real torch_npu hands launches to a thread of its own, and here the caller would wait until
// that thread had issued them all. The emulated NPU has no such thread, and only counts the wait.
void DrainTaskQueue();

}  // namespace emulated_npu
