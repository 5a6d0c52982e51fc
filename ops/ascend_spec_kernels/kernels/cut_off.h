// Finds the least logit that min_p, top_k and top_p keep, by bisection and with no sort.
// ascend_spec/ops/hard_rows.py says what they keep.
#pragma once

#include "logit_row.h"

namespace ascend_spec {

constexpr int32_t kStepsByValue = 6;  // see Highest
constexpr float kUsualRange = 64;     // of a row's logits
constexpr float kLogOfTwo = 0.6931472f;

struct Cut {
  float least;
  int32_t firstTie;  // tokens at just that logit are kept from this id on
};

class CutOff {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, LogitRow* row, const DrawArgs& args) {
    row_ = row;
    vocab_ = args.vocabSize;
    idleBits_ = args.type == kFloat32 ? 0 : args.type == kFloat16 ? 13 : 16;
    row->Widen();
    weights_.Init(pipe, row->Width());
    sums_.Init(pipe, row->Width());
  }

  // Straight after the row was opened.
  __aicore__ inline Cut Find(float peak, const float* settings) {
    peak_ = peak;
    temperature_ = settings[kTemperature];
    float least = Higher(peak + temperature_ * settings[kLogMinP], Lowest());
    if (!(Lowest() <= peak && peak <= -Lowest())) return {Lowest(), 0};  // no distribution
    if (0 < settings[kTopK] && settings[kTopK] < static_cast<float>(vocab_)) {
      least = TopK(least, settings[kTopK]);
    } else if (least > Lowest()) {
      row_->TryToNarrow(least);
    }
    return settings[kTopP] < 1 ? TopP(least, settings[kTopP]) : Cut{least, 0};
  }

  // A tile's logits, with -inf for those that are cut off.
  __aicore__ inline Floats Kept(int32_t tile, const Cut& cut) const {
    const Mask& bits = row_->Bits();
    const Floats x = row_->Load(tile);
    x.SetWhere(x.Compare(AscendC::CMPMODE::GE, cut.least, bits), x, RuledOut());
    if (cut.firstTie == 0) return x;
    const Floats late = row_->Ids(tile);
    late.Compare(AscendC::CMPMODE::GE, static_cast<float>(cut.firstTie), bits);
    late.SetWhere(bits, x, RuledOut());
    x.SetWhere(x.Compare(AscendC::CMPMODE::GT, cut.least, bits), x, RuledOut());
    return x.AtLeast(late);
  }

  // The peak weighs 1, and a token that is cut off just 0, whatever the card makes of exp(-inf).
  __aicore__ inline Floats Weights(int32_t tile, const Cut& cut) const {
    return Measure(Kept(tile, cut), kWeight, AscendC::CMPMODE::GE, Lowest());
  }

  // The id of the token that has just that logit, after `skipped` others. 0 if there is none.
  __aicore__ inline int32_t Tie(float logit, int32_t skipped) const {
    for (int32_t tile = 0; tile < row_->Tiles(); ++tile) {
      if (!row_->Reaches(tile, logit)) continue;
      const Mask& ties = row_->Load(tile).Compare(AscendC::CMPMODE::EQ, logit, row_->Bits());
      const int32_t found = row_->Scratch().Pack(ties, row_->Ids(tile));
      if (skipped < found) return static_cast<int32_t>(row_->Scratch().At(skipped));
      skipped -= found;
    }
    return 0;
  }

 private:
  enum Unit { kCount, kWeight };

  // Ties with the k-th are kept. At least k tokens reach the k-th of the columns' peaks, and
  // seldom many more.
  __aicore__ inline float TopK(float least, float k) {
    row_->NarrowToColumns();
    least = Highest(least, kCount, k);
    row_->Widen();
    row_->TryToNarrow(least);
    return Highest(least, kCount, k);
  }

  __aicore__ inline Cut TopP(float least, float p) {
    const float total = Tally(kWeight, AscendC::CMPMODE::GE, least), goal = p * total;
    // All the tokens that are lighter than this weigh less than the tail together.
    const float light = (1 - p) * total / static_cast<float>(vocab_);
    const int32_t exponent = (BitsOf(light) >> 23) - 127;  // its logarithm to base 2, rounded down
    least = Higher(least, peak_ + temperature_ * kLogOfTwo * static_cast<float>(exponent));
    row_->TryToNarrow(least);
    least = Highest(least, kWeight, goal);

    // Of the ties, only as many as the goal needs are kept: the last ones, as a stable sort has it.
    const float ties = Tally(kCount, AscendC::CMPMODE::EQ, least);
    if (ties < 2) return {least, 0};
    const float each = Tally(kWeight, AscendC::CMPMODE::EQ, least) / ties;
    const float needed = (goal - Tally(kWeight, AscendC::CMPMODE::GT, least)) / each;
    if (!(needed < ties)) return {least, 0};
    const int32_t whole = static_cast<int32_t>(Higher(needed, 1));
    const int32_t kept = whole + (static_cast<float>(whole) < needed ? 1 : 0);
    return {least, Tie(least, static_cast<int32_t>(ties) - kept)};
  }

  // The highest logit from `least` on, at or above which the tokens add up to the goal.
  //
  // It bisects keys, and so ends after as many steps as a logit has bits. While each step is a pass
  // over the row, the first few bisect values, which sooner lets the rest fit into UB.
  __aicore__ inline float Highest(float least, Unit unit, float goal) {
    if (Tally(unit, AscendC::CMPMODE::GE, peak_) >= goal) return peak_;
    int64_t low = KeyFrom(least), high = KeyFrom(peak_);
    for (int32_t step = 0; high - low > 1; ++step) {
      const bool isByValue = !row_->IsNarrow() && step < kStepsByValue;
      int64_t middle = low + (high - low) / 2;
      if (isByValue) {
        const int64_t key = KeyFrom(Higher(Logit(low), peak_ - kUsualRange) / 2 + Logit(high) / 2);
        middle = low < key && key < high ? key : middle;
      }
      if (Tally(unit, AscendC::CMPMODE::GE, Logit(middle)) < goal) {
        high = middle;
        continue;
      }
      low = middle;
      if (isByValue) row_->TryToNarrow(Logit(low));
    }
    return Logit(low);
  }

  // Of the tokens that compare so with that logit.
  __aicore__ inline float Tally(Unit unit, AscendC::CMPMODE mode, float logit) const {
    const Floats sums = sums_.Part(0, row_->Width()).SetAll(0);
    for (int32_t tile = 0; tile < row_->Tiles(); ++tile) {
      if (row_->Reaches(tile, logit)) sums.Add(Measure(row_->Load(tile), unit, mode, logit));
    }
    return sums.Sum(row_->Scratch());
  }

  __aicore__ inline Floats Measure(const Floats& x, Unit unit, AscendC::CMPMODE mode,
                                   float logit) const {
    const Floats own = weights_.Part(0, x.count);
    if (unit == kCount) {
      own.SetAll(1);
    } else {
      own.SetWeights(x, peak_, 1 / temperature_);
    }
    return own.SetWhere(x.Compare(mode, logit, row_->Bits()), own, 0);
  }

  // Keys number the values of the logits' type in order. This is the first one's from `logit` on.
  __aicore__ inline int64_t KeyFrom(float logit) const {
    const int32_t bits = BitsOf(logit), size = (bits & 0x7FFFFFFF) >> idleBits_;
    const int64_t key = bits < 0 ? -size : size;
    return Logit(key) < logit ? key + 1 : key;
  }

  __aicore__ inline float Logit(int64_t key) const {
    const float size = FloatOf(static_cast<int32_t>(key < 0 ? -key : key) << idleBits_);
    return key < 0 ? -size : size;
  }

  LogitRow* row_;
  int32_t vocab_;
  int32_t idleBits_;  // of a float32 that was widened from the logits' type
  float peak_, temperature_;
  Floats weights_, sums_;
};

}  // namespace ascend_spec
