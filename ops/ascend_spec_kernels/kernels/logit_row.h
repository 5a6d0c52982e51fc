// One row of logits, a tile at a time. UB cannot hold a row, so each pass reads it again.
//
// Once few enough tokens are still in question, the row is narrowed to those *candidates*, which
// stay in UB in the order of their ids. Each later pass reads just them.
#pragma once

#include "floats.h"
#include "launch.h"

namespace ascend_spec {

constexpr int32_t kNarrowestTile = 256;  // its mask is one unit
constexpr int32_t kCandidates = 2 * kLogitTile;

class LogitRow {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, const DrawArgs& args) {
    pipe_ = pipe;
    args_ = args;
    tile_ = TileFor(args.vocabSize);
    capacity_ = kCandidates / kLogitTile * tile_;
    counting_.Init(pipe, tile_);
    AscendC::CreateVecIndex(counting_.lanes, 0.0f, static_cast<uint32_t>(tile_));
    AscendC::PipeBarrier<PIPE_V>();
    scratch_.Init(pipe, tile_);
    logits_.Init(pipe, tile_);
    ids_.Init(pipe, tile_);
    values_.Init(pipe, capacity_);
    valueIds_.Init(pipe, capacity_);
    mask_ = Allocate<uint8_t>(pipe, tile_ / 8);
  }

  // The first pass. It returns the row's peak. `maskRow` is negative for none.
  __aicore__ inline float Open(GM_ADDR logits, int32_t row, GM_ADDR bitmask, int32_t maskRow) {
    Attach(global_, logits + int64_t{row} * args_.rowPitch * Bytes(), args_.vocabSize * Bytes());
    hasBitmask_ = 0 <= maskRow && maskRow < args_.maskRows;
    const int32_t maskBytes = args_.maskWords * 4;
    if (hasBitmask_) Attach(bitmask_, bitmask + int64_t{maskRow} * maskBytes, maskBytes);
    Widen();
    float peak = RuledOut();
    const Floats columns = values_.Part(0, tile_).SetAll(RuledOut());
    for (int32_t tile = 0; tile < Tiles(); ++tile) {
      columns.AtLeast(Load(tile));
      peaks_[tile] = logits_.Largest(scratch_);
      peak = Higher(peaks_[tile], peak);
    }
    return peak;
  }

  // Straight after Open, the candidates can be each lane's peak over all tiles. Their ids are void.
  __aicore__ inline void NarrowToColumns() { held_ = width_ = tile_; }

  // To the tokens of at least that logit, if they fit.
  __aicore__ inline void TryToNarrow(float least) {
    if (IsNarrow()) return;
    values_.SetAll(RuledOut());
    int32_t held = 0;
    for (int32_t tile = 0; tile < Tiles(); ++tile) {
      if (!Reaches(tile, least)) continue;
      Load(tile).Compare(AscendC::CMPMODE::GE, least, mask_);
      const int32_t found = scratch_.Pack(mask_, logits_);
      if (held + found > capacity_) return;
      if (found == 0) continue;
      values_.Part(held, found).SetSum(scratch_, 0);
      scratch_.Pack(mask_, Ids(tile));
      valueIds_.Part(held, found).SetSum(scratch_, 0);
      held += (found + kUnitFloats - 1) / kUnitFloats * kUnitFloats;
    }
    held_ = held;
    width_ = held > 0 ? Smaller(TileFor(held), tile_) : tile_;
  }

  __aicore__ inline void Widen() {
    held_ = 0;
    width_ = tile_;
  }

  __aicore__ inline bool IsNarrow() const { return held_ > 0; }
  __aicore__ inline int32_t Width() const { return width_; }  // of a tile
  __aicore__ inline int32_t Tiles() const {
    return ((IsNarrow() ? held_ : args_.vocabSize) + width_ - 1) / width_;
  }
  __aicore__ inline bool Reaches(int32_t tile, float least) const {
    return IsNarrow() || peaks_[tile] >= least;
  }

  // The lanes of no token, and those that the bitmask rules out, are -inf. The caller may change
  // them. It uses up Scratch() and Bits().
  __aicore__ inline Floats Load(int32_t tile) {
    const Floats logits = logits_.Part(0, width_);
    if (IsNarrow()) return logits.SetSum(values_.Part(tile * width_, width_), 0);
    const int32_t first = tile * tile_, count = Smaller(tile_, args_.vocabSize - first);
    CopyIn(pipe_, scratch_.lanes.ReinterpretCast<uint8_t>(), global_[first * Bytes()],
           count * Bytes());
    if (count < tile_) logits.SetAll(RuledOut());
    SetFromScratch(logits.Part(0, count));
    if (!hasBitmask_) return logits;
    CopyIn(pipe_, mask_, bitmask_[first / 8], (count + 7) / 8);
    return logits.SetWhere(mask_, logits, RuledOut());
  }

  // As floats, which hold them exactly. The caller may change them.
  __aicore__ inline Floats Ids(int32_t tile) const {
    const Floats ids = ids_.Part(0, width_);
    if (IsNarrow()) return ids.SetSum(valueIds_.Part(tile * width_, width_), 0);
    return ids.SetSum(counting_, static_cast<float>(tile * tile_));
  }

  __aicore__ inline Floats Scratch() const { return scratch_.Part(0, width_); }
  __aicore__ inline const Mask& Bits() const { return mask_; }

 private:
  __aicore__ inline static int32_t TileFor(int32_t count) {
    int32_t tile = kNarrowestTile;
    while (tile < Smaller(count, kLogitTile)) tile *= 2;
    return tile;
  }

  __aicore__ inline int32_t Bytes() const { return args_.type == kFloat32 ? 4 : 2; }

  __aicore__ inline void SetFromScratch(const Floats& logits) const {
    if (args_.type == kFloat32) {
      logits.SetSum(scratch_, 0);
    } else if (args_.type == kFloat16) {
      logits.SetWidened(scratch_.lanes.ReinterpretCast<half>());
    } else {
      logits.SetWidened(scratch_.lanes.ReinterpretCast<bfloat16_t>());
    }
  }

  AscendC::TPipe* pipe_;
  DrawArgs args_;
  AscendC::GlobalTensor<uint8_t> global_, bitmask_;
  bool hasBitmask_;
  int32_t tile_, capacity_;
  int32_t held_, width_;     // held_ counts the lanes of the candidates, padding included
  float peaks_[kMostTiles];  // of the whole row's tiles
  Floats counting_, scratch_, logits_, ids_, values_, valueIds_;
  Mask mask_;
};

}  // namespace ascend_spec
