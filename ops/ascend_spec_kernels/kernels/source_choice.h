// What a request has learnt of its two sources of drafts, and the choice between them.
// ascend_spec/reference/lookup.py says the same in Python.
#pragma once

#include "common.h"
#include "launch.h"

namespace ascend_spec {

enum Source : int32_t { kNoSource = 0, kModel = 1, kLookup = 2 };

constexpr int32_t kCertain = 1 << 16;  // a rate of 1
constexpr int32_t kMemory = 8;  // a new token has one part in so many of a rate

// It works on a copy of the header of the request's history.
class SourceChoice {
 public:
  int32_t header[kHistoryHeader];

  __aicore__ inline void Start() {
    header[kModelRate] = kCertain * 3 / 4;
    for (int32_t match = 1; match <= kLongestMatch; ++match) {
      LookupRate(match) = kCertain * match / 10;
    }
  }

  // Each source is judged up to its first wrong guess, whichever of them was verified.
  __aicore__ inline void Learn(const int32_t* gained, int32_t count) {
    bool isRight = true;
    for (int32_t at = 0; isRight && at < count && header[kModelGuesses + at] >= 0; ++at) {
      isRight = header[kModelGuesses + at] == gained[at];
      Update(header[kModelRate], isRight);
    }
    isRight = header[kMatch] > 0;
    for (int32_t at = 0; isRight && at < count; ++at) {
      isRight = header[kLookupGuesses + at] == gained[at];
      Update(LookupRate(header[kMatch] + at), isRight);
    }
  }

  // Only the first guess in which they differ counts. By then the match is that much longer.
  // A guess of -1 is none.
  //
  // Sampled drafts keep the output's distribution only if the choice is blind to them.
  __aicore__ inline Source Choose(int32_t guesses, bool isBlind) {
    const int32_t match = header[kMatch];
    if (match == 0) return kModel;
    if (isBlind) return LookupRate(match) > header[kModelRate] ? kLookup : kModel;
    int32_t at = 0;
    while (at < guesses && header[kModelGuesses + at] == header[kLookupGuesses + at]) ++at;
    if (at == guesses) return kModel;
    const bool isBetter = LookupRate(match + at) > header[kModelRate];
    return isBetter || header[kModelGuesses + at] < 0 ? kLookup : kModel;
  }

  __aicore__ inline bool IsLookedUp(int32_t at) const {
    return header[kSource] == kLookup || header[kModelGuesses + at] < 0;
  }

 private:
  __aicore__ inline int32_t& LookupRate(int32_t match) {
    return header[kLookupRates + Smaller(match, kLongestMatch) - 1];
  }

  __aicore__ inline static void Update(int32_t& rate, bool isRight) {
    rate += (isRight ? kCertain / kMemory : 0) - rate / kMemory;
  }
};

}  // namespace ascend_spec
