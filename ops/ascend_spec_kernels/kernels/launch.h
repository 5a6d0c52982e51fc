// What the torch binding and the kernels share: argument blocks and launch functions.
#pragma once

#include <stdint.h>

namespace ascend_spec {

constexpr int32_t kMaxPositions = 15;

// The plan is int32 [1 + requests, kPlanFields], written by the CPU each step (core/step.py).
// Row 0 starts with the number of live requests. Row 1 + r describes request r. For gather_verdict
// and lookup_drafts, one more value follows the last live row for each request: its slot, which is
// its row in whatever is kept from step to step.
enum PlanField : int32_t {
  kRowStart = 0,    // its first row of position 0 on this rank
  kTokenStart = 1,  // its first token among the target's input ids
  kComputed = 2,    // tokens cached before this step
  kScheduled = 3,   // tokens of this step, drafts included
  kDrafts = 4,      // drafts among them
  kKnownNext = 5,   // the next token of an unfinished prompt, or -1 if the sampler gives it
  kHalfRows = 6,    // rows of the head, and of the tail, of a split prefill; 0 if not split
  kFirstBlock = 7,  // the first block within the draft window; 0 if there is no window
  kPlanFields = 8,  // a row is one 32-byte unit
};

// Of accept_tokens.
constexpr int32_t kBatch = 64;  // requests: the lanes that the vector unit takes at once
constexpr int32_t kMostCores = 40;  // that the smaller A2 and A3 chips have

constexpr int32_t kLongestMatch = 8;  // a longer one counts as this long

// A row of the history is this header, and then a ring of `reach` tokens, twice. The CPU starts a
// row with the length and the tokens, and zeros (core/lookup.py).
enum HistoryField : int32_t {
  kLength = 0,       // tokens that the ring has been given
  kSource = 1,       // of the latest drafts
  kMatch = 2,        // the length of the match behind the lookup's latest guesses
  kModelRate = 3,    // how often a guess is right, if those before it were
  kLookupRates = 4,  // the same, for each length of a match
  kModelGuesses = kLookupRates + kLongestMatch,
  kLookupGuesses = kModelGuesses + kMaxPositions,
  kHistoryHeader = kLookupGuesses + kMaxPositions,
};

// Each tally is of the model, and then of the lookup.
enum Tally : int32_t { kDrafted = 0, kAccepted = 2, kTallies = 4 };

enum FloatType : int32_t { kFloat32, kFloat16, kBfloat16 };

// The settings of draw_tokens are float32 [rows, kSettings] (ops/sampling.py).
enum Setting : int32_t {
  kTemperature = 0,
  kLogMinP = 1,  // -inf for none
  kTopK = 2,     // 0, or the vocabulary, for none
  kTopP = 3,
  kUniform = 4,  // negative for the likeliest token
  kMaskRow = 5,  // of the bitmask; negative for none
  kSettings = 6,
};

constexpr int32_t kLogitTile = 4096;  // logits in UB at a time; a power of two
constexpr int32_t kMostTiles = 256;

// The kernel entries take these field by field: ascendc_library's stub generator finds a struct
// argument by its bare name, and would not find one in a namespace.
struct AcceptArgs {
  int32_t numReqs;
  int32_t sampledWidth;
  int32_t vocabSize;
};

struct VerdictArgs {
  int32_t numReqs;  // padding included
  int32_t numSlots;
};

struct MetadataArgs {
  int32_t numRows;  // of position 0, padding included
  int32_t numReqs;  // padding included
  int32_t numPositions;  // of this step
  int32_t verifyRows;    // the most rows that the target runs for a decoding request
  int32_t maxReqs;  // row length of seqLens, and rows of one block table
  int32_t maxRows;  // row length of positions; that of slots is pcpSize times as much
  int32_t tableWidth;
  int32_t numTargetIds;
  int32_t maxModelLen;
  int32_t blockSize;
  int32_t world;  // ranks that share the KV cache
  int32_t rank;
  int32_t interleave;
  int32_t pcpSize;
  int32_t pcpRank;
};

struct LookupArgs {
  int32_t numReqs;  // padding included
  int32_t numDrafts;   // row length of drafts
  int32_t numGuesses;  // how many of them the model has made
  int32_t isBlind;     // 1 if the choice must not depend on those
  int32_t numTargetIds;
  int32_t historyRows;
  int32_t reach;
};

struct DrawArgs {
  int32_t numRows;
  int32_t vocabSize;
  int32_t rowPitch;  // of the logits, in elements
  int32_t type;      // a FloatType
  int32_t maskRows;  // 0 with no bitmask
  int32_t maskWords;
  int32_t writesKept;
};

// Pitches are in elements.
struct JoinArgs {
  int32_t numReqs;    // padding included
  int32_t blockRows;  // of each request
  int32_t drafts;     // the most that the target can have rejected
  int32_t heads;
  int32_t kvHeads;
  int32_t headSize;
  int32_t type;  // a FloatType
  int32_t queryPitch;
  int32_t blockSize;  // of the cache
  int32_t blockPitch;
  int32_t tableWidth;
  int32_t tablePitch;
  int32_t window;  // 0 for none
  int32_t isCausal;
  float scale;
};

struct AcceptBuffers {
  uint8_t *plan, *sampled, *nextIds, *validCounts, *rejected;
};

struct VerdictBuffers {
  uint8_t *plan, *lengths, *kept, *lastIds, *promptIds, *nextIds, *rejected, *slots;
};

struct MetadataBuffers {
  uint8_t *plan, *nextIds, *rejected, *targetIds, *sourceTable;
  uint8_t *seqLens, *inputIds, *sampleRows, *sampleSources, *positions, *slots, *blockTables;
  uint8_t *visibleKeys, *exactRows;
};

struct LookupBuffers {
  uint8_t *plan, *nextIds, *rejected, *targetIds, *history, *tallies, *drafts;
};

struct DrawBuffers {
  uint8_t *logits, *settings, *bitmask, *tokens, *kept;
};

struct JoinBuffers {
  uint8_t *query, *keys, *values, *table, *targetLengths, *lengths, *positions, *logSums, *attended;
};

// launches.cpp. Each returns the runtime's code, which is 0 if the kernel was queued.
int LaunchAcceptTokens(void* stream, const AcceptBuffers& at, AcceptArgs args);
int LaunchGatherVerdict(uint32_t cores, void* stream, const VerdictBuffers& at, VerdictArgs args);
int LaunchFillMetadata(uint32_t cores, void* stream, const MetadataBuffers& at, MetadataArgs args);
int LaunchLookupDrafts(uint32_t cores, void* stream, const LookupBuffers& at, LookupArgs args);
int LaunchDrawTokens(uint32_t cores, void* stream, const DrawBuffers& at, DrawArgs args);
int LaunchJoinKeys(uint32_t cores, void* stream, const JoinBuffers& at, JoinArgs args);

}  // namespace ascend_spec
