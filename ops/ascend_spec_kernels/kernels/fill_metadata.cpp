// From the plan and the verdict: every draft position's sequence lengths, positions, KV slots,
// block table and visible keys, and position 0's shifted ids and sample rows.
//
// It runs inside the graph, so all that varies between steps is read from device memory.
// Each core takes some consecutive requests, through all positions. Whatever grows with the context
// or with a prompt is copied or computed as vectors. The scalar unit has a few values a request.
#include "first_rows.h"

namespace ascend_spec {

constexpr int32_t kTableTile = 4096;  // entries of a block table in one copy

class FillMetadata {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR nextIds, GM_ADDR rejected,
                              GM_ADDR targetIds, GM_ADDR sourceTable, GM_ADDR seqLens,
                              GM_ADDR inputIds, GM_ADDR sampleRows, GM_ADDR sampleSources,
                              GM_ADDR positions, GM_ADDR slots, GM_ADDR blockTables,
                              GM_ADDR visibleKeys, GM_ADDR exactRows, const MetadataArgs& args) {
    args_ = args;
    begin_ = FirstItem(args.numReqs);
    end_ = FirstItem(args.numReqs, 1);
    const int32_t own = end_ - begin_;
    const int32_t perPosition = args.numPositions * args.maxReqs;
    const int32_t rows = args.numPositions * args.maxRows;

    header_.Init(pipe, plan, 1, 1);
    plan_.Init(pipe, plan, (1 + args.numReqs) * kPlanFields, own * kPlanFields);
    seqLens_.Init(pipe, seqLens, perPosition, own);
    nextIds_.Init(pipe, nextIds, args.numReqs, own);
    rejected_.Init(pipe, rejected, args.numReqs, own);
    blockIds_.Init(pipe, sourceTable, args.numReqs * args.tableWidth, 1);
    sampleRows_.Init(pipe, sampleRows, args.numReqs, own);
    sampleSources_.Init(pipe, sampleSources, args.numReqs, own);
    positions_.Init(pipe, positions, rows, own);
    slots_.Init(pipe, slots, rows * args.pcpSize, own * args.pcpSize);
    visibleKeys_.Init(pipe, visibleKeys, perPosition * VerifyRows(), own * VerifyRows());
    exactRows_.Init(pipe, exactRows, perPosition, own);

    firstRows_.Init(pipe, targetIds, sourceTable, inputIds, positions, slots, args);
    Attach(sourceTable_, sourceTable, args.numReqs * args.tableWidth);
    Attach(blockTables_, blockTables, perPosition * args.tableWidth);
    blocks_.Init(pipe, Smaller(kTableTile, args.tableWidth));
  }

  __aicore__ inline void Run() {
    liveReqs_ = Smaller(header_.At(0), args_.numReqs);
    if (liveReqs_ <= 0 && begin_ == 0) firstRows_.PadFrom(0);
    for (int32_t index = begin_; index < end_; ++index) {
      const Request request = RequestAt(index);
      if (index < liveReqs_) {
        FillFirstPosition(index, request);
        FillBlockTables(index, request);
      } else {
        FillPadding(index);
      }
      FillFirstKeys(index, request);
    }
    // Position by position, so that the values of each leave in one copy.
    for (int32_t position = 1; position < args_.numPositions; ++position) {
      for (int32_t index = begin_; index < end_; ++index) {
        const int32_t length = LaterLength(position, index);
        if (index < liveReqs_) seqLens_.Put(position * args_.maxReqs + index, length);
        FillLaterRow(position, index, length);
        FillLaterKeys(position, index, length);
      }
    }
    seqLens_.Flush();
    sampleRows_.Flush();
    sampleSources_.Flush();
    positions_.Flush();
    slots_.Flush();
    visibleKeys_.Flush();
    exactRows_.Flush();
  }

 private:
  __aicore__ inline void FillFirstPosition(int32_t index, const Request& request) {
    seqLens_.Put(index, request.computed + request.scheduled);
    const int32_t lastAccepted = request.scheduled - 1 - rejected_.At(index);
    firstRows_.Write(index, request, request.computed, lastAccepted, nextIds_.At(index));
    if (index == liveReqs_ - 1) firstRows_.PadFrom(request.rowStart + LocalRows(request));
    FillSampleRow(index, request, lastAccepted);
  }

  // A padding request reads block 0, which is no one's.
  __aicore__ inline void FillPadding(int32_t index) {
    sampleRows_.Put(index, 0);
    sampleSources_.Put(index, 0);
    blocks_.SetAll(0, 1);
    for (int32_t position = 0; position < args_.numPositions; ++position) {
      blocks_.Store(blockTables_[TableRow(position, index)]);
    }
  }

  // The row to draft from, and where it lies once every rank's sampled rows are gathered.
  __aicore__ inline void FillSampleRow(int32_t index, const Request& request, int32_t offset) {
    int32_t owner = 0;
    int32_t row = offset;
    if (request.halfRows > 0) {
      const int32_t chunk = offset / request.halfRows;
      const bool inTail = chunk >= args_.pcpSize;
      owner = inTail ? 2 * args_.pcpSize - 1 - chunk : chunk;
      row = offset % request.halfRows + (inTail ? request.halfRows : 0);
    }
    sampleRows_.Put(index, request.rowStart + row);
    sampleSources_.Put(index, owner * args_.numReqs + index);
  }

  // Later positions run one row a request: the last token of its sequence.
  __aicore__ inline void FillLaterRow(int32_t position, int32_t index, int32_t length) {
    const int32_t row = position * args_.maxRows + index;
    positions_.Put(row, Larger(length - 1, 0));
    slots_.Put(row * args_.pcpSize, length > 0 ? Slot(index, length - 1) : kNoSlot);
    for (int32_t gap = 1; gap < args_.pcpSize; ++gap) {
      slots_.Put(row * args_.pcpSize + gap, kNoSlot);
    }
  }

  __aicore__ inline void FillFirstKeys(int32_t index, const Request& request) {
    const int32_t before = request.computed - FirstBlock(0, request) * Span();
    for (int32_t row = 0; row < VerifyRows(); ++row) {
      visibleKeys_.Put(index * VerifyRows() + row, LocalLength(before + row + 1));
    }
  }

  __aicore__ inline void FillLaterKeys(int32_t position, int32_t index, int32_t length) {
    const Request request = RequestAt(index);
    const int32_t bound = KeyBound(position, request);
    const int32_t keys = length > 0 ? length - request.firstBlock * Span() : bound;
    visibleKeys_.Put(position * args_.maxReqs * VerifyRows() + index, LocalLength(keys));
    // Of VerifyRows() causal rows over `bound` keys, the one that sees `keys` of them.
    const int32_t copy = Larger(VerifyRows() - 1 - Larger(bound - keys, 0), 0);
    exactRows_.Put(position * args_.maxReqs + index, index * VerifyRows() + copy);
  }

  // A copy starts at a whole unit of UB, so positions share a load only if they start at one block.
  __aicore__ inline void FillBlockTables(int32_t index, const Request& request) {
    const int32_t apart = FirstBlock(0, request) != request.firstBlock ? 1 : 0;
    CopyBlocks(index, request, 0, apart);
    CopyBlocks(index, request, apart, args_.numPositions);
  }

  // For the positions in [begin, end), the blocks that attention may read. The last has the most.
  __aicore__ inline void CopyBlocks(int32_t index, const Request& request, int32_t begin,
                                    int32_t end) {
    if (begin == end) return;
    const int32_t source = index * args_.tableWidth + FirstBlock(begin, request);
    const int32_t most = BlockCount(end - 1, request);
    for (int32_t done = 0; done < most; done += kTableTile) {
      blocks_.Load(sourceTable_[source + done], Smaller(kTableTile, most - done));
      for (int32_t position = begin; position < end; ++position) {
        const int32_t count = Smaller(kTableTile, BlockCount(position, request) - done);
        if (count > 0) blocks_.Store(blockTables_[TableRow(position, index) + done], count);
      }
    }
  }

  __aicore__ inline int32_t TableRow(int32_t position, int32_t index) const {
    return (position * args_.maxReqs + index) * args_.tableWidth;
  }

  // Keys are counted from the draft window's first block. A prompt chunk's rows reach back before
  // any window, so position 0 has one only to verify.
  __aicore__ inline int32_t FirstBlock(int32_t position, const Request& request) const {
    return position > 0 || request.drafts > 0 ? request.firstBlock : 0;
  }

  // What the CPU can know without the sampler's result (core/key_lengths.py).
  __aicore__ inline int32_t KeyBound(int32_t position, const Request& request) const {
    const int32_t length = request.computed + request.scheduled + position;
    const int32_t skipped = FirstBlock(position, request) * Span();
    return Larger(Smaller(length, args_.maxModelLen) - skipped, VerifyRows());
  }

  __aicore__ inline int32_t BlockCount(int32_t position, const Request& request) const {
    return (KeyBound(position, request) + Span() - 1) / Span();
  }

  __aicore__ inline int32_t VerifyRows() const { return args_.verifyRows; }

  __aicore__ inline int32_t Span() const { return args_.blockSize * args_.world; }

  // How many of a request's first `tokens` this rank stores.
  __aicore__ inline int32_t LocalLength(int32_t tokens) const {
    const int32_t round = args_.interleave * args_.world;
    const int32_t inLastRound = Larger(tokens % round - args_.rank * args_.interleave, 0);
    return tokens / round * args_.interleave + Smaller(inLastRound, args_.interleave);
  }

  // E + j: the tokens that survived verification, and one for each position since. 0 marks padding,
  // and a row that is past the length limit. Neither writes KV.
  __aicore__ inline int32_t LaterLength(int32_t position, int32_t index) {
    if (index >= liveReqs_) return 0;
    const int32_t row = (1 + index) * kPlanFields;
    const int32_t scheduled = plan_.At(row + kComputed) + plan_.At(row + kScheduled);
    const int32_t length = scheduled - rejected_.At(index) + position;
    return length <= args_.maxModelLen ? length : 0;
  }

  __aicore__ inline Request RequestAt(int32_t index) {
    return index < liveReqs_ ? ReadRequest(plan_, index) : Request{};
  }

  // Runs of `interleave` tokens go to the ranks in turn.
  __aicore__ inline int32_t Slot(int32_t index, int32_t token) {
    const int32_t run = token / args_.interleave;
    if (run % args_.world != args_.rank) return kNoSlot;
    const int32_t local = run / args_.world * args_.interleave + token % args_.interleave;
    const int32_t block = blockIds_.At(index * args_.tableWidth + local / args_.blockSize);
    return block * args_.blockSize + local % args_.blockSize;
  }

  MetadataArgs args_;
  int32_t begin_, end_;  // this core's requests
  int32_t liveReqs_;
  Reader header_, plan_, nextIds_, rejected_, blockIds_;
  Writer seqLens_, sampleRows_, sampleSources_, positions_, slots_, visibleKeys_, exactRows_;
  FirstRows firstRows_;
  Ints sourceTable_, blockTables_;
  Lanes blocks_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void fill_metadata(
    GM_ADDR plan, GM_ADDR nextIds, GM_ADDR rejected, GM_ADDR targetIds, GM_ADDR sourceTable,
    GM_ADDR seqLens, GM_ADDR inputIds, GM_ADDR sampleRows, GM_ADDR sampleSources,
    GM_ADDR positions, GM_ADDR slots, GM_ADDR blockTables, GM_ADDR visibleKeys, GM_ADDR exactRows,
    int32_t numRows, int32_t numReqs, int32_t numPositions, int32_t verifyRows, int32_t maxReqs,
    int32_t maxRows, int32_t tableWidth, int32_t numTargetIds, int32_t maxModelLen,
    int32_t blockSize, int32_t world, int32_t rank, int32_t interleave, int32_t pcpSize,
    int32_t pcpRank) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::FillMetadata kernel;
  kernel.Init(&pipe, plan, nextIds, rejected, targetIds, sourceTable, seqLens, inputIds, sampleRows,
              sampleSources, positions, slots, blockTables, visibleKeys, exactRows,
              {numRows, numReqs, numPositions, verifyRows, maxReqs, maxRows, tableWidth,
               numTargetIds, maxModelLen, blockSize, world, rank, interleave, pcpSize, pcpRank});
  kernel.Run();
}
