// The kernels' launches, through the functions that CANN generates. Unlike <<<>>>, those return
// the runtime's code.
#include <algorithm>

#include "aclrtlaunch_accept_tokens.h"
#include "aclrtlaunch_draw_tokens.h"
#include "aclrtlaunch_fill_metadata.h"
#include "aclrtlaunch_gather_verdict.h"
#include "aclrtlaunch_join_keys.h"
#include "aclrtlaunch_lookup_drafts.h"
#include "kernels/launch.h"

namespace ascend_spec {

// So that each core has an item.
static uint32_t Busy(uint32_t cores, int32_t items) { return std::min<uint32_t>(cores, items); }

int LaunchAcceptTokens(void* stream, const AcceptBuffers& at, AcceptArgs args) {
  const uint32_t cores = Busy(kMostCores, (args.numReqs + kBatch - 1) / kBatch);
  return aclrtlaunch_accept_tokens(cores, stream, at.plan, at.sampled, at.nextIds, at.validCounts,
                                   at.rejected, args.numReqs, args.sampledWidth, args.vocabSize);
}

int LaunchGatherVerdict(uint32_t cores, void* stream, const VerdictBuffers& at, VerdictArgs args) {
  return aclrtlaunch_gather_verdict(Busy(cores, args.numReqs), stream, at.plan, at.lengths, at.kept,
                                    at.lastIds, at.promptIds, at.nextIds, at.rejected, at.slots,
                                    args.numReqs, args.numSlots);
}

int LaunchFillMetadata(uint32_t cores, void* stream, const MetadataBuffers& at, MetadataArgs args) {
  return aclrtlaunch_fill_metadata(
      Busy(cores, args.numReqs), stream, at.plan, at.nextIds, at.rejected, at.targetIds,
      at.sourceTable, at.seqLens, at.inputIds, at.sampleRows, at.sampleSources, at.positions,
      at.slots, at.blockTables, at.visibleKeys, at.exactRows, args.numRows, args.numReqs,
      args.numPositions, args.verifyRows, args.maxReqs, args.maxRows, args.tableWidth,
      args.numTargetIds, args.maxModelLen, args.blockSize, args.world, args.rank, args.interleave,
      args.pcpSize, args.pcpRank);
}

int LaunchLookupDrafts(uint32_t cores, void* stream, const LookupBuffers& at, LookupArgs args) {
  return aclrtlaunch_lookup_drafts(Busy(cores, args.numReqs), stream, at.plan, at.nextIds,
                                   at.rejected, at.targetIds, at.history, at.tallies, at.drafts,
                                   args.numReqs, args.numDrafts, args.numGuesses, args.isBlind,
                                   args.numTargetIds, args.historyRows, args.reach);
}

int LaunchDrawTokens(uint32_t cores, void* stream, const DrawBuffers& at, DrawArgs args) {
  return aclrtlaunch_draw_tokens(Busy(cores, args.numRows), stream, at.logits, at.settings,
                                 at.bitmask, at.tokens, at.kept, args.numRows, args.vocabSize,
                                 args.rowPitch, args.type, args.maskRows, args.maskWords,
                                 args.writesKept);
}

int LaunchJoinKeys(uint32_t cores, void* stream, const JoinBuffers& at, JoinArgs args) {
  return aclrtlaunch_join_keys(
      Busy(cores, args.numReqs * args.kvHeads), stream, at.query, at.keys, at.values, at.table,
      at.targetLengths, at.lengths, at.positions, at.logSums, at.attended, args.numReqs,
      args.blockRows, args.drafts, args.heads, args.kvHeads, args.headSize, args.type,
      args.queryPitch, args.blockSize, args.blockPitch, args.tableWidth, args.tablePitch,
      args.window, args.isCausal, args.scale);
}

}  // namespace ascend_spec
