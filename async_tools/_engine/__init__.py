"""The engine: ask the model, give each of its calls one output, and repeat.

The model proposes and the application decides. Three things hold however a run is steered,
cancelled or resumed: every call gets exactly one output, a write runs only with a clear yes, and an
approved write happens once.

Read the modules in this order, in which each imports only those above it. On a first reading, keep
to the ones with a star, which are the whole way of a run that never pauses. Those with a plus add
waiting and resuming. Each of the rest is one option, which you can leave until you need it. `call`
explains the words that they all use, and docs/design.md follows one write through them.

What is known, with no I/O:
  * call          one record for each call, its phases, and the table of moves between them
    state         `ctx.state`, and the last version of it that was kept
    chat          what passes from one turn of a chat to the next
  + repeats       which writes are skipped while an earlier one is unsettled
  * ledger        a run's progress, and the code that changes it
  + lease         what a run needs of a journal
  * check         parse and validate a call's arguments
  * plan          which calls may run together

Giving the calls of one response their outputs:
    permits       a limit on concurrency, in which guesses give way
    slots         each tool's `max_concurrency`
    threads       the threads of sync tools
    batcher       gather calls into batches
  * run           what all the calls of a run share
  * invoke        call a tool's function under its timeout
  * approval      `authorize`, and getting a yes for a write
    hooks         `around_call`
    shared        one query for the calls of many runs
  * perform       take one call from its slot to its outcome
    prefetch      start a read before the model asks for it
  + answers       client tools and jobs, which wait for a value
    agents        a runner as a tool of another
  + recovery      take up calls that were stored
  * schedule      start each call when its turn comes

The conversation:
    request       the body of each request
    models        retries and fallbacks
    include       the reads that a hook adds
    steering      `before_round`
    previews      show a typed answer as it is written
    typed_answer  read it as its type, or send it back
  * fetch         get one response
  * loop          from the first round to the result
  + decisions     check what a `resume` brings
    stream        a run's events as an iterator
    executor      `Executor`
  * runner        `Runner`
"""
