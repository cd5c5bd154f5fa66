"""Guardrails: the model only asks, and a policy decides. One judge serves every place where a call can be stopped.

The judge       `judge` rules on one run by a `policy`, from its `limits`, `history` and `findings`, in `verdicts`.
Saved runs      `whatif` feeds a judge a recording.
Live runs       `watch` keeps a judge for each conversation, and records what is decided. On it stand:
- in process    `checkpoint`, which the one-line check, `wrapping` and the guarded loop go through;
- the loop      `loop` asks the model and `dispatch` runs the calls, with `tools`, `pages`, `journal` and `resuming`;
                `runners` lets that be written once for sync and async;
- the proxy     `proxy` keeps an answer in `holding` while `review` consults the judge and the `breakpoints`.
A person        A `pending` call waits at the proxy's `desk`, where the `operator` answers it from another process.
"""
