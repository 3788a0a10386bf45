"""The engine: ask the model, give each of its calls one output, and repeat.

The model proposes and the application decides. Three things hold however a run is steered,
cancelled or resumed: every call gets exactly one output, a write runs only with a clear yes, and an
approved write happens once.

Read the modules in this order. Each imports only those above it.

What is known, with no I/O:
    call       one record for each call, its phases, and the table of moves between them
    state      `ctx.state`, and the last version of it that was kept
    chat       what passes from one turn of a chat to the next
    ledger     a run's progress, and the only code that changes it
    lease      what a run needs of a journal
    check      parse and validate a call's arguments
    plan       which calls may run together

Answering the calls of one response:
    run        what all the calls of a run share (`slots` and `places` limit concurrency)
    approval   `authorize`, and getting a yes for a write
    invoke     call a tool's function under its timeout (`threads` serves the sync ones)
    hooks      `around_call` (`batcher` gathers the calls of a batch tool)
    shared     one query for the calls of many runs
    perform    take one call from its slot to its outcome
    prefetch   start a read before the model asks for it
    answers    client tools and jobs, which wait for a value
    agents     a runner as a tool of another
    schedule   start each call when its turn comes

The conversation:
    request    the body of each request
    models     retries and fallbacks
    steering   `before_round` (`include` makes the reads that it adds)
    output     show a typed answer as it is written, and send back one that does not fit
    fetch      get one response
    loop       from the first round to the result
    decisions  check what a `resume` brings
    executor, runner, stream   the public classes
"""
