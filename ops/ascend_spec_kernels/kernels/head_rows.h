// A tile of attention heads in UB: [rows, size] in float32, where the size is a multiple of 64.
//
// One repeat of an instruction takes 64 values of one row, so a single call serves all rows.
#pragma once

#include "floats.h"
#include "launch.h"

namespace ascend_spec {

constexpr int32_t kRepeatFloats = 64;
constexpr int32_t kRepeatUnits = kRepeatFloats / kUnitFloats;
constexpr int32_t kStagedBytes = 32 * 1024;

// Runs of equally many elements in GM, which lie `pitch` elements apart.
struct Runs {
  GM_ADDR first;
  int32_t count, length, pitch;
};

// Moves heads between GM, where they have the model's type, and UB.
class HeadMover {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, int32_t type) {
    pipe_ = pipe;
    type_ = type;
    staged_ = Allocate<uint8_t>(pipe, kStagedBytes);
  }

  __aicore__ inline int32_t Bytes() const { return type_ == kFloat32 ? 4 : 2; }

  __aicore__ inline void Load(const Floats& to, const Runs& from) const {
    const bool isWide = type_ == kFloat32;
    Order<AscendC::HardEvent::V_MTE2>(pipe_);
    AscendC::DataCopyPad(isWide ? to.lanes.ReinterpretCast<uint8_t>() : staged_, Global(from),
                         {static_cast<uint16_t>(from.count), Size(from.length), Gap(from), 0, 0},
                         AscendC::DataCopyPadExtParams<uint8_t>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_V>(pipe_);
    if (type_ == kFloat16) Widen<half>(to, from.count * from.length);
    if (type_ == kBfloat16) Widen<bfloat16_t>(to, from.count * from.length);
  }

  __aicore__ inline void Store(const Runs& to, const Floats& from) const {
    if (type_ == kFloat16) Narrow<half>(from, to.count * to.length);
    if (type_ == kBfloat16) Narrow<bfloat16_t>(from, to.count * to.length);
    Order<AscendC::HardEvent::V_MTE3>(pipe_);
    AscendC::DataCopyPad(Global(to),
                         type_ == kFloat32 ? from.lanes.ReinterpretCast<uint8_t>() : staged_,
                         {static_cast<uint16_t>(to.count), Size(to.length), 0, Gap(to), 0});
    Order<AscendC::HardEvent::MTE3_V>(pipe_);
  }

 private:
  static constexpr int32_t kPart = 8192;  // elements. An instruction takes under 16,384 floats

  __aicore__ inline uint32_t Size(int32_t elements) const { return elements * Bytes(); }
  __aicore__ inline uint32_t Gap(const Runs& runs) const { return Size(runs.pitch - runs.length); }

  __aicore__ inline AscendC::GlobalTensor<uint8_t> Global(const Runs& runs) const {
    AscendC::GlobalTensor<uint8_t> global;
    Attach(global, runs.first, Size((runs.count - 1) * runs.pitch + runs.length));
    return global;
  }

  template <typename Half>
  __aicore__ inline void Widen(const Floats& to, int32_t count) const {
    for (int32_t at = 0; at < count; at += kPart) {
      to.Part(at, Smaller(kPart, count - at)).SetWidened(staged_.ReinterpretCast<Half>()[at]);
    }
  }

  template <typename Half>
  __aicore__ inline void Narrow(const Floats& from, int32_t count) const {
    for (int32_t at = 0; at < count; at += kPart) {
      AscendC::Cast(staged_.ReinterpretCast<Half>()[at], from.lanes[at],
                    AscendC::RoundMode::CAST_RINT,
                    static_cast<uint32_t>(Smaller(kPart, count - at)));
    }
  }

  AscendC::TPipe* pipe_;
  int32_t type_;
  AscendC::LocalTensor<uint8_t> staged_;
};

// Up to 64 rows, so that one repeat also holds a number for each.
class HeadRows {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, int32_t size) {
    size_ = size;
    values_.Init(pipe, kRepeatFloats * size);
    scratch_.Init(pipe, kRepeatFloats * kRepeatFloats);
  }

  __aicore__ inline const Floats& Resized(int32_t rows) {
    rows_ = static_cast<uint8_t>(rows);
    return values_;
  }

  // Each row's dot product with one head.
  __aicore__ inline void Dot(const Floats& head, const Floats& to) const {
    const AscendC::BinaryRepeatParams strides{1, 1, 1, kRepeatUnits, RowUnits(), 0};
    AscendC::Mul(scratch_.lanes, values_.lanes, head.lanes, kWhole, rows_, strides);
    for (int32_t at = kRepeatFloats; at < size_; at += kRepeatFloats) {
      AscendC::PipeBarrier<PIPE_V>();
      AscendC::MulAddDst(scratch_.lanes, values_.lanes[at], head.lanes[at], kWhole, rows_, strides);
    }
    AscendC::PipeBarrier<PIPE_V>();
    AscendC::WholeReduceSum(to.lanes, scratch_.lanes, kRepeatFloats, rows_, 1, 1, kRepeatUnits);
    AscendC::PipeBarrier<PIPE_V>();
  }

  // Multiplies each row by its own weight.
  __aicore__ inline void Scale(const Floats& weights) const {
    Spread(weights);
    for (int32_t at = 0; at < size_; at += kRepeatFloats) {
      AscendC::Mul(values_.lanes[at], values_.lanes[at], scratch_.lanes, kWhole, rows_,
                   {1, 1, 0, RowUnits(), RowUnits(), 1});
      AscendC::PipeBarrier<PIPE_V>();
    }
  }

  // Adds one head to each row, by that row's weight.
  __aicore__ inline void AddWeighted(const Floats& head, const Floats& weights) const {
    Spread(weights);
    for (int32_t at = 0; at < size_; at += kRepeatFloats) {
      AscendC::MulAddDst(values_.lanes[at], head.lanes[at], scratch_.lanes, kWhole, rows_,
                         {1, 1, 0, RowUnits(), 0, 1});
      AscendC::PipeBarrier<PIPE_V>();
    }
  }

 private:
  static constexpr uint64_t kWhole = kRepeatFloats;  // the mask of a repeat with all its lanes

  __aicore__ inline uint8_t RowUnits() const { return static_cast<uint8_t>(size_ / kUnitFloats); }

  // Unit r of the scratch becomes eight copies of row r's weight.
  __aicore__ inline void Spread(const Floats& weights) const {
    AscendC::Brcb(scratch_.lanes, weights.lanes, kRepeatUnits, {1, kRepeatUnits});
    AscendC::PipeBarrier<PIPE_V>();
  }

  int32_t size_;
  uint8_t rows_;
  Floats values_, scratch_;
};

}  // namespace ascend_spec
