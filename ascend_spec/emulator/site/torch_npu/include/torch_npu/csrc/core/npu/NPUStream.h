// The part of torch_npu's header that an op binding uses.
#pragma once

namespace c10_npu {

struct NPUStream {
  // Launches go to the current stream, which Python tracks, so the handle carries nothing.
  void* stream() const { return nullptr; }
};

inline NPUStream getCurrentNPUStream() { return {}; }

}  // namespace c10_npu
