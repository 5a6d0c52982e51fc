// The verdict from the sampler's output: each request's next token, and its valid and rejected
// counts.
//
// It runs before the graph, because the runner starts copying the counts to the CPU at once.
// Each request is a vector lane, and the cores take batches of requests in turn.
#include "lanes.h"
#include "launch.h"

namespace ascend_spec {

class AcceptTokens {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR sampled, GM_ADDR nextIds,
                              GM_ADDR validCounts, GM_ADDR rejected, const AcceptArgs& args) {
    args_ = args;
    Attach(plan_, plan, (1 + args.numReqs) * kPlanFields);
    Attach(sampled_, sampled, args.numReqs * args.sampledWidth);
    Attach(nextIdsOut_, nextIds, args.numReqs);
    Attach(validCountsOut_, validCounts, args.numReqs);
    Attach(rejectedOut_, rejected, args.numReqs);

    const int32_t lanes = Smaller(kBatch, args.numReqs);
    rowOffsets_.InitCounting(pipe, lanes);
    rowOffsets_.Multiply(kUnitInts * kIntBytes);
    rows_.Init(pipe, lanes * kUnitInts);
    next_.Init(pipe, lanes);
    valid_.Init(pipe, lanes);
    rejected_.Init(pipe, lanes);
    allValid_.Init(pipe, lanes);
    token_.Init(pipe, lanes);
    scratch_.Init(pipe, lanes);
  }

  __aicore__ inline void Run() {
    const int32_t stride = static_cast<int32_t>(AscendC::GetBlockNum()) * kBatch;
    first_ = static_cast<int32_t>(AscendC::GetBlockIdx()) * kBatch;
    for (; first_ < args_.numReqs; first_ += stride) {
      count_ = Smaller(kBatch, args_.numReqs - first_);
      ReadPlan();
      Verify();
      next_.Store(nextIdsOut_[first_]);
      valid_.StoreAsInt64(validCountsOut_[first_], rows_);
      rejected_.Store(rejectedOut_[first_]);
    }
  }

 private:
  // Leaves the number of drafts in rejected_, and a prompt's known token, or -1, in next_.
  __aicore__ inline void ReadPlan() {
    static_assert(kPlanFields == kUnitInts, "a row of the plan must be one unit of UB");
    rows_.Load(plan_[(1 + first_) * kPlanFields], count_ * kPlanFields);
    Column(kDrafts, rejected_);
    Column(kKnownNext, next_);
  }

  __aicore__ inline void Verify() {
    allValid_.SetIsBelow(next_, 0);  // the sampler's row for an unfinished prompt means nothing
    next_.AtLeast(0);
    valid_.SetAll(0, count_);
    const int32_t width = args_.sampledWidth;
    for (int32_t column = 0; column < width; ++column) {
      if (column % kUnitInts == 0) {
        const int32_t columns = Smaller(kUnitInts, width - column);
        rows_.LoadRows(sampled_[first_ * width + column], count_, columns, width);
      }
      Column(column % kUnitInts, token_);
      valid_.Add(allValid_.KeepWithin(token_, args_.vocabSize, scratch_));
      next_.Add(token_.AtLeast(0).Subtract(next_).Multiply(allValid_));  // the token, if valid
    }
    rejected_.Add(1).Subtract(valid_).AtLeast(0).Multiply(scratch_.SetSmaller(valid_, 1));
  }

  __aicore__ inline Lanes& Column(int32_t column, Lanes& into) {
    return into.SetGathered(rows_, scratch_.SetSum(rowOffsets_, column * kIntBytes, count_));
  }

  AcceptArgs args_;
  int32_t first_, count_;  // the batch
  Ints plan_, sampled_, nextIdsOut_, rejectedOut_;
  AscendC::GlobalTensor<int64_t> validCountsOut_;
  Lanes rows_, rowOffsets_;  // a unit for each request, and where each starts, in bytes
  Lanes next_, valid_, rejected_, token_, scratch_;
  Lanes allValid_;  // 1 while every token of the row has been valid
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void accept_tokens(
    GM_ADDR plan, GM_ADDR sampled, GM_ADDR nextIds, GM_ADDR validCounts, GM_ADDR rejected,
    int32_t numReqs, int32_t sampledWidth, int32_t vocabSize) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::AcceptTokens kernel;
  kernel.Init(&pipe, plan, sampled, nextIds, validCounts, rejected,
              {numReqs, sampledWidth, vocabSize});
  kernel.Run();
}
