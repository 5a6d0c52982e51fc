"""The drafter itself: plain tensors and integers, with no knowledge of the host.

A step flows one way: the host's batch, a step plan, the drafter, draft tokens. Read in this order:

    step.py          the plan of a step, and the sizes that never change
    kv_layout.py     which rank stores a token's keys and values (KV)
    verdict.py       how a step's outcome reaches the drafter and the lookup
    buffers.py       the device memory that each draft position owns
    key_lengths.py   how many keys each position attends to, for the attention op
    seams.py         what the drafter asks of the model and of the host
    lookup.py        drafts from a request's own text, with the option `lookup`
    drafter.py       the step, from the sampler's tokens to the drafts

K is the most draft positions, and a step runs from 0 to K passes. With 0, position 0 still runs, to
write its KV. After a step, a request has L tokens, of which E survive
verification. Position 0 runs the target's rows again, with the ids shifted by one. Each later
position j runs one row a request, at index E + j - 1, and attends to exactly E + j keys.
"""
