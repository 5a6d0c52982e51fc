// A row of float32 in UB, and arithmetic on its first `count` lanes at once.
//
// As in lanes.h, each call ends with the barrier or event that lets any other call follow it.
#pragma once

#include "common.h"

namespace ascend_spec {

constexpr int32_t kUnitFloats = 8;  // in 32 bytes, the granule of UB

union FloatBits {
  float value;
  int32_t bits;
};

__aicore__ inline int32_t BitsOf(float value) {
  FloatBits both;
  both.value = value;
  return both.bits;
}

__aicore__ inline float FloatOf(int32_t bits) {
  FloatBits both;
  both.bits = bits;
  return both.value;
}

__aicore__ inline float RuledOut() { return -FloatOf(0x7F800000); }  // -inf
__aicore__ inline float Lowest() { return -FloatOf(0x7F7FFFFF); }    // of the finite ones
__aicore__ inline float Higher(float a, float b) { return a > b ? a : b; }

template <typename T>
__aicore__ inline AscendC::LocalTensor<T> Allocate(AscendC::TPipe* pipe, int32_t count) {
  AscendC::TBuf<AscendC::TPosition::VECIN> buffer;
  pipe->InitBuffer(buffer, count * sizeof(T));
  return buffer.Get<T>();
}

template <typename T>
__aicore__ inline void CopyIn(AscendC::TPipe* pipe, const AscendC::LocalTensor<T>& to,
                              const AscendC::GlobalTensor<T>& from, int32_t count) {
  Order<AscendC::HardEvent::V_MTE2>(pipe);
  AscendC::DataCopyPad(to, from, Extent<T>(count),
                       AscendC::DataCopyPadExtParams<T>{false, 0, 0, 0});
  Order<AscendC::HardEvent::MTE2_V>(pipe);
}

using Mask = AscendC::LocalTensor<uint8_t>;  // a bit for each lane

// A view. Its start must be a whole number of units into its buffer.
struct Floats {
  AscendC::TPipe* pipe;
  AscendC::LocalTensor<float> lanes;
  int32_t count;

  __aicore__ inline void Init(AscendC::TPipe* owner, int32_t capacity) {
    pipe = owner;
    lanes = Allocate<float>(owner, capacity);
    count = capacity;
  }

  __aicore__ inline Floats Part(int32_t first, int32_t size) const {
    return {pipe, lanes[first], size};
  }

  __aicore__ inline const Floats& SetAll(float value) const {
    AscendC::Duplicate(lanes, value, count);
    return Done();
  }

  __aicore__ inline const Floats& SetSum(const Floats& x, float value) const {
    AscendC::Adds(lanes, x.lanes, value, count);
    return Done();
  }

  template <typename Narrow>
  __aicore__ inline const Floats& SetWidened(const AscendC::LocalTensor<Narrow>& x) const {
    AscendC::Cast(lanes, x, AscendC::RoundMode::CAST_NONE, static_cast<uint32_t>(count));
    return Done();
  }

  // exp((x - peak) * scale)
  __aicore__ inline const Floats& SetWeights(const Floats& x, float peak, float scale) const {
    SetSum(x, -peak).Times(scale);
    AscendC::Exp(lanes, lanes, count);
    return Done();
  }

  __aicore__ inline const Floats& Times(float factor) const {
    AscendC::Muls(lanes, lanes, factor, count);
    return Done();
  }

  __aicore__ inline const Floats& DivideBy(const Floats& x) const {
    AscendC::Div(lanes, lanes, x.lanes, count);
    return Done();
  }

  // Each lane x becomes exp(x - its own peak).
  __aicore__ inline const Floats& ExpBelow(const Floats& peaks) const {
    AscendC::Sub(lanes, lanes, peaks.lanes, count);
    Done();
    AscendC::Exp(lanes, lanes, count);
    return Done();
  }

  __aicore__ inline const Floats& SetWhere(const Mask& mask, const Floats& x, float other) const {
    AscendC::Select(lanes, mask, x.lanes, other, AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE,
                    static_cast<uint32_t>(count));
    return Done();
  }

  // The lanes of x that the mask has, one after another. Returns how many they are.
  __aicore__ inline int32_t Pack(const Mask& mask, const Floats& x) const {
    uint64_t packed = 0;
    AscendC::GatherMask(lanes, x.lanes, mask.ReinterpretCast<uint32_t>(), true,
                        static_cast<uint32_t>(count), {1, 1, 0, 0}, packed);
    Done();
    return static_cast<int32_t>(packed);
  }

  __aicore__ inline const Floats& Combine(const Floats& a, const Floats& b, bool adds) const {
    if (adds) {
      AscendC::Add(lanes, a.lanes, b.lanes, count);
    } else {
      AscendC::Max(lanes, a.lanes, b.lanes, count);
    }
    return Done();
  }

  __aicore__ inline const Floats& Add(const Floats& x) const { return Combine(*this, x, true); }
  __aicore__ inline const Floats& AtLeast(const Floats& x) const {
    return Combine(*this, x, false);
  }

  // The lanes must be a multiple of 64.
  __aicore__ inline const Mask& Compare(AscendC::CMPMODE mode, float value, const Mask& to) const {
    AscendC::CompareScalar(to, lanes, value, mode, static_cast<uint32_t>(count));
    Done();
    return to;
  }

  __aicore__ inline float Sum(const Floats& scratch) const { return Fold(scratch, true); }
  __aicore__ inline float Largest(const Floats& scratch) const { return Fold(scratch, false); }

  __aicore__ inline float At(int32_t lane) const {
    Order<AscendC::HardEvent::V_S>(pipe);
    const float value = lanes.GetValue(lane);
    Order<AscendC::HardEvent::S_V>(pipe);
    return value;
  }

  __aicore__ inline void Store(const AscendC::GlobalTensor<float>& to) const {
    Order<AscendC::HardEvent::V_MTE3>(pipe);
    AscendC::DataCopyPad(to, lanes, Extent<float>(count));
    Order<AscendC::HardEvent::MTE3_V>(pipe);
  }

 private:
  __aicore__ inline const Floats& Done() const {
    AscendC::PipeBarrier<PIPE_V>();
    return *this;
  }

  // In halves, down to one unit. So the lanes must be a unit times a power of two, and a sum has
  // the same order on every card, with an error that grows as the logarithm of their number.
  __aicore__ inline float Fold(const Floats& scratch, bool adds) const {
    Floats rest = *this;
    for (int32_t size = count / 2; size >= kUnitFloats; size /= 2) {
      const Floats folded = scratch.Part(0, size);
      folded.Combine(rest, rest.Part(size, size), adds);
      rest = folded;
    }
    Order<AscendC::HardEvent::V_S>(pipe);
    float result = rest.lanes.GetValue(0);
    for (int32_t lane = 1; lane < kUnitFloats; ++lane) {
      const float own = rest.lanes.GetValue(lane);
      result = adds ? result + own : Higher(result, own);
    }
    Order<AscendC::HardEvent::S_V>(pipe);
    return result;
  }
};

}  // namespace ascend_spec
