// The AscendC calls that our kernels use, on the CPU. A call that is not here does not compile.
#pragma once

#include <torch_npu/csrc/emulated/KernelLaunch.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core.h"

#define __global__
#define __aicore__
#define __gm__
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) static_assert(type == KERNEL_TYPE_AIV_ONLY)

// Only Cast reads and writes these.
struct half {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};

enum KernelMetaType { KERNEL_TYPE_AIV_ONLY };
enum pipe_t {  // PIPE_S is left out: a barrier does not take it
  PIPE_V = standin::kVector,
  PIPE_MTE2 = standin::kCopyIn,
  PIPE_MTE3 = standin::kCopyOut,
  PIPE_ALL = standin::kPipes,
};

namespace standin {

template <typename... Args>
uint32_t Enqueue(const char* name, void (*kernel)(Args...), uint32_t blocks, Args... args) {
  static_assert((std::is_scalar_v<Args> && ...), "pass scalars and GM pointers only");
  if (const uint32_t code = TakeLaunchError()) return code;
  std::vector<const void*> pointers;
  const auto note = [&](auto argument) {
    if constexpr (std::is_pointer_v<decltype(argument)>) pointers.push_back(argument);
  };
  (note(args), ...);
  emulated_npu::LaunchKernel(name, pointers, [=](const auto& allocations) {
    std::vector<Extent> memory;
    for (const auto& allocation : allocations) memory.push_back({allocation.start, allocation.bytes});
    KeepCounts(name, RunKernel(blocks, memory, [&] { kernel(args...); }));
  });
  return 0;
}

constexpr size_t WholeUnits(size_t bytes) { return (bytes + kUnit - 1) / kUnit * kUnit; }
constexpr int EventCode(Pipe from, Pipe to) { return from * kPipes + to; }

// An element pointer, with the end of the buffer that it came from.
template <typename T, void (*Touch)(Pipe, Access, const char*, size_t, const char*)>
struct Span {
  static_assert(!std::is_same_v<T, bool> && !std::is_same_v<T, double>, "not a type of A2/A3");
  T* data = nullptr;
  const char* end = nullptr;

  char* Use(Pipe pipe, Access access, size_t offset, size_t bytes) const {
    char* address = reinterpret_cast<char*>(data) + offset;
    Touch(pipe, access, address, bytes, end);
    return address;
  }
  T GetValue(uint64_t i) const {
    ++CoreCounts().scalarAccesses;
    return *reinterpret_cast<T*>(Use(kScalar, Access::kRead, i * sizeof(T), sizeof(T)));
  }
  void SetValue(uint64_t i, T value) const {
    ++CoreCounts().scalarAccesses;
    *reinterpret_cast<T*>(Use(kScalar, Access::kWrite, i * sizeof(T), sizeof(T))) = value;
  }
};

}  // namespace standin

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class HardEvent {
  S_V = standin::EventCode(standin::kScalar, standin::kVector),
  S_MTE2 = standin::EventCode(standin::kScalar, standin::kCopyIn),
  S_MTE3 = standin::EventCode(standin::kScalar, standin::kCopyOut),
  V_S = standin::EventCode(standin::kVector, standin::kScalar),
  V_MTE2 = standin::EventCode(standin::kVector, standin::kCopyIn),
  V_MTE3 = standin::EventCode(standin::kVector, standin::kCopyOut),
  MTE2_S = standin::EventCode(standin::kCopyIn, standin::kScalar),
  MTE2_V = standin::EventCode(standin::kCopyIn, standin::kVector),
  MTE2_MTE3 = standin::EventCode(standin::kCopyIn, standin::kCopyOut),
  MTE3_S = standin::EventCode(standin::kCopyOut, standin::kScalar),
  MTE3_V = standin::EventCode(standin::kCopyOut, standin::kVector),
  MTE3_MTE2 = standin::EventCode(standin::kCopyOut, standin::kCopyIn),
};

inline int64_t GetBlockIdx() { return standin::BlockIndex(); }
inline int64_t GetBlockNum() { return standin::BlockCount(); }

template <HardEvent event>
void SetFlag(int32_t id) {
  const int code = static_cast<int>(event), pipes = standin::kPipes;
  standin::SetFlag(standin::Pipe(code / pipes), standin::Pipe(code % pipes), id);
}

template <HardEvent event>
void WaitFlag(int32_t id) {
  const int code = static_cast<int>(event), pipes = standin::kPipes;
  standin::WaitFlag(standin::Pipe(code / pipes), standin::Pipe(code % pipes), id);
}

template <pipe_t pipe>
void PipeBarrier() {
  standin::Barrier(standin::Pipe(pipe));
}

template <typename T>
struct GlobalTensor : standin::Span<T, standin::TouchGm> {
  void SetGlobalBuffer(T* start, uint64_t elements) {
    this->data = start;
    this->end = reinterpret_cast<const char*>(start + elements);
  }
  GlobalTensor operator[](uint64_t offset) const { return {{this->data + offset, this->end}}; }
};

template <typename T>
struct LocalTensor : standin::Span<T, standin::TouchUb> {
  TPosition position = TPosition::VECCALC;
  LocalTensor operator[](uint32_t offset) const {
    return {{this->data + offset, this->end}, position};
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return {{reinterpret_cast<U*>(this->data), this->end}, position};
  }
};

template <TPosition position>
struct TBuf {
  char* start = nullptr;
  size_t bytes = 0;
  template <typename T>
  LocalTensor<T> Get() {
    return {{reinterpret_cast<T*>(start), start + bytes}, position};
  }
};

struct TPipe {
  TPipe() { standin::OpenPipe(); }
  ~TPipe() { standin::ClosePipe(); }
  TPipe(const TPipe&) = delete;

  template <TPosition position>
  bool InitBuffer(TBuf<position>& buffer, uint32_t bytes) {
    buffer.bytes = standin::WholeUnits(bytes);
    buffer.start = standin::AllocateUb(buffer.bytes);
    return true;
  }
  int8_t FetchEventID(HardEvent) { return 0; }  // it reserves nothing, so the id repeats
};

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen;   // bytes
  uint32_t srcStride;  // the gap between blocks: bytes in GM, 32-byte units in UB
  uint32_t dstStride;
  uint32_t rsv;
};

template <typename T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding, rightPadding;  // elements
  T paddingValue;
};

// Counts the copy, and returns the number of blocks to move.
template <typename T>
size_t CheckedBlockCount(const LocalTensor<T>& local, const DataCopyExtParams& copy) {
  standin::Require(local.position != TPosition::VECCALC, "copies need VECIN or VECOUT on A2/A3");
  standin::Require(copy.blockCount <= 4095, "blockCount exceeds 4095");
  standin::Require(copy.blockLen <= 2097151 && copy.blockLen % sizeof(T) == 0,
                   "blockLen must be whole elements, up to 2097151 bytes");
  ++standin::CoreCounts().transfers;
  standin::CoreCounts().bytes += copy.blockCount * int64_t{copy.blockLen};
  return copy.blockLen ? copy.blockCount : 0;
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from,
                 const DataCopyExtParams& copy, const DataCopyPadExtParams<T>& pad) {
  using namespace standin;
  const size_t left = pad.leftPadding * sizeof(T), right = pad.rightPadding * sizeof(T);
  Require(left <= kUnit && right <= kUnit, "padding exceeds 32 bytes");
  Require(sizeof(T) < 8 || pad.paddingValue == 0, "64-bit padding must be 0");
  const size_t span = WholeUnits(left + copy.blockLen + right), blocks = CheckedBlockCount(to, copy);
  for (size_t i = 0; i < blocks; ++i) {
    const char* source =
        from.Use(kCopyIn, Access::kRead, i * (copy.blockLen + copy.srcStride), copy.blockLen);
    char* target = to.Use(kCopyIn, Access::kWrite, i * (span + copy.dstStride * kUnit), span);
    std::memset(target, kPoison, span);  // the rest of the last unit is overwritten
    if (pad.isPad && left + right > 0) {
      std::fill_n(reinterpret_cast<T*>(target), span / sizeof(T), pad.paddingValue);
    }
    std::memcpy(target + left, source, copy.blockLen);
  }
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from,
                 const DataCopyExtParams& copy) {
  using namespace standin;
  const size_t span = WholeUnits(copy.blockLen), blocks = CheckedBlockCount(from, copy);
  for (size_t i = 0; i < blocks; ++i) {
    const char* source =
        from.Use(kCopyOut, Access::kRead, i * (span + copy.srcStride * kUnit), copy.blockLen);
    char* target =
        to.Use(kCopyOut, Access::kWrite, i * (copy.blockLen + copy.dstStride), copy.blockLen);
    std::memcpy(target, source, copy.blockLen);
  }
}

template <typename T>
DataCopyExtParams AlignedExtent(uint32_t count) {
  const uint32_t bytes = count * sizeof(T);
  standin::Require(bytes % standin::kUnit == 0, "DataCopy would round the size down to 32 bytes");
  return {1, bytes, 0, 0, 0};
}

template <typename T>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, uint32_t count) {
  DataCopyPad(to, from, AlignedExtent<T>(count), DataCopyPadExtParams<T>{});
}

template <typename T>
void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, uint32_t count) {
  DataCopyPad(to, from, AlignedExtent<T>(count));
}

template <typename T, CacheLine extent>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor) {
  const bool all = extent == CacheLine::ENTIRE_DATA_CACHE;
  standin::FlushDataCache(all ? nullptr : reinterpret_cast<const char*>(tensor.data));
}

}  // namespace AscendC

// These build on the tensors above.
#include "vector_unit.h"
#include "vector_floats.h"
#include "vector_repeats.h"
