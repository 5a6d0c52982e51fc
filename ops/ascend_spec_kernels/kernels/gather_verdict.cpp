// The verdict from a runner that has already stored it by slot: each request's next token, its
// rejected count and its slot, in the order of the batch.
//
// All that it reads lies at fixed addresses, so it can be a graph's first task. Each core takes
// some consecutive requests.
#include "request.h"

namespace ascend_spec {

class GatherVerdict {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR lengths, GM_ADDR kept,
                              GM_ADDR lastIds, GM_ADDR promptIds, GM_ADDR nextIds, GM_ADDR rejected,
                              GM_ADDR slots, const VerdictArgs& args) {
    numReqs_ = args.numReqs;
    begin_ = FirstItem(args.numReqs);
    end_ = FirstItem(args.numReqs, 1);
    const int32_t own = end_ - begin_;

    header_.Init(pipe, plan, 1, 1);
    plan_.Init(pipe, plan, (1 + args.numReqs) * kPlanFields, own * kPlanFields);
    slotsIn_.Init(pipe, plan, SlotIndex(args.numReqs, args.numReqs), own);
    lengths_.Init(pipe, lengths, args.numReqs, own);
    kept_.Init(pipe, kept, args.numSlots, 1);
    lastIds_.Init(pipe, lastIds, 2 * args.numSlots, 1);
    promptIds_.Init(pipe, promptIds, args.numSlots, 1);
    nextIds_.Init(pipe, nextIds, args.numReqs, own);
    rejected_.Init(pipe, rejected, args.numReqs, own);
    slots_.Init(pipe, slots, args.numReqs, own);
  }

  __aicore__ inline void Run() {
    const int32_t live = Smaller(header_.At(0), numReqs_);
    for (int32_t index = begin_; index < end_; ++index) {
      const int32_t slot = index < live ? slotsIn_.At(SlotIndex(live, index)) : -1;
      slots_.Put(index, slot);
      if (slot < 0) continue;
      const bool inPrompt = plan_.At((1 + index) * kPlanFields + kKnownNext) >= 0;
      // An id is the low half of its int64.
      nextIds_.Put(index, inPrompt ? promptIds_.At(slot) : lastIds_.At(2 * slot));
      rejected_.Put(index, inPrompt ? 0 : lengths_.At(index) - kept_.At(slot));
    }
    nextIds_.Flush();
    rejected_.Flush();
    slots_.Flush();
  }

 private:
  int32_t numReqs_;
  int32_t begin_, end_;  // this core's requests
  Reader header_, plan_, slotsIn_, lengths_, kept_, lastIds_, promptIds_;
  Writer nextIds_, rejected_, slots_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void gather_verdict(
    GM_ADDR plan, GM_ADDR lengths, GM_ADDR kept, GM_ADDR lastIds, GM_ADDR promptIds,
    GM_ADDR nextIds, GM_ADDR rejected, GM_ADDR slots, int32_t numReqs, int32_t numSlots) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::GatherVerdict kernel;
  kernel.Init(&pipe, plan, lengths, kept, lastIds, promptIds, nextIds, rejected, slots,
              {numReqs, numSlots});
  kernel.Run();
}
