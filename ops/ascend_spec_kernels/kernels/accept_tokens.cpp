// From the sampler's output: each request's next token, its valid and rejected counts, and its
// sequence length at every draft position.
//
// It runs before the graph, because the runner starts copying the counts to the host at once.
#include "request.h"

namespace ascend_spec {

class AcceptTokens {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR sampled, GM_ADDR nextIds,
                              GM_ADDR validCounts, GM_ADDR rejected, GM_ADDR seqLens,
                              const AcceptArgs& args) {
    args_ = args;
    plan_.Init(pipe, plan, (1 + args.numReqs) * kPlanFields);
    sampled_.Init(pipe, sampled, args.numReqs * args.sampledWidth);
    nextIds_.Init(pipe, nextIds, args.numReqs);
    validCounts_.Init(pipe, validCounts, args.numReqs);
    rejected_.Init(pipe, rejected, args.numReqs);
    seqLens_.Init(pipe, seqLens, args.numPositions * args.maxReqs);
  }

  __aicore__ inline void Run() {
    for (int32_t first = 0; first < args_.numReqs; first += kWindow) {
      RunBatch(first, Smaller(kWindow, args_.numReqs - first));
    }
    nextIds_.Flush();
    validCounts_.Flush();
    rejected_.Flush();
    seqLens_.Flush();
  }

 private:
  // In batches, so that each position's lengths leave in one copy.
  __aicore__ inline void RunBatch(int32_t first, int32_t count) {
    int32_t accepted[kWindow];  // tokens that survived verification
    for (int32_t i = 0; i < count; ++i) {
      const Request request = ReadRequest(plan_, first + i);
      const int32_t length = request.computed + request.scheduled;
      accepted[i] = length - Verify(first + i, request);
      seqLens_.Put(first + i, length);
    }
    for (int32_t position = 1; position < args_.numPositions; ++position) {
      for (int32_t i = 0; i < count; ++i) {
        const int32_t length = accepted[i] + position;
        // 0 marks a row past the length limit: it writes no KV.
        seqLens_.Put(position * args_.maxReqs + first + i,
                     length <= args_.maxModelLen ? length : 0);
      }
    }
  }

  // Writes the next token and the counts, and returns the number of rejected drafts.
  __aicore__ inline int32_t Verify(int32_t index, const Request& request) {
    int32_t valid = 0;
    int32_t next = Larger(request.knownNext, 0);
    while (request.knownNext < 0 && valid < args_.sampledWidth) {
      const int32_t token = sampled_.At(index * args_.sampledWidth + valid);
      if (token < 0 || token >= args_.vocabSize) break;
      next = token;
      ++valid;
    }
    const int32_t rejected = valid > 0 ? Larger(request.drafts + 1 - valid, 0) : 0;
    nextIds_.Put(index, next);
    validCounts_.Put(index, valid);
    rejected_.Put(index, rejected);
    return rejected;
  }

  AcceptArgs args_;
  Reader<int32_t> plan_, sampled_;
  Writer<int32_t> nextIds_, rejected_, seqLens_;
  Writer<int64_t> validCounts_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void accept_tokens(
    GM_ADDR plan, GM_ADDR sampled, GM_ADDR nextIds, GM_ADDR validCounts, GM_ADDR rejected,
    GM_ADDR seqLens, int32_t numReqs, int32_t sampledWidth, int32_t vocabSize, int32_t maxModelLen,
    int32_t numPositions, int32_t maxReqs) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::AcceptTokens kernel;
  kernel.Init(&pipe, plan, sampled, nextIds, validCounts, rejected, seqLens,
              {numReqs, sampledWidth, vocabSize, maxModelLen, numPositions, maxReqs});
  kernel.Run();
}

// One core: the work is a few values a request, less than the cost of starting another.
void ascend_spec::LaunchAcceptTokens(void* stream, const AcceptBuffers& at, AcceptArgs args) {
  ASCEND_SPEC_LAUNCH(accept_tokens, 1, stream, at.plan, at.sampled, at.nextIds, at.validCounts,
                     at.rejected, at.seqLens, args.numReqs, args.sampledWidth, args.vocabSize,
                     args.maxModelLen, args.numPositions, args.maxReqs);
}
