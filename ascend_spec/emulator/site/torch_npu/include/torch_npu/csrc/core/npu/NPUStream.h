// The part of torch_npu's header that an op binding uses.
#pragma once

#include <torch_npu/csrc/emulated/KernelLaunch.h>

namespace c10_npu {

struct NPUStream {
  // Launches go to the current stream, which Python tracks, so the handle carries nothing.
  void* stream() const { return stream(true); }
  void* stream(const bool need_empty) const {
    if (need_empty) emulated_npu::DrainTaskQueue();
    return nullptr;
  }
};

inline NPUStream getCurrentNPUStream() { return {}; }

}  // namespace c10_npu
