// One request's row of the plan.
#pragma once

#include "launch.h"
#include "scalar_io.h"

namespace ascend_spec {

struct Request {
  int32_t rowStart, tokenStart, computed, scheduled, drafts, knownNext, halfRows, firstBlock;
};

__aicore__ inline Request ReadRequest(Reader& plan, int32_t request) {
  const int32_t row = (1 + request) * kPlanFields;
  return {plan.At(row + kRowStart),  plan.At(row + kTokenStart), plan.At(row + kComputed),
          plan.At(row + kScheduled), plan.At(row + kDrafts),     plan.At(row + kKnownNext),
          plan.At(row + kHalfRows),  plan.At(row + kFirstBlock)};
}

// Where in the plan a request's slot is.
__aicore__ inline int32_t SlotIndex(int32_t liveReqs, int32_t request) {
  return (1 + liveReqs) * kPlanFields + request;
}

// Its rows of position 0 on this rank.
__aicore__ inline int32_t LocalRows(const Request& request) {
  return request.halfRows > 0 ? 2 * request.halfRows : request.scheduled;
}

}  // namespace ascend_spec
