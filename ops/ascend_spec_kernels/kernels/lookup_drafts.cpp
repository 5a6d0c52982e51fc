// Adds each request's new tokens to its history, looks up what followed its latest tokens before,
// and puts that in place of the model's drafts if it is the better source.
//
// It is the last task of our graph, or follows the loop of the host. Each core takes some
// consecutive requests. A dummy run has no live request, and so changes nothing.
#include "match_search.h"
#include "request.h"
#include "source_choice.h"

namespace ascend_spec {

class LookupDrafts {
 public:
  __aicore__ inline void Init(AscendC::TPipe* pipe, GM_ADDR plan, GM_ADDR nextIds, GM_ADDR rejected,
                              GM_ADDR targetIds, GM_ADDR history, GM_ADDR tallies, GM_ADDR drafts,
                              const LookupArgs& args) {
    args_ = args;
    begin_ = FirstItem(args.numReqs);
    end_ = FirstItem(args.numReqs, 1);
    const int32_t own = end_ - begin_;

    liveReqs_.Init(pipe, plan, 1, 1);
    plan_.Init(pipe, plan, (1 + args.numReqs) * kPlanFields, own * kPlanFields);
    slots_.Init(pipe, plan, SlotIndex(args.numReqs, args.numReqs), own);
    nextIds_.Init(pipe, nextIds, args.numReqs, own);
    rejected_.Init(pipe, rejected, args.numReqs, own);
    verified_.Init(pipe, targetIds, args.numTargetIds, args.numDrafts);
    appended_.Init(pipe, history, args.historyRows * RowSize(), args.numDrafts + 1);
    Attach(history_, history, args.historyRows * RowSize());
    Attach(talliesOut_, tallies, args.numReqs * kTallies);
    Attach(drafts_, drafts, args.numReqs * args.numDrafts);
    record_.Init(pipe, kHistoryHeader);
    wide_.Init(pipe, Larger(args.numDrafts, kTallies));
    search_.Init(pipe, args.reach);
  }

  __aicore__ inline void Run() {
    const int32_t live = Smaller(liveReqs_.At(0), args_.numReqs);
    if (live <= begin_) return;
    for (int32_t index = begin_; index < Smaller(end_, live); ++index) {
      const int32_t slot = slots_.At(SlotIndex(live, index));
      const bool inPrompt = plan_.At((1 + index) * kPlanFields + kKnownNext) >= 0;
      if (!inPrompt && 0 <= slot && slot < args_.historyRows) Draft(index, slot * RowSize());
    }
    AddTallies();
  }

 private:
  __aicore__ inline void Draft(int32_t index, int32_t row) {
    int32_t* header = choice_.header;
    const int32_t used = kLookupGuesses + args_.numDrafts;
    record_.Load(history_[row], used);
    for (int32_t at = 0; at < used; ++at) header[at] = record_.Get(at);
    if (header[kLength] < 0) return;  // the request takes the model's drafts alone

    int32_t gained[kMaxPositions + 1];
    const int32_t count = ReadGained(index, gained);
    if (header[kSource] == kNoSource) {
      choice_.Start();
    } else {
      choice_.Learn(gained, Smaller(count, args_.numDrafts));
    }
    Append(row, gained, count);
    ReadModelGuesses(index);
    LookUp(row);
    header[kSource] = choice_.Choose(args_.numGuesses, args_.isBlind != 0);
    if (header[kSource] == kLookup || args_.numGuesses < args_.numDrafts) Publish(index);

    for (int32_t at = 0; at < used; ++at) record_.Set(at, header[at]);
    record_.Store(history_[row], used);
  }

  // The accepted drafts and the sampler's own token. It credits the source of those drafts.
  __aicore__ inline int32_t ReadGained(int32_t index, int32_t* gained) {
    const Request request = ReadRequest(plan_, index);
    const int32_t drafts = Smaller(request.drafts, args_.numDrafts);
    const int32_t accepted = Larger(drafts - rejected_.At(index), 0);
    for (int32_t at = 0; at < drafts; ++at) {
      const int32_t token = verified_.At(request.tokenStart + request.scheduled - drafts + at);
      gained[at] = Larger(token, 0);
      if (token < 0 || choice_.header[kSource] == kNoSource) continue;  // -1 is an absent draft
      const int32_t source = choice_.IsLookedUp(at) ? 1 : 0;
      tallies_[kDrafted + source] += 1;
      tallies_[kAccepted + source] += at < accepted ? 1 : 0;
    }
    gained[accepted] = nextIds_.At(index);
    return accepted + 1;
  }

  // The text is a ring that is stored twice over, so that its latest tokens are always consecutive.
  __aicore__ inline void Append(int32_t row, const int32_t* gained, int32_t count) {
    int32_t& length = choice_.header[kLength];
    for (int32_t ring = 0; ring < 2; ++ring) {
      const int32_t start = row + kHistoryHeader + ring * args_.reach;
      for (int32_t at = 0; at < count; ++at) {
        appended_.Put(start + (length + at) % args_.reach, gained[at]);
      }
    }
    appended_.Flush();
    length += count;
  }

  __aicore__ inline void ReadModelGuesses(int32_t index) {
    wide_.Load(drafts_[index * args_.numDrafts], args_.numDrafts);
    for (int32_t at = 0; at < args_.numDrafts; ++at) {
      const int64_t guess = at < args_.numGuesses ? wide_.Get(at) : -1;
      choice_.header[kModelGuesses + at] = static_cast<int32_t>(guess);
    }
  }

  // If the text ends before enough tokens have followed the match, they are taken to repeat.
  __aicore__ inline void LookUp(int32_t row) {
    const int32_t length = choice_.header[kLength], size = Smaller(length, args_.reach);
    const Ints text = history_[row + kHistoryHeader + (length - size) % args_.reach];
    const Match match = args_.numGuesses > 0 ? search_.Find(text, size) : Match{};
    choice_.header[kMatch] = match.length;
    if (match.length == 0) return;
    const int32_t following = Smaller(size - 1 - match.end, args_.numDrafts);
    record_.Load(text[match.end + 1], following);
    for (int32_t at = 0; at < args_.numDrafts; ++at) {
      choice_.header[kLookupGuesses + at] = record_.Get(at % following);
    }
  }

  // Past the model's guesses, the drafts are always the lookup's. The target embeds every draft, so
  // with no match they are 0, and not -1.
  __aicore__ inline void Publish(int32_t index) {
    const int32_t* header = choice_.header;
    for (int32_t at = 0; at < args_.numDrafts; ++at) {
      const bool isModels = header[kSource] == kModel && at < args_.numGuesses;
      const int32_t found = header[kMatch] > 0 ? header[kLookupGuesses + at] : 0;
      wide_.Set(at, isModels ? header[kModelGuesses + at] : found);
    }
    wide_.Store(drafts_[index * args_.numDrafts], args_.numDrafts);
  }

  // To the row of this core's first request, which no other core has.
  __aicore__ inline void AddTallies() {
    wide_.Load(talliesOut_[begin_ * kTallies], kTallies);
    for (int32_t at = 0; at < kTallies; ++at) wide_.Set(at, wide_.Get(at) + tallies_[at]);
    wide_.Store(talliesOut_[begin_ * kTallies], kTallies);
  }

  __aicore__ inline int32_t RowSize() const { return kHistoryHeader + 2 * args_.reach; }

  LookupArgs args_;
  int32_t begin_, end_;  // this core's requests
  int32_t tallies_[kTallies] = {};
  Reader liveReqs_, plan_, slots_, nextIds_, rejected_, verified_;
  Writer appended_;
  Ints history_;
  AscendC::GlobalTensor<int64_t> talliesOut_, drafts_;
  Record<int32_t> record_;
  Record<int64_t> wide_;
  MatchSearch search_;
  SourceChoice choice_;
};

}  // namespace ascend_spec

extern "C" __global__ __aicore__ void lookup_drafts(
    GM_ADDR plan, GM_ADDR nextIds, GM_ADDR rejected, GM_ADDR targetIds, GM_ADDR history,
    GM_ADDR tallies, GM_ADDR drafts, int32_t numReqs, int32_t numDrafts, int32_t numGuesses,
    int32_t isBlind, int32_t numTargetIds, int32_t historyRows, int32_t reach) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AscendC::TPipe pipe;
  ascend_spec::LookupDrafts kernel;
  kernel.Init(&pipe, plan, nextIds, rejected, targetIds, history, tallies, drafts,
              {numReqs, numDrafts, numGuesses, isBlind, numTargetIds, historyRows, reach});
  kernel.Run();
}
