// A row of int32 in UB, and arithmetic on all of it at once.
//
// On A2/A3 the vector unit cannot divide integers, select among them or tell which is the smaller.
// So a condition is a lane of 0 or 1 to multiply by, and a division is a product and a shift.
// Each call ends with the barrier or event that lets any other call follow it.
#pragma once

#include "common.h"

namespace ascend_spec {

constexpr int32_t kIntBytes = sizeof(int32_t);
constexpr int32_t kUnitInts = 8;       // in 32 bytes, the granule of UB
constexpr int32_t kDivideRange = 256;  // see SetQuotient

class Lanes {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, int32_t capacity) {
    pipe_ = pipe;
    pipe->InitBuffer(buffer_, capacity * sizeof(int32_t));
    local_ = buffer_.Get<int32_t>();
  }

  // 0, 1, 2 and so on. The scalar unit writes the first few, so the buffer must be unused.
  __aicore__ inline void InitCounting(AscendC::TPipe* pipe, int32_t count) {
    Init(pipe, count);
    AscendC::CreateVecIndex(local_, int32_t{0}, static_cast<uint32_t>(count));
    Holds(count);
  }

  // Copies.

  __aicore__ inline Lanes& Load(const Ints& from, int32_t count) {
    return CopyIn(from, Extent<int32_t>(count), count);
  }

  // After the lanes that it holds, which must be whole units.
  __aicore__ inline Lanes& LoadMore(const Ints& from, int32_t count) {
    return CopyIn(from, Extent<int32_t>(count), count, count_);
  }

  // Up to kUnitInts columns of rows that lie `pitch` apart. Each row takes kUnitInts lanes.
  __aicore__ inline Lanes& LoadRows(const Ints& from, int32_t rows, int32_t columns,
                                    int32_t pitch) {
    AscendC::DataCopyExtParams copy = Extent<int32_t>(columns);
    copy.blockCount = static_cast<uint16_t>(rows);
    copy.srcStride = static_cast<uint32_t>((pitch - columns) * sizeof(int32_t));
    return CopyIn(from, copy, rows * kUnitInts);
  }

  __aicore__ inline void Store(const Ints& to) const { CopyOut(to, local_, count_); }
  __aicore__ inline void Store(const Ints& to, int32_t count) const { CopyOut(to, local_, count); }

  // `room` must hold twice as many lanes.
  __aicore__ inline void StoreAsInt64(const AscendC::GlobalTensor<int64_t>& to, Lanes& room) const {
    const AscendC::LocalTensor<int64_t> wide = room.buffer_.Get<int64_t>();
    AscendC::Cast(wide, local_, AscendC::RoundMode::CAST_NONE, static_cast<uint32_t>(count_));
    room.Holds(0);  // no int32 lanes
    CopyOut(to, wide, count_);
  }

  // These replace the lanes, and set how many there are. A comparison gives 1 or 0.

  __aicore__ inline Lanes& SetAll(int32_t value, int32_t count) {
    AscendC::Duplicate(local_, value, count);
    return Holds(count);
  }

  __aicore__ inline Lanes& SetSum(const Lanes& x, int32_t value, int32_t count) {
    AscendC::Adds(local_, x.local_, value, count);
    return Holds(count);
  }

  __aicore__ inline Lanes& SetProduct(const Lanes& x, int32_t value) {
    AscendC::Muls(local_, x.local_, value, x.count_);
    return Holds(x.count_);
  }

  __aicore__ inline Lanes& SetSmaller(const Lanes& x, int32_t value) {
    AscendC::Mins(local_, x.local_, value, x.count_);
    return Holds(x.count_);
  }

  __aicore__ inline Lanes& SetIsAtLeast(const Lanes& x, int32_t limit) {
    return SetSmaller(x, limit).AtLeast(limit - 1).Add(1 - limit);
  }

  __aicore__ inline Lanes& SetIsBelow(const Lanes& x, int32_t limit) {
    return SetSmaller(x, limit).AtLeast(limit - 1).Add(-limit).Multiply(-1);
  }

  // Needs 0 <= least <= x < least + kDivideRange. That reduces any division to one of a number
  // below 2^9 by at most 2^8, for which a reciprocal of 17 bits, rounded up, is exact.
  __aicore__ inline Lanes& SetQuotient(const Lanes& x, int32_t least, int32_t divisor) {
    constexpr int32_t kBits = 17;
    static_assert(2 * kDivideRange * kDivideRange <= 1 << kBits, "the reciprocal is too short");
    const int32_t whole = least / divisor;
    const int32_t small = Smaller(divisor, kDivideRange);
    SetSum(x, -(whole * divisor), x.count_).Add(small - divisor).AtLeast(0);
    Multiply(((1 << kBits) + small - 1) / small);
    AscendC::ShiftRight(local_, local_, kBits, count_);
    return Holds(count_).Add(whole);
  }

  // The lanes of `from` at `byteOffsets`. Neither may be this object.
  __aicore__ inline Lanes& SetGathered(const Lanes& from, Lanes& byteOffsets) {
    return SetGathered(from, 0, byteOffsets, byteOffsets.count_);
  }

  // The same, with the first `count` offsets, which count from the lane `first`.
  __aicore__ inline Lanes& SetGathered(const Lanes& from, int32_t first, Lanes& byteOffsets,
                                       int32_t count) {
    AscendC::Gather(local_, from.local_, byteOffsets.buffer_.Get<uint32_t>(),
                    static_cast<uint32_t>(first * kIntBytes), static_cast<uint32_t>(count));
    return Holds(count);
  }

  // These change each lane in place.

  __aicore__ inline Lanes& Add(int32_t value) { return SetSum(*this, value, count_); }
  __aicore__ inline Lanes& Multiply(int32_t value) { return SetProduct(*this, value); }

  __aicore__ inline Lanes& AtLeast(int32_t value) {
    AscendC::Maxs(local_, local_, value, count_);
    return Holds(count_);
  }

  // `x` may have fewer lanes.
  __aicore__ inline Lanes& AtLeast(const Lanes& x) {
    AscendC::Max(local_, local_, x.local_, x.count_);
    return Holds(count_);
  }

  __aicore__ inline Lanes& IsNonzero() { return SetSmaller(*this, 1).AtLeast(-1).Multiply(*this); }

  __aicore__ inline Lanes& Add(const Lanes& x) {
    AscendC::Add(local_, local_, x.local_, count_);
    return Holds(count_);
  }

  __aicore__ inline Lanes& Subtract(const Lanes& x) {
    AscendC::Sub(local_, local_, x.local_, count_);
    return Holds(count_);
  }

  __aicore__ inline Lanes& Multiply(const Lanes& x) {
    AscendC::Mul(local_, local_, x.local_, count_);
    return Holds(count_);
  }

  // Sets to 0 the lanes in which x lies outside [0, limit).
  __aicore__ inline Lanes& KeepWithin(const Lanes& x, int32_t limit, Lanes& scratch) {
    Multiply(scratch.SetIsAtLeast(x, 0));
    return Multiply(scratch.SetIsBelow(x, limit));
  }

  // It uses the lanes up. They must be a unit times a power of two: the vector unit has no
  // reduction of integers, so they are folded in half down to one unit.
  __aicore__ inline int32_t Largest() {
    while (count_ > kUnitInts) {
      AscendC::Max(local_, local_, local_[count_ / 2], count_ / 2);
      Holds(count_ / 2);
    }
    Order<AscendC::HardEvent::V_S>(pipe_);
    int32_t largest = local_.GetValue(0);
    for (int32_t lane = 1; lane < count_; ++lane) largest = Larger(largest, local_.GetValue(lane));
    Order<AscendC::HardEvent::S_V>(pipe_);
    return largest;
  }

 private:
  // Ends a vector instruction: the next one may otherwise start before it is over.
  __aicore__ inline Lanes& Holds(int32_t count) {
    AscendC::PipeBarrier<PIPE_V>();
    count_ = count;
    return *this;
  }

  __aicore__ inline Lanes& CopyIn(const Ints& from, const AscendC::DataCopyExtParams& copy,
                                  int32_t count, int32_t kept = 0) {
    Order<AscendC::HardEvent::V_MTE2>(pipe_);
    AscendC::DataCopyPad(local_[kept], from, copy,
                         AscendC::DataCopyPadExtParams<int32_t>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_V>(pipe_);
    count_ = kept + count;
    return *this;
  }

  template <typename T>
  __aicore__ inline void CopyOut(const AscendC::GlobalTensor<T>& to,
                                 const AscendC::LocalTensor<T>& from, int32_t count) const {
    Order<AscendC::HardEvent::V_MTE3>(pipe_);
    AscendC::DataCopyPad(to, from, Extent<T>(count));
    Order<AscendC::HardEvent::MTE3_V>(pipe_);
  }

  AscendC::TPipe* pipe_;
  AscendC::TBuf<AscendC::TPosition::VECIN> buffer_;
  AscendC::LocalTensor<int32_t> local_;
  int32_t count_ = 0;
};

}  // namespace ascend_spec
