// torch.ops.ascend_spec: argument checks, and the launch on torch_npu's current stream.
// The ops write in place and return nothing, so a Meta kernel is the checks alone.
#include <ATen/core/Tensor.h>
#include <torch/library.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include "kernels/launch.h"

namespace ascend_spec {
namespace {

using at::Tensor;

constexpr int64_t kMaxCores = 65535;
constexpr int64_t kMaxReach = 1 << 24;  // so that the score of a match fits int32

// Checks the arguments of one op, and names it in every error.
class Checker {
 public:
  Checker(const char* op, const Tensor& plan) : op_(op), device_(plan.device()) {}

  // `least` is the smallest size of each dimension.
  uint8_t* Buffer(const char* name, const Tensor& tensor, c10::IntArrayRef least,
                  at::ScalarType dtype = at::kInt) const {
    Require(tensor.device() == device_, name, " is on ", tensor.device(), ", not ", device_);
    Require(tensor.scalar_type() == dtype, name, " must be ", dtype, ", not ", tensor.scalar_type());
    Require(tensor.is_contiguous(), name, " must be contiguous");
    Require(tensor.numel() <= INT32_MAX, name, " is too large to index with int32");
    bool fits = tensor.dim() == int64_t(least.size());
    for (int64_t dim = 0; fits && dim < tensor.dim(); ++dim) fits = tensor.size(dim) >= least[dim];
    Require(fits, name, " must be at least ", least, ", not ", tensor.sizes());
    return tensor.is_meta() ? nullptr : static_cast<uint8_t*>(tensor.data_ptr());
  }

  // Its slices along the first dimension may lie apart.
  uint8_t* Slices(const char* name, const Tensor& tensor, c10::IntArrayRef least,
                  at::ScalarType dtype) const {
    Require(tensor.dim() > 0 && tensor.size(0) >= least[0], name, " must be at least ", least,
            ", not ", tensor.sizes());
    return Buffer(name, tensor.select(0, 0), least.slice(1), dtype);
  }

  uint8_t* Plan(const Tensor& plan, int64_t numReqs) const {
    uint8_t* data = Buffer("plan", plan, {1 + numReqs, kPlanFields});
    Require(plan.size(1) == kPlanFields, "plan must have ", int(kPlanFields), " columns");
    return data;
  }

  // With each request's slot after the rows.
  uint8_t* PlanWithSlots(const Tensor& plan, int64_t numReqs) const {
    return Plan(plan, numReqs + (numReqs + kPlanFields - 1) / kPlanFields);
  }

  int32_t Within(const char* name, int64_t value, int64_t least, int64_t most = INT32_MAX) const {
    Require(least <= value && value <= most, name, " must lie in [", least, ", ", most,
            "], but is ", value);
    return static_cast<int32_t>(value);
  }

  template <typename... Parts>
  void Require(bool holds, const Parts&... message) const {
    TORCH_CHECK(holds, "ascend_spec::", op_, ": ", message...);
  }

  // The handler may run later, on torch_npu's launch thread, so `launch` captures by value.
  template <typename Function>
  void Launch(Function launch) const {
    if (device_.is_meta()) return;
    // stream() would wait for that thread to empty its queue. RunOpApi joins the same queue, so
    // the launch keeps its place without the wait.
    void* stream = c10_npu::getCurrentNPUStream().stream(/*need_empty=*/false);
    at_npu::native::OpCommand::RunOpApi(op_, [=] { return launch(stream); });  // raises if not 0
  }

 private:
  const char* op_;
  c10::Device device_;
};

void AcceptTokens(const Tensor& plan, const Tensor& sampled, const Tensor& nextIds,
                  const Tensor& validCounts, const Tensor& rejected, int64_t vocabSize) {
  const Checker check("accept_tokens", plan);
  AcceptBuffers at;
  at.sampled = check.Buffer("sampled", sampled, {1, 1});
  const int64_t numReqs = sampled.size(0);
  at.plan = check.Plan(plan, numReqs);
  at.nextIds = check.Buffer("next_ids", nextIds, {numReqs});
  at.validCounts = check.Buffer("valid_counts", validCounts, {numReqs}, at::kLong);
  at.rejected = check.Buffer("rejected", rejected, {numReqs});

  AcceptArgs args;
  args.numReqs = numReqs;
  args.sampledWidth = sampled.size(1);
  args.vocabSize = check.Within("vocab_size", vocabSize, 1);
  check.Launch([=](void* stream) { return LaunchAcceptTokens(stream, at, args); });
}

void GatherVerdict(const Tensor& plan, const Tensor& lengths, const Tensor& kept,
                   const Tensor& lastIds, const Tensor& promptIds, const Tensor& nextIds,
                   const Tensor& rejected, const Tensor& slots, int64_t numReqs, int64_t cores) {
  const Checker check("gather_verdict", plan);
  VerdictArgs args;
  args.numReqs = check.Within("num_reqs", numReqs, 1);
  check.Within("cores", cores, 1, kMaxCores);

  VerdictBuffers at;
  at.plan = check.PlanWithSlots(plan, numReqs);
  at.lengths = check.Buffer("lengths", lengths, {numReqs});
  at.kept = check.Buffer("kept", kept, {1});
  args.numSlots = kept.size(0);
  at.lastIds = check.Buffer("last_ids", lastIds, {args.numSlots}, at::kLong);
  at.promptIds = check.Buffer("prompt_ids", promptIds, {args.numSlots});
  at.nextIds = check.Buffer("next_ids", nextIds, {numReqs});
  at.rejected = check.Buffer("rejected", rejected, {numReqs});
  at.slots = check.Buffer("request_slots", slots, {numReqs});
  check.Launch([=](void* stream) { return LaunchGatherVerdict(cores, stream, at, args); });
}

void FillMetadata(const Tensor& plan, const Tensor& nextIds, const Tensor& rejected,
                  const Tensor& targetIds, const Tensor& sourceTable, const Tensor& seqLens,
                  const Tensor& inputIds, const Tensor& sampleRows, const Tensor& sampleSources,
                  const Tensor& positions, const Tensor& slots, const Tensor& blockTables,
                  const Tensor& visibleKeys, const Tensor& exactRows, int64_t numRows,
                  int64_t numReqs, int64_t numPositions, int64_t verifyRows, int64_t maxModelLen,
                  int64_t blockSize, int64_t world, int64_t rank, int64_t interleave,
                  int64_t pcpSize, int64_t pcpRank, int64_t cores) {
  const Checker check("fill_metadata", plan);
  MetadataArgs args;
  args.numReqs = check.Within("num_reqs", numReqs, 1);
  args.numRows = check.Within("num_rows", numRows, numReqs);
  args.numPositions = check.Within("num_positions", numPositions, 1, kMaxPositions);
  args.verifyRows = check.Within("verify_rows", verifyRows, 1, kMaxPositions + 1);
  args.blockSize = check.Within("block_size", blockSize, 1);
  args.world = check.Within("world", world, 1, INT32_MAX / blockSize);
  args.rank = check.Within("rank", rank, 0, world - 1);
  args.interleave = check.Within("interleave", interleave, 1, blockSize);
  args.pcpSize = check.Within("pcp_size", pcpSize, 1, INT32_MAX / numRows);
  args.pcpRank = check.Within("pcp_rank", pcpRank, 0, pcpSize - 1);
  check.Require(blockSize % interleave == 0, "interleave must divide block_size");
  check.Within("cores", cores, 1, kMaxCores);

  MetadataBuffers at;
  at.plan = check.Plan(plan, numReqs);
  at.seqLens = check.Buffer("seq_lens", seqLens, {numPositions, numReqs});
  at.nextIds = check.Buffer("next_ids", nextIds, {numReqs});
  at.rejected = check.Buffer("rejected", rejected, {numReqs});
  at.targetIds = check.Buffer("target_ids", targetIds, {1});
  at.sourceTable = check.Buffer("source_table", sourceTable, {numReqs, 1});
  at.inputIds = check.Buffer("input_ids", inputIds, {numRows});
  at.sampleRows = check.Buffer("sample_rows", sampleRows, {numReqs});
  at.sampleSources = check.Buffer("sample_sources", sampleSources, {numReqs});
  at.positions = check.Buffer("positions", positions, {numPositions, numRows});
  at.slots = check.Buffer("slots", slots, {numPositions, numRows * pcpSize});
  at.blockTables = check.Buffer("block_tables", blockTables, {numPositions, numReqs, 1});

  args.maxReqs = seqLens.size(1);
  args.maxRows = positions.size(1);
  args.tableWidth = sourceTable.size(1);
  args.numTargetIds = targetIds.size(0);
  check.Require(slots.size(1) == args.maxRows * pcpSize, "slots must have pcp_size entries a row");
  check.Require(blockTables.size(1) == args.maxReqs && blockTables.size(2) == args.tableWidth,
                "block_tables must have seq_lens' requests and source_table's width");

  const int64_t tableTokens = std::min<int64_t>(args.tableWidth * blockSize * world, INT32_MAX);
  args.maxModelLen = check.Within("max_model_len", maxModelLen, 1, tableTokens);
  check.Require(blockSize >= verifyRows, "a block must hold the ", verifyRows, " verified rows");
  at.visibleKeys = check.Buffer("visible_keys", visibleKeys, {args.numPositions, 1});
  at.exactRows = check.Buffer("exact_rows", exactRows, {args.numPositions, 1});
  check.Require(visibleKeys.size(1) == args.maxReqs * verifyRows,
                "visible_keys must have verify_rows entries for each of seq_lens' requests");
  check.Require(exactRows.size(1) == args.maxReqs, "exact_rows must be shaped like seq_lens");
  check.Launch([=](void* stream) { return LaunchFillMetadata(cores, stream, at, args); });
}

void LookupDrafts(const Tensor& plan, const Tensor& nextIds, const Tensor& rejected,
                  const Tensor& targetIds, const Tensor& history, const Tensor& tallies,
                  const Tensor& drafts, int64_t numReqs, int64_t numGuesses, bool isBlind,
                  int64_t cores) {
  const Checker check("lookup_drafts", plan);
  LookupArgs args;
  args.numReqs = check.Within("num_reqs", numReqs, 1);
  check.Within("cores", cores, 1, kMaxCores);

  LookupBuffers at;
  at.plan = check.PlanWithSlots(plan, numReqs);
  at.nextIds = check.Buffer("next_ids", nextIds, {numReqs});
  at.rejected = check.Buffer("rejected", rejected, {numReqs});
  at.targetIds = check.Buffer("target_ids", targetIds, {1});
  at.history = check.Buffer("history", history, {1, kHistoryHeader + 2});
  at.tallies = check.Buffer("tallies", tallies, {numReqs, 2, 2}, at::kLong);
  at.drafts = check.Buffer("drafts", drafts, {numReqs, 1}, at::kLong);

  args.numDrafts = check.Within("the number of drafts", drafts.size(1), 1, kMaxPositions);
  args.numGuesses = check.Within("num_guesses", numGuesses, 0, args.numDrafts);
  args.isBlind = isBlind;
  args.numTargetIds = targetIds.size(0);
  args.historyRows = history.size(0);
  const int64_t rings = history.size(1) - kHistoryHeader;
  check.Require(rings % 2 == 0, "a row of history must be ", int(kHistoryHeader),
                " values and two equal rings");
  args.reach = check.Within("the size of a ring", rings / 2, 1, kMaxReach);
  check.Require(tallies.numel() == tallies.size(0) * kTallies, "a row of tallies must be 2 by 2");
  check.Launch([=](void* stream) { return LaunchLookupDrafts(cores, stream, at, args); });
}

int32_t TypeOf(const Checker& check, const char* name, const Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  check.Require(type == at::kFloat || type == at::kHalf || type == at::kBFloat16, name,
                " must be float32, float16 or bfloat16, not ", type);
  return type == at::kFloat ? kFloat32 : type == at::kHalf ? kFloat16 : kBfloat16;
}

void DrawTokens(const Tensor& logits, const Tensor& settings, const std::optional<Tensor>& bitmask,
                const Tensor& tokens, const std::optional<Tensor>& kept, int64_t cores) {
  const Checker check("draw_tokens", logits);
  check.Require(logits.dim() == 2 && logits.stride(1) == 1, "logits must be rows of neighbours");
  DrawArgs args{};
  args.numRows = check.Within("the number of rows", logits.size(0), 1);
  args.vocabSize = check.Within("the vocabulary", logits.size(1), 1, kMostTiles * kLogitTile);
  args.rowPitch = check.Within("the stride of a row", logits.stride(0), 0);
  args.type = TypeOf(check, "logits", logits);
  check.Within("cores", cores, 1, kMaxCores);

  DrawBuffers at;
  at.logits = logits.is_meta() ? nullptr : static_cast<uint8_t*>(logits.data_ptr());
  at.settings = check.Buffer("settings", settings, {args.numRows, kSettings}, at::kFloat);
  check.Require(settings.size(1) == kSettings, "settings must have ", int(kSettings), " columns");
  at.tokens = check.Buffer("tokens", tokens, {args.numRows});
  at.bitmask = at.kept = at.settings;  // an absent one is never touched
  if (bitmask) {
    at.bitmask = check.Buffer("bitmask", *bitmask, {1, (args.vocabSize + 31) / 32});
    args.maskRows = bitmask->size(0);
    args.maskWords = bitmask->size(1);
  }
  if (kept) {
    at.kept = check.Buffer("kept", *kept, logits.sizes(), at::kFloat);
    check.Require(kept->size(1) == args.vocabSize, "kept must be as wide as the logits");
    args.writesKept = 1;
  }
  check.Launch([=](void* stream) { return LaunchDrawTokens(cores, stream, at, args); });
}

void JoinKeys(const Tensor& query, const Tensor& keys, const Tensor& values, const Tensor& table,
              const Tensor& targetLengths, const Tensor& lengths, const Tensor& positions,
              const Tensor& logSums, const Tensor& attended, int64_t blockRows, int64_t drafts,
              int64_t window, bool isCausal, double scale, int64_t cores) {
  const Checker check("join_keys", query);
  check.Require(query.dim() == 3 && keys.dim() == 4, "query must be 3-D, and keys 4-D");
  const int64_t rows = query.size(0), heads = query.size(1), size = query.size(2);
  JoinArgs args;
  args.blockRows = check.Within("block_rows", blockRows, 1, kMaxPositions + 1);
  args.drafts = check.Within("drafts", drafts, 0, kMaxPositions);
  args.numReqs = check.Within("the number of requests", rows / blockRows, 1);
  args.kvHeads = check.Within("the number of KV heads", keys.size(2), 1);
  args.heads = check.Within("the number of heads", heads, 1, 64 * args.kvHeads);
  args.headSize = check.Within("the head size", size, 64, 256);
  check.Require(rows % blockRows == 0 && heads % args.kvHeads == 0 && size % 64 == 0,
                "it takes whole blocks, whole groups of heads, and heads of n * 64");
  args.window = window ? check.Within("window", window, drafts + blockRows + 1) : 0;
  args.isCausal = isCausal;
  args.scale = scale;
  args.type = TypeOf(check, "query", query);
  check.Within("cores", cores, 1, kMaxCores);

  JoinBuffers at;
  const at::ScalarType type = query.scalar_type();
  at.query = check.Slices("query", query, query.sizes(), type);
  at.keys = check.Slices("keys", keys, {1, 1, 1, size}, type);
  at.values = check.Slices("values", values, keys.sizes(), type);
  at.table = check.Slices("block_table", table, {args.numReqs, 1}, at::kInt);
  at.targetLengths = check.Buffer("target_lengths", targetLengths, {args.numReqs});
  at.lengths = check.Buffer("lengths", lengths, {args.numReqs});
  at.positions = check.Buffer("positions", positions, {rows}, at::kLong);
  at.logSums = check.Buffer("log_sums", logSums, {rows, heads, 1}, at::kFloat);
  at.attended = check.Buffer("attended", attended, query.sizes(), type);
  check.Require(keys.size(3) == size && values.sizes() == keys.sizes() &&
                    values.stride(0) == keys.stride(0),
                "keys and values must be laid out alike, with the query's head size");
  check.Require(attended.sizes() == query.sizes() && logSums.numel() == rows * heads,
                "attended and log_sums must have the query's rows and heads");
  args.queryPitch = check.Within("the stride of a query row", query.stride(0), heads * size);
  args.blockSize = keys.size(1);
  args.blockPitch = check.Within("the stride of a block", keys.stride(0), 0);
  args.tableWidth = table.size(1);
  args.tablePitch = check.Within("the stride of block_table", table.stride(0), 0);
  check.Launch([=](void* stream) { return LaunchJoinKeys(cores, stream, at, args); });
}

void Implement(torch::Library& library) {
  library.impl("accept_tokens", AcceptTokens);
  library.impl("gather_verdict", GatherVerdict);
  library.impl("fill_metadata", FillMetadata);
  library.impl("lookup_drafts", LookupDrafts);
  library.impl("draw_tokens", DrawTokens);
  library.impl("join_keys", JoinKeys);
}

TORCH_LIBRARY(ascend_spec, library) {
  library.def(
      "accept_tokens(Tensor plan, Tensor sampled, Tensor(a!) next_ids, Tensor(b!) valid_counts,"
      " Tensor(c!) rejected, int vocab_size) -> ()");
  library.def(
      "gather_verdict(Tensor plan, Tensor lengths, Tensor kept, Tensor last_ids, Tensor prompt_ids,"
      " Tensor(a!) next_ids, Tensor(b!) rejected, Tensor(c!) request_slots, int num_reqs,"
      " int cores) -> ()");
  library.def(
      "fill_metadata(Tensor plan, Tensor next_ids, Tensor rejected, Tensor target_ids,"
      " Tensor source_table, Tensor(a!) seq_lens, Tensor(b!) input_ids, Tensor(c!) sample_rows,"
      " Tensor(d!) sample_sources, Tensor(e!) positions, Tensor(f!) slots,"
      " Tensor(g!) block_tables, Tensor(h!) visible_keys, Tensor(i!) exact_rows, int num_rows,"
      " int num_reqs, int num_positions, int verify_rows, int max_model_len, int block_size,"
      " int world, int rank, int interleave, int pcp_size, int pcp_rank, int cores) -> ()");
  library.def(
      "lookup_drafts(Tensor plan, Tensor next_ids, Tensor rejected, Tensor target_ids,"
      " Tensor(a!) history, Tensor(b!) tallies, Tensor(c!) drafts, int num_reqs, int num_guesses,"
      " bool is_blind, int cores) -> ()");
  library.def(
      "draw_tokens(Tensor logits, Tensor settings, Tensor? bitmask, Tensor(a!) tokens,"
      " Tensor(b!)? kept, int cores) -> ()");
  library.def(
      "join_keys(Tensor query, Tensor keys, Tensor values, Tensor block_table,"
      " Tensor target_lengths, Tensor lengths, Tensor positions, Tensor log_sums,"
      " Tensor(a!) attended, int block_rows, int drafts, int window, bool is_causal, float scale,"
      " int cores) -> ()");
}

TORCH_LIBRARY_IMPL(ascend_spec, PrivateUse1, library) { Implement(library); }
TORCH_LIBRARY_IMPL(ascend_spec, Meta, library) { Implement(library); }

}  // namespace
}  // namespace ascend_spec
