// Picks a token from each row of logits: the likeliest, or the one at a uniform number's place in
// the cumulative distribution of those that the bitmask, min_p, top_k and top_p keep.
//
// Each core takes some consecutive rows.
#include "cut_off.h"
#include "scalar_io.h"

namespace ascend_spec {

class DrawTokens {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR settings, GM_ADDR tokens,
                              const DrawArgs& args) {
    args_ = args;
    begin_ = FirstItem(args.numRows);
    end_ = FirstItem(args.numRows, 1);
    row_.Init(pipe, args);
    cutOff_.Init(pipe, &row_, args);
    settings_.Init(pipe, settings, args.numRows * kSettings, (end_ - begin_) * kSettings);
    tokens_.Init(pipe, tokens, args.numRows, end_ - begin_);
  }

  __aicore__ inline void Run(GM_ADDR logits, GM_ADDR bitmask, GM_ADDR kept) {
    for (int32_t index = begin_; index < end_; ++index) {
      float own[kSettings];
      for (int32_t at = 0; at < kSettings; ++at) {
        own[at] = FloatOf(settings_.At(index * kSettings + at));
      }
      const float peak = row_.Open(logits, index, bitmask, static_cast<int32_t>(own[kMaskRow]));
      const Cut cut = cutOff_.Find(peak, own);
      const int32_t drawn = own[kUniform] < 0 ? -1 : Draw(cut, own[kUniform]);
      tokens_.Put(index, drawn < 0 ? cutOff_.Tie(peak, 0) : drawn);
      if (args_.writesKept != 0) Write(cut, kept + int64_t{index} * args_.vocabSize * 4);
    }
    tokens_.Flush();
  }

 private:
  // -1 if the row has no distribution. Wherever rounding points, it only goes where weight is.
  __aicore__ inline int32_t Draw(const Cut& cut, float uniform) {
    float sums[kMostTiles], total = 0;
    for (int32_t tile = 0; tile < row_.Tiles(); ++tile) {
      sums[tile] = row_.Reaches(tile, cut.least) ? Sum(cutOff_.Weights(tile, cut)) : 0;
      total += sums[tile];
    }
    if (!(total > 0)) return -1;
    float wanted = uniform * total;
    const int32_t tile = Pick(sums, row_.Tiles(), wanted);
    const int32_t lane = Descend(cutOff_.Weights(tile, cut), wanted);
    return static_cast<int32_t>(row_.Ids(tile).At(lane));
  }

  // By halves down to one unit, and then lane by lane.
  __aicore__ inline int32_t Descend(const Floats& weights, float wanted) {
    int32_t first = 0;
    float sums[kUnitFloats];
    for (int32_t size = weights.count / 2; size >= kUnitFloats; size /= 2) {
      for (int32_t side = 0; side < 2; ++side) {
        sums[side] = Sum(weights.Part(first + side * size, size));
      }
      first += Pick(sums, 2, wanted) * size;
    }
    for (int32_t lane = 0; lane < kUnitFloats; ++lane) sums[lane] = weights.At(first + lane);
    return first + Pick(sums, kUnitFloats, wanted);
  }

  // The first part that ends at `wanted` or later, or else the last. It passes over empty ones, and
  // leaves `wanted` counting from that part's start.
  __aicore__ inline static int32_t Pick(const float* sums, int32_t count, float& wanted) {
    int32_t picked = -1;
    for (int32_t at = 0; at < count; ++at) {
      if (!(sums[at] > 0)) continue;
      if (picked >= 0) wanted -= sums[picked];
      picked = at;
      if (wanted <= sums[at]) break;
    }
    return Larger(picked, 0);
  }

  __aicore__ inline float Sum(const Floats& x) const { return x.Sum(row_.Scratch()); }

  __aicore__ inline void Write(const Cut& cut, GM_ADDR address) {
    AscendC::GlobalTensor<float> kept;
    Attach(kept, address, args_.vocabSize);
    row_.Widen();
    for (int32_t tile = 0; tile < row_.Tiles(); ++tile) {
      const int32_t first = tile * row_.Width();
      const int32_t count = Smaller(row_.Width(), args_.vocabSize - first);
      const Floats own = row_.Reaches(tile, cut.least) ? cutOff_.Kept(tile, cut)
                                                       : row_.Ids(tile).SetAll(RuledOut());
      own.Part(0, count).Store(kept[first]);
    }
  }

  DrawArgs args_;
  int32_t begin_, end_;  // this core's rows
  LogitRow row_;
  CutOff cutOff_;
  Reader settings_;
  Writer tokens_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void draw_tokens(
    GM_ADDR logits, GM_ADDR settings, GM_ADDR bitmask, GM_ADDR tokens, GM_ADDR kept,
    int32_t numRows, int32_t vocabSize, int32_t rowPitch, int32_t type, int32_t maskRows,
    int32_t maskWords, int32_t writesKept) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::DrawTokens kernel;
  kernel.Init(&pipe, settings, tokens,
              {numRows, vocabSize, rowPitch, type, maskRows, maskWords, writesKept});
  kernel.Run(logits, bitmask, kept);
}
