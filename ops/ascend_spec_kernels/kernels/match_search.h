// Finds where a request's latest tokens occurred before. Each earlier place is a vector lane.
#pragma once

#include "lanes.h"
#include "launch.h"
#include "scalar_io.h"

namespace ascend_spec {

constexpr int32_t kSearchTile = 4096;  // places at a time; a power of two

struct Match {
  int32_t length;  // 0 if the last token is new
  int32_t end;     // the place of its last token
};

class MatchSearch {
 public:
  // `reach` is the most tokens that a text may have.
  __aicore__ inline void Init(AscendC::TPipe* pipe, int32_t reach) {
    reach_ = reach;
    tile_ = LanesFor(reach);
    latest_.Init(pipe, kLongestMatch);
    places_.InitCounting(pipe, tile_);
    offsets_.Init(pipe, tile_);
    offsets_.SetProduct(places_, kIntBytes);
    text_.Init(pipe, kUnitInts + tile_);
    differs_.Init(pipe, tile_);
    broken_.Init(pipe, tile_);
    score_.Init(pipe, tile_);
    best_.Init(pipe, tile_);
  }

  // The longest match, and of those the latest. A place scores its length * reach + itself.
  __aicore__ inline Match Find(const Ints& text, int32_t size) {
    const int32_t places = size - 1;
    if (places < 1) return {0, 0};
    const int32_t depth = Smaller(kLongestMatch, places);
    latest_.Load(text[size - depth], depth);
    int32_t wanted[kLongestMatch];  // from the last token backwards
    for (int32_t back = 0; back < depth; ++back) wanted[back] = latest_.Get(depth - 1 - back);

    best_.SetAll(0, LanesFor(places));
    for (int32_t first = 0; first < places; first += tile_) {
      const int32_t count = Smaller(tile_, places - first);
      LoadTile(text, first, count);
      CountMisses(wanted, depth, count);
      best_.AtLeast(score_.Multiply(-reach_).Add(depth * reach_ + first).Add(places_));
    }
    const int32_t best = best_.Largest();
    return {best / reach_, best % reach_};
  }

 private:
  __aicore__ inline static int32_t LanesFor(int32_t places) {
    int32_t lanes = kUnitInts;
    while (lanes < Smaller(places, kSearchTile)) lanes *= 2;
    return lanes;
  }

  // With the unit of tokens before it. Before the text's start, those equal no token.
  __aicore__ inline void LoadTile(const Ints& text, int32_t first, int32_t count) {
    static_assert(kLongestMatch <= kUnitInts, "a match must not reach back past that unit");
    if (first == 0) {
      text_.SetAll(-1, kUnitInts).LoadMore(text, count);
    } else {
      text_.Load(text[first - kUnitInts], kUnitInts + count);
    }
  }

  // Leaves in score_ how far each place's match falls short of `depth`. An operand must start at a
  // whole unit of UB, so it takes a Gather to shift the text by one token.
  __aicore__ inline void CountMisses(const int32_t* wanted, int32_t depth, int32_t count) {
    broken_.SetAll(0, count);
    score_.SetAll(0, count);
    for (int32_t back = 0; back < depth; ++back) {
      differs_.SetGathered(text_, kUnitInts - back, offsets_, count);
      score_.Add(broken_.AtLeast(differs_.Add(-wanted[back]).IsNonzero()));
    }
  }

  int32_t reach_, tile_;
  Record<int32_t> latest_;
  Lanes offsets_, places_;  // each lane's number, in bytes and as it is
  Lanes text_, differs_, score_, best_;
  Lanes broken_;  // 1 once a place has differed
};

}  // namespace ascend_spec
