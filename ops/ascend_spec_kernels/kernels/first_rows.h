// Position 0's ids, positions and slots. It runs the target's rows, of which a prompt has
// thousands, so each row is a vector lane.
#pragma once

#include "lanes.h"
#include "request.h"

namespace ascend_spec {

constexpr int32_t kNoSlot = -1;

class FirstRows {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR targetIds, GM_ADDR sourceTable,
                              GM_ADDR inputIds, GM_ADDR positions, GM_ADDR slots,
                              const MetadataArgs& args) {
    args_ = args;
    Attach(targetIds_, targetIds, args.numTargetIds);
    Attach(sourceTable_, sourceTable, args.numReqs * args.tableWidth);
    Attach(inputIds_, inputIds, args.numRows);
    Attach(positions_, positions, args.numRows);
    Attach(slots_, slots, args.numRows * args.pcpSize);
    tile_ = Smaller(kDivideRange, args.numRows * args.pcpSize);
    counting_.InitCounting(pipe, tile_);
    values_.Init(pipe, tile_);
    scratch_.Init(pipe, tile_);
    stored_.Init(pipe, tile_);
    token_.Init(pipe, tile_);
    run_.Init(pipe, tile_);
    block_.Init(pipe, tile_);
  }

  // `start` is the place of the request's first scheduled token in its sequence.
  __aicore__ inline void Write(int32_t index, const Request& request, int32_t start,
                               int32_t lastAccepted, int32_t next) {
    // A split prefill is cut into 2 * pcpSize chunks. A rank takes one from each end.
    const int32_t halfRows = request.halfRows;
    const int32_t rows = halfRows > 0 ? halfRows : request.scheduled;
    for (int32_t part = 0; part < (halfRows > 0 ? 2 : 1); ++part) {
      const int32_t chunk = part == 0 ? args_.pcpRank : 2 * args_.pcpSize - 1 - args_.pcpRank;
      const int32_t row = request.rowStart + part * halfRows;
      const int32_t offset = chunk * halfRows;
      const int32_t shifted = Larger(Smaller(lastAccepted - offset, rows), 0);
      CopyIds(row, request.tokenStart + offset + 1, shifted);
      Fill(inputIds_, row + shifted, row + rows, Larger(next, 0));
      const int32_t real = Larger(Smaller(request.scheduled - offset, rows), 0);
      WritePositions(row, start + offset, real);
      Fill(positions_, row + real, row + rows, 0);
    }
    WriteSlots(index, request, start);
  }

  __aicore__ inline void PadFrom(int32_t row) {
    Fill(inputIds_, row, args_.numRows, 0);
    Fill(positions_, row, args_.numRows, 0);
    Fill(slots_, row * args_.pcpSize, args_.numRows * args_.pcpSize, kNoSlot);
  }

 private:
  __aicore__ inline void Fill(const Ints& to, int32_t begin, int32_t end, int32_t value) {
    for (int32_t at = begin; at < end; at += tile_) {
      values_.SetAll(value, Smaller(tile_, end - at)).Store(to[at]);
    }
  }

  __aicore__ inline void CopyIds(int32_t row, int32_t token, int32_t count) {
    for (int32_t done = 0; done < count; done += tile_) {
      values_.Load(targetIds_[token + done], Smaller(tile_, count - done));
      values_.AtLeast(0).Store(inputIds_[row + done]);  // -1 stands for an absent draft
    }
  }

  __aicore__ inline void WritePositions(int32_t row, int32_t first, int32_t count) {
    for (int32_t done = 0; done < count; done += tile_) {
      values_.SetSum(counting_, first + done, Smaller(tile_, count - done));
      values_.Store(positions_[row + done]);
    }
  }

  // A request has pcpSize slots for each local row. The keys of a split prefill are gathered from
  // all ranks, so its slots cover the whole padded chunk. Other rows use every pcpSize-th slot.
  __aicore__ inline void WriteSlots(int32_t index, const Request& request, int32_t start) {
    const int32_t first = request.rowStart * args_.pcpSize;
    const int32_t stride = request.halfRows > 0 ? 1 : args_.pcpSize;
    const int32_t used = request.scheduled * stride;
    for (int32_t done = 0; done < used; done += tile_) {
      const int32_t count = Smaller(tile_, used - done);
      Divide(values_.SetSum(counting_, done, count), done, stride, token_);
      token_.Add(start);
      stored_.SetIsBelow(values_, 1);
      SlotsOfTokens(index, start + done / stride, start + (done + count - 1) / stride);
      values_.Add(-kNoSlot).Multiply(stored_).Add(kNoSlot).Store(slots_[first + done]);
    }
    Fill(slots_, first + used, first + LocalRows(request) * args_.pcpSize, kNoSlot);
  }

  // Puts in values_ the slots of token_, which runs from `least` to `most`, and clears stored_ for
  // other ranks' tokens. In each round, every rank in turn gets a run of `interleave` tokens.
  __aicore__ inline void SlotsOfTokens(int32_t index, int32_t least, int32_t most) {
    const int32_t round = args_.interleave * args_.world;
    const int32_t span = args_.blockSize * args_.world;
    Divide(token_, least, round, run_);  // run_ counts this rank's runs
    token_.Add(-args_.rank * args_.interleave);  // now its place in this rank's run
    stored_.KeepWithin(token_, args_.interleave, scratch_);
    Divide(run_, least / round, args_.blockSize / args_.interleave, block_);  // now within a block

    const int32_t firstBlock = least / span;
    const int32_t blocks = most / span - firstBlock + 1;
    scratch_.Load(sourceTable_[index * args_.tableWidth + firstBlock], blocks);
    values_.SetGathered(scratch_, block_.Add(-firstBlock).Multiply(kIntBytes));
    values_.Multiply(args_.blockSize);
    values_.Add(run_.Multiply(args_.interleave)).Add(token_);
  }

  // Leaves the remainder in x, whose smallest lane is `least`.
  __aicore__ inline void Divide(Lanes& x, int32_t least, int32_t divisor, Lanes& quotient) {
    quotient.SetQuotient(x, least, divisor);
    x.Subtract(scratch_.SetProduct(quotient, divisor));
  }

  MetadataArgs args_;
  int32_t tile_;  // lanes at a time
  Ints targetIds_, sourceTable_, inputIds_, positions_, slots_;
  Lanes counting_, values_, scratch_;
  Lanes stored_;  // 1 where the lane is a token whose KV this rank stores
  Lanes token_, run_, block_;
};

}  // namespace ascend_spec
