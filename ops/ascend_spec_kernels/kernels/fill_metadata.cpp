// From the plan and each position's sequence lengths: every draft position's positions, KV slots,
// block table and visible keys, and position 0's shifted ids and sample rows.
//
// It runs inside the graph, so all that varies between steps is read from device memory.
// Cores share the work by draft position, and so never write the same buffer.
#include "request.h"

namespace ascend_spec {

constexpr int32_t kNoSlot = -1;

class FillMetadata {
 public:
  __aicore__ inline void InitInputs(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR seqLens,
                                    GM_ADDR nextIds, GM_ADDR rejected, GM_ADDR targetIds,
                                    GM_ADDR sourceTable, const MetadataArgs& args) {
    args_ = args;
    plan_.Init(pipe, plan, (1 + args.numReqs) * kPlanFields);
    seqLens_.Init(pipe, seqLens, args.numPositions * args.maxReqs);
    nextIds_.Init(pipe, nextIds, args.numReqs);
    rejected_.Init(pipe, rejected, args.numReqs);
    targetIds_.Init(pipe, targetIds, args.numTargetIds);
    sourceTable_.Init(pipe, sourceTable, args.numReqs * args.tableWidth);
  }

  __aicore__ inline void InitOutputs(AscendC::TPipe* pipe, GM_ADDR inputIds, GM_ADDR sampleRows,
                                     GM_ADDR sampleSources, GM_ADDR positions, GM_ADDR slots,
                                     GM_ADDR blockTables, GM_ADDR visibleKeys, GM_ADDR exactRows) {
    inputIds_.Init(pipe, inputIds, args_.numRows);
    sampleRows_.Init(pipe, sampleRows, args_.numReqs);
    sampleSources_.Init(pipe, sampleSources, args_.numReqs);
    positions_.Init(pipe, positions, args_.numPositions * args_.maxRows);
    slots_.Init(pipe, slots, args_.numPositions * args_.maxRows * args_.pcpSize);
    blockTables_.Init(pipe, blockTables, args_.numPositions * args_.maxReqs * args_.tableWidth);
    visibleKeys_.Init(pipe, visibleKeys, args_.numPositions * args_.maxReqs * VerifyRows());
    exactRows_.Init(pipe, exactRows, args_.numPositions * args_.maxReqs);
  }

  __aicore__ inline void Run() {
    liveReqs_ = Smaller(plan_.At(0), args_.numReqs);
    const int32_t cores = static_cast<int32_t>(AscendC::GetBlockNum());
    int32_t position = static_cast<int32_t>(AscendC::GetBlockIdx());
    for (; position < args_.numPositions; position += cores) {
      if (position == 0) {
        FillFirstPosition();
      } else {
        FillLaterPosition(position);
      }
      for (int32_t index = 0; index < args_.numReqs; ++index) FillKeys(position, index);
    }
    inputIds_.Flush();
    sampleRows_.Flush();
    sampleSources_.Flush();
    positions_.Flush();
    slots_.Flush();
    blockTables_.Flush();
    visibleKeys_.Flush();
    exactRows_.Flush();
  }

 private:
  // Position 0 runs the target's rows.
  __aicore__ inline void FillFirstPosition() {
    int32_t end = 0;
    for (int32_t index = 0; index < liveReqs_; ++index) {
      const Request request = ReadRequest(plan_, index);
      const int32_t start = SeqLen(0, index) - request.scheduled;
      const int32_t lastAccepted = request.scheduled - 1 - rejected_.At(index);
      FillRows(index, request, start, lastAccepted);
      FillFirstSlots(index, request, start);
      FillSampleRow(index, request, lastAccepted);
      end = request.rowStart + LocalRows(request);
    }
    inputIds_.Fill(end, args_.numRows, 0);
    positions_.Fill(end, args_.numRows, 0);
    slots_.Fill(end * args_.pcpSize, args_.numRows * args_.pcpSize, kNoSlot);
    sampleRows_.Fill(liveReqs_, args_.numReqs, 0);
    sampleSources_.Fill(liveReqs_, args_.numReqs, 0);
  }

  __aicore__ inline void FillRows(int32_t index, const Request& request, int32_t start,
                                  int32_t lastAccepted) {
    const int32_t next = nextIds_.At(index);
    for (int32_t row = 0; row < LocalRows(request); ++row) {
      const int32_t offset = OffsetOfRow(request, row);
      const int32_t id =
          offset < lastAccepted ? targetIds_.At(request.tokenStart + offset + 1) : next;
      inputIds_.Put(request.rowStart + row, Larger(id, 0));  // -1 stands for an absent draft
      positions_.Put(request.rowStart + row, offset < request.scheduled ? start + offset : 0);
    }
  }

  // A request has pcpSize slots for each local row. The keys of a split prefill are gathered from
  // all ranks, so its slots cover the whole padded chunk. Other rows use every pcpSize-th slot.
  __aicore__ inline void FillFirstSlots(int32_t index, const Request& request, int32_t start) {
    const int32_t first = request.rowStart * args_.pcpSize;
    const int32_t stride = request.halfRows > 0 ? 1 : args_.pcpSize;
    for (int32_t offset = 0; offset < request.scheduled; ++offset) {
      PutSlot(first + offset * stride, stride, Slot(index, start + offset));
    }
    slots_.Fill(first + request.scheduled * stride, first + LocalRows(request) * args_.pcpSize,
                kNoSlot);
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
  __aicore__ inline void FillLaterPosition(int32_t position) {
    const int32_t first = position * args_.maxRows;
    for (int32_t index = 0; index < args_.numReqs; ++index) {
      const int32_t length = SeqLen(position, index);
      positions_.Put(first + index, Larger(length - 1, 0));
      PutSlot((first + index) * args_.pcpSize, args_.pcpSize,
              length > 0 ? Slot(index, length - 1) : kNoSlot);
    }
  }

  // Which keys a request's attention reads. Counts start at the draft window's first block.
  __aicore__ inline void FillKeys(int32_t position, int32_t index) {
    const bool live = index < liveReqs_;
    const Request request = live ? ReadRequest(plan_, index) : Request{};
    // A prompt chunk's rows reach back before any window, so position 0 has one only to verify.
    const int32_t firstBlock = position > 0 || request.drafts > 0 ? request.firstBlock : 0;
    const int32_t skipped = firstBlock * Span();
    const int32_t length = request.computed + request.scheduled;
    // What the host can know without the sampler's result (core/key_lengths.py).
    const int32_t bound =
        Larger(Smaller(length + position, args_.maxModelLen) - skipped, VerifyRows());
    FillBlockTable(position, index, firstBlock, live ? (bound + Span() - 1) / Span() : 0);

    const int32_t first = position * args_.maxReqs * VerifyRows();
    if (position == 0) {
      for (int32_t row = 0; row < VerifyRows(); ++row) {
        const int32_t keys = request.computed + row + 1 - skipped;
        visibleKeys_.Put(first + index * VerifyRows() + row, LocalLength(keys));
      }
      return;
    }
    const int32_t keys = SeqLen(position, index) > 0 ? SeqLen(position, index) - skipped : bound;
    visibleKeys_.Put(first + index, LocalLength(keys));
    // Of VerifyRows() causal rows over `bound` keys, the one that sees `keys` of them.
    const int32_t copy = Larger(VerifyRows() - 1 - Larger(bound - keys, 0), 0);
    exactRows_.Put(position * args_.maxReqs + index, index * VerifyRows() + copy);
  }

  // Copies only the blocks that attention may read. An idle row reads block 0, which is no one's.
  __aicore__ inline void FillBlockTable(int32_t position, int32_t index, int32_t firstBlock,
                                        int32_t blocks) {
    const int32_t row = (position * args_.maxReqs + index) * args_.tableWidth;
    if (blocks == 0) blockTables_.Put(row, 0);
    for (int32_t block = 0; block < blocks; ++block) {
      blockTables_.Put(row + block, sourceTable_.At(index * args_.tableWidth + firstBlock + block));
    }
  }

  __aicore__ inline int32_t VerifyRows() const { return args_.numPositions + 1; }

  __aicore__ inline int32_t Span() const { return args_.blockSize * args_.world; }

  // How many of a request's first `tokens` this rank stores.
  __aicore__ inline int32_t LocalLength(int32_t tokens) const {
    const int32_t round = args_.interleave * args_.world;
    const int32_t inLastRound = Larger(tokens % round - args_.rank * args_.interleave, 0);
    return tokens / round * args_.interleave + Smaller(inLastRound, args_.interleave);
  }

  __aicore__ inline int32_t SeqLen(int32_t position, int32_t index) {
    return index < liveReqs_ ? seqLens_.At(position * args_.maxReqs + index) : 0;
  }

  __aicore__ inline int32_t LocalRows(const Request& request) const {
    return request.halfRows > 0 ? 2 * request.halfRows : request.scheduled;
  }

  // A split prefill is cut into 2 * pcpSize chunks. A rank takes one from each end.
  __aicore__ inline int32_t OffsetOfRow(const Request& request, int32_t row) const {
    const int32_t half = request.halfRows;
    if (row < half || half == 0) return args_.pcpRank * half + row;
    return (2 * args_.pcpSize - 1 - args_.pcpRank) * half + row - half;
  }

  // Runs of `interleave` tokens go to the ranks in turn.
  __aicore__ inline int32_t Slot(int32_t index, int32_t token) {
    const int32_t run = token / args_.interleave;
    if (run % args_.world != args_.rank) return kNoSlot;
    const int32_t local = run / args_.world * args_.interleave + token % args_.interleave;
    const int32_t block = sourceTable_.At(index * args_.tableWidth + local / args_.blockSize);
    return block * args_.blockSize + local % args_.blockSize;
  }

  __aicore__ inline void PutSlot(int32_t at, int32_t stride, int32_t slot) {
    slots_.Put(at, slot);
    slots_.Fill(at + 1, at + stride, kNoSlot);
  }

  MetadataArgs args_;
  int32_t liveReqs_;
  Reader<int32_t> plan_, seqLens_, nextIds_, rejected_, targetIds_, sourceTable_;
  Writer<int32_t> inputIds_, sampleRows_, sampleSources_, positions_, slots_, blockTables_;
  Writer<int32_t> visibleKeys_, exactRows_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void fill_metadata(
    GM_ADDR plan, GM_ADDR seqLens, GM_ADDR nextIds, GM_ADDR rejected, GM_ADDR targetIds,
    GM_ADDR sourceTable, GM_ADDR inputIds, GM_ADDR sampleRows, GM_ADDR sampleSources,
    GM_ADDR positions, GM_ADDR slots, GM_ADDR blockTables, GM_ADDR visibleKeys, GM_ADDR exactRows,
    int32_t numRows, int32_t numReqs, int32_t numPositions, int32_t maxReqs, int32_t maxRows,
    int32_t tableWidth, int32_t numTargetIds, int32_t maxModelLen, int32_t blockSize, int32_t world,
    int32_t rank, int32_t interleave, int32_t pcpSize, int32_t pcpRank) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::FillMetadata kernel;
  kernel.InitInputs(&pipe, plan, seqLens, nextIds, rejected, targetIds, sourceTable,
                    {numRows, numReqs, numPositions, maxReqs, maxRows, tableWidth, numTargetIds,
                     maxModelLen, blockSize, world, rank, interleave, pcpSize, pcpRank});
  kernel.InitOutputs(&pipe, inputIds, sampleRows, sampleSources, positions, slots, blockTables,
                     visibleKeys, exactRows);
  kernel.Run();
}

void ascend_spec::LaunchFillMetadata(uint32_t cores, void* stream, const MetadataBuffers& at,
                                     MetadataArgs args) {
  ASCEND_SPEC_LAUNCH(fill_metadata, cores, stream, at.plan, at.seqLens, at.nextIds, at.rejected,
                     at.targetIds, at.sourceTable, at.inputIds, at.sampleRows, at.sampleSources,
                     at.positions, at.slots, at.blockTables, at.visibleKeys, at.exactRows,
                     args.numRows, args.numReqs, args.numPositions, args.maxReqs, args.maxRows,
                     args.tableWidth, args.numTargetIds, args.maxModelLen, args.blockSize,
                     args.world, args.rank, args.interleave, args.pcpSize, args.pcpRank);
}
