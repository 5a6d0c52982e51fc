// What every kernel needs of AscendC: global memory, copies and events.
//
// The scalar unit's own access to GM goes through a cache that is not coherent between cores, so
// all traffic with GM is DataCopyPad.
#pragma once

#include "kernel_operator.h"

namespace ascend_spec {

using Ints = AscendC::GlobalTensor<int32_t>;

__aicore__ inline int32_t Smaller(int32_t a, int32_t b) { return a < b ? a : b; }
__aicore__ inline int32_t Larger(int32_t a, int32_t b) { return a > b ? a : b; }

// Each core takes consecutive items. Its own end where the next core's begin.
__aicore__ inline int32_t FirstItem(int32_t items, int32_t coresOnwards = 0) {
  const int64_t core = AscendC::GetBlockIdx() + coresOnwards;
  return static_cast<int32_t>(core * items / AscendC::GetBlockNum());
}

template <typename T>
__aicore__ inline void Attach(AscendC::GlobalTensor<T>& tensor, GM_ADDR address, int32_t size) {
  tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address), size);
}

// A copy of `count` consecutive elements.
template <typename T>
__aicore__ inline AscendC::DataCopyExtParams Extent(int32_t count) {
  return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
}

// Event A_B: pipe B waits until pipe A has finished what it was given.
template <AscendC::HardEvent event>
__aicore__ inline void Order(AscendC::TPipe* pipe) {
  const int32_t id = pipe->FetchEventID(event);
  AscendC::SetFlag<event>(id);
  AscendC::WaitFlag<event>(id);
}

}  // namespace ascend_spec
