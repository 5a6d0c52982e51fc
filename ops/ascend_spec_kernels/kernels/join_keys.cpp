// Completes the attention of a block draft, whose key lengths only the device knows.
//
// The attention op has read the keys that count whatever was rejected. This adds the few others by
// one softmax: the *tail*, which ends with the block, and in a window the *edge* at its far end.
// docs/internals/block-drafts.md has the ranges. Each core takes some pairs of request and KV head.
#include "head_rows.h"
#include "scalar_io.h"

namespace ascend_spec {

constexpr int32_t kMostStripKeys = 2 * kMaxPositions + 1;

struct JoinAddresses {
  GM_ADDR query;
  GM_ADDR keys;
  GM_ADDR values;
  GM_ADDR table;
  GM_ADDR targetLengths;
  GM_ADDR lengths;
  GM_ADDR positions;
  GM_ADDR logSums;
  GM_ADDR attended;
};

// Consecutive keys of a request. Row i of the block sees key t if t + from <= i <= t + to.
struct Strip {
  int32_t first, count;
  int32_t from, to;
};

class JoinKeys {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, const JoinAddresses& at, const JoinArgs& args) {
    pipe_ = pipe;
    at_ = at;
    args_ = args;
    group_ = args.heads / args.kvHeads;
    targetLengths_.Init(pipe, at.targetLengths, args.numReqs, 1);
    lengths_.Init(pipe, at.lengths, args.numReqs, 1);
    positions_.Init(pipe, at.positions, 2 * args.numReqs * args.blockRows, 1);
    table_.Init(pipe, at.table, (args.numReqs - 1) * args.tablePitch + args.tableWidth, 1);
    mover_.Init(pipe, args.type);
    rows_.Init(pipe, args.headSize);
    keys_.Init(pipe, kMostStripKeys * args.headSize);
    weights_.Init(pipe, (1 + 2 * kMostStripKeys) * kRepeatFloats);
    rowNumbers_.Init(pipe, kRepeatFloats);
    peaks_.Init(pipe, kRepeatFloats);
    sums_.Init(pipe, kRepeatFloats);
    stored_.Init(pipe, kRepeatFloats + (kMaxPositions + 1) * kUnitFloats);
    mask_ = Allocate<uint8_t>(pipe, 32);
  }

  __aicore__ inline void Run() {
    const int32_t items = args_.numReqs * args_.kvHeads, tile = kRepeatFloats / group_;
    for (int32_t item = FirstItem(items); item < FirstItem(items, 1); ++item) {
      request_ = item / args_.kvHeads;
      kvHead_ = item % args_.kvHeads;
      if (!FindStrips()) continue;
      for (firstRow_ = 0; firstRow_ < args_.blockRows; firstRow_ += tile) {
        numRows_ = Smaller(tile, args_.blockRows - firstRow_);
        Weigh();
        Mix();
      }
    }
  }

 private:
  // False for padding.
  __aicore__ inline bool FindStrips() {
    const int32_t end = lengths_.At(request_), rows = args_.blockRows, window = args_.window;
    if (end <= 0) return false;
    const int32_t anchor = positions_.At(2 * request_ * rows);  // the low half of an int64
    const int32_t certain = Larger(targetLengths_.At(request_) - args_.drafts, 1);
    const int32_t tail = Larger(0, Smaller(end - certain, args_.drafts + rows));
    strips_[0] = {certain, tail, args_.isCausal != 0 ? -anchor : -end, rows};
    // The op has given row i the keys from seen + i on.
    const int32_t seen = certain + args_.drafts + 1 - window, first = Larger(anchor + 1 - window, 0);
    const int32_t edge = Larger(0, Smaller(seen + rows - 1 - first, args_.drafts + rows));
    strips_[1] = {first, window > 0 ? edge : 0, 1 - seen, window - 1 - anchor};
    return true;
  }

  // Weights(0) is the op's share of each row. Those of the strips' keys follow.
  __aicore__ inline void Weigh() {
    const int32_t count = 1 + strips_[0].count + strips_[1].count;
    weights_.Part(0, count * kRepeatFloats).SetAll(0);
    LoadLogSums();
    mover_.Load(rows_.Resized(numRows_ * group_), OwnRows(at_.query, args_.queryPitch));
    peaks_.SetSum(Weights(0), 0);
    for (int32_t own = 0, next = 1; own < 2; ++own) {
      const Strip& strip = strips_[own];
      LoadStrip(at_.keys, strip);
      for (int32_t key = 0; key < strip.count; ++key, ++next) {
        rows_.Dot(Key(key), Weights(next));
        Weights(next).Times(args_.scale);
        Hide(Weights(next), strip.first + key + strip.from, strip.first + key + strip.to);
        peaks_.AtLeast(Weights(next));
      }
    }
    sums_.SetAll(0);
    for (int32_t at = 0; at < count; ++at) sums_.Add(Weights(at).ExpBelow(peaks_));
    for (int32_t at = 0; at < count; ++at) Weights(at).DivideBy(sums_);
  }

  __aicore__ inline void Mix() {
    const Runs attended = OwnRows(at_.attended, args_.heads * args_.headSize);
    const Floats& rows = rows_.Resized(numRows_ * group_);
    mover_.Load(rows, attended);
    rows_.Scale(Weights(0));
    for (int32_t own = 0, next = 1; own < 2; ++own) {
      LoadStrip(at_.values, strips_[own]);
      for (int32_t key = 0; key < strips_[own].count; ++key, ++next) {
        rows_.AddWeighted(Key(key), Weights(next));
      }
    }
    mover_.Store(attended, rows);
  }

  // From the rows before `from`, and those after `to`.
  __aicore__ inline void Hide(const Floats& scores, int32_t from, int32_t to) const {
    if (from > firstRow_) {
      rowNumbers_.Compare(AscendC::CMPMODE::GE, static_cast<float>(from), mask_);
      scores.SetWhere(mask_, scores, RuledOut());
    }
    if (to < firstRow_ + numRows_ - 1) {
      rowNumbers_.Compare(AscendC::CMPMODE::LE, static_cast<float>(to), mask_);
      scores.SetWhere(mask_, scores, RuledOut());
    }
  }

  // A copy pads each row's few values to whole units, so the scalar unit closes the gaps.
  __aicore__ inline void LoadLogSums() {
    AscendC::GlobalTensor<float> all;
    Attach(all, at_.logSums, args_.numReqs * args_.blockRows * args_.heads);
    const uint32_t bytes = group_ * 4, gap = (args_.heads - group_) * 4;
    rowNumbers_.SetAll(0);
    Order<AscendC::HardEvent::S_MTE2>(pipe_);
    AscendC::DataCopyPad(stored_.lanes, all[Row() * args_.heads + kvHead_ * group_],
                         {static_cast<uint16_t>(numRows_), bytes, gap, 0, 0},
                         AscendC::DataCopyPadExtParams<float>{false, 0, 0, 0});
    Order<AscendC::HardEvent::MTE2_S>(pipe_);
    Order<AscendC::HardEvent::V_S>(pipe_);
    const int32_t padded = (group_ + kUnitFloats - 1) / kUnitFloats * kUnitFloats;
    for (int32_t row = 0, lane = 0; row < numRows_; ++row) {
      for (int32_t head = 0; head < group_; ++head, ++lane) {
        weights_.lanes.SetValue(lane, stored_.lanes.GetValue(row * padded + head));
        rowNumbers_.lanes.SetValue(lane, static_cast<float>(firstRow_ + row));
      }
    }
    Order<AscendC::HardEvent::S_V>(pipe_);
  }

  // One copy for each block of the cache.
  __aicore__ inline void LoadStrip(GM_ADDR cache, const Strip& strip) {
    const int32_t size = args_.headSize, pitch = args_.kvHeads * size;
    for (int32_t done = 0; done < strip.count;) {
      const int32_t token = strip.first + done, offset = token % args_.blockSize;
      const int32_t count = Smaller(strip.count - done, args_.blockSize - offset);
      const int64_t block = table_.At(request_ * args_.tablePitch + token / args_.blockSize);
      const int64_t start = block * args_.blockPitch + offset * pitch + kvHead_ * size;
      mover_.Load(Key(done), {cache + start * mover_.Bytes(), count, size, pitch});
      done += count;
    }
  }

  __aicore__ inline Runs OwnRows(GM_ADDR rows, int32_t pitch) const {
    const int32_t length = group_ * args_.headSize;
    const int64_t start = int64_t{Row()} * pitch + kvHead_ * length;
    return {rows + start * mover_.Bytes(), numRows_, length, pitch};
  }

  __aicore__ inline int32_t Row() const { return request_ * args_.blockRows + firstRow_; }
  __aicore__ inline Floats Key(int32_t at) const {
    return keys_.Part(at * args_.headSize, args_.headSize);
  }
  __aicore__ inline Floats Weights(int32_t at) const {
    return weights_.Part(at * kRepeatFloats, kRepeatFloats);
  }

  AscendC::TPipe* pipe_;
  JoinAddresses at_;
  JoinArgs args_;
  int32_t group_;                                  // heads for each KV head
  int32_t request_, kvHead_, firstRow_, numRows_;  // the tile in hand
  Strip strips_[2];                                // the tail and the edge
  Reader targetLengths_, lengths_, positions_, table_;
  HeadMover mover_;
  HeadRows rows_;
  Floats keys_, stored_;
  Floats weights_, rowNumbers_, peaks_, sums_;  // a lane for each row and head of the tile
  Mask mask_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void join_keys(
    GM_ADDR query, GM_ADDR keys, GM_ADDR values, GM_ADDR table, GM_ADDR targetLengths,
    GM_ADDR lengths, GM_ADDR positions, GM_ADDR logSums, GM_ADDR attended, int32_t numReqs,
    int32_t blockRows, int32_t drafts, int32_t heads, int32_t kvHeads, int32_t headSize,
    int32_t type, int32_t queryPitch, int32_t blockSize, int32_t blockPitch, int32_t tableWidth,
    int32_t tablePitch, int32_t window, int32_t isCausal, float scale) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::JoinKeys kernel;
  kernel.Init(&pipe,
              {query, keys, values, table, targetLengths, lengths, positions, logSums, attended},
              {numReqs, blockRows, drafts, heads, kvHeads, headSize, type, queryPitch, blockSize,
               blockPitch, tableWidth, tablePitch, window, isCausal, scale});
  kernel.Run();
}
