"""Bounds on requests and decisions. One that shapes a stored format or tunes one module stands beside that code."""

# Bytes in one request body. A 1 MB argument is ordinary, and JSON escaping can grow it sixfold.
BODY_BYTES = 8 * 1024 * 1024

# Levels of objects and lists in one body. Real tools use under ten; recursion must stay bounded.
NESTING_DEPTH = 64

# Values in one body. Each costs a fingerprint, so this bounds the CPU of one request.
BODY_VALUES = 500_000

# Digits in one number. Converting an integer is quadratic in its length.
NUMBER_DIGITS = 1_000

# Receipts in one position. Clients drop those they presented, so this bounds parallel calls.
RECEIPTS = 1_000

# Marks or effects in one list of a position's view, and requests or tool globs in one catch-up.
VIEW_ITEMS = 1_000

# Effects that one catch-up gives in full, and bytes of their arguments and results. The rest go in short form.
CATCH_UP_EFFECTS = 50
CATCH_UP_BYTES = 200_000

# Characters of an earlier result that a notice quotes.
NOTICE_RESULT_CHARACTERS = 2_000

# Seconds for which a provider is taken to remember an idempotency key. Several keep them for only minutes.
KEY_LASTS_SECONDS = 300

# Seconds after an answer to an observed agent in which its client may run tools without the fence.
TRIAL_SECONDS = 300

# Seconds after an attempt's end before a check's "it did not happen" counts, by default and at the most.
SETTLE_SECONDS = 30
LONGEST_SETTLE_SECONDS = 7 * 24 * 60 * 60

# Characters that are kept of an error's message.
CAUSE_CHARACTERS = 2_000

# Steps in one path, which is the depth of nested subagents.
PATH_STEPS = 32

# Characters in a name (agent, thread, tool, turn, call, nonce). Names are indexed and shown.
NAME_CHARACTERS = 256

# Characters in a person's note.
NOTE_CHARACTERS = 4_000

# Seconds that an attestation's clock may be off, either way.
CLOCK_SKEW_SECONDS = 300

# Seconds that one long poll may last. Proxies commonly cut an idle request at 60.
LONG_POLL_SECONDS = 55

# Seconds that a blind caller's committed effects stay candidates, unless policy says otherwise.
WINDOW_SECONDS = 24 * 60 * 60

# Earlier effects described in one reply. The text is for a model; the review lists them all.
PRIOR_EFFECTS = 20

# Tool entries in one policy, and field paths in one list. Each call is matched against them.
POLICY_TOOLS = 2_000
POLICY_FIELDS = 200

# Agent entries in one policy, and limits in one tool's entry. Each limit costs a call a lock and a row.
POLICY_AGENTS = 200
POLICY_LIMITS = 8

# Characters in one condition, and steps in working it out. A step is a value, 10 items or 1,000 characters.
CONDITION_CHARACTERS = 1_000
CONDITION_STEPS = 5_000

# Digits of an amount on either side of the point. Sums and products of such amounts are never rounded.
AMOUNT_DIGITS = 40

# Characters in a policy file, and values in it once YAML's aliases are followed. Aliases can multiply a small file.
POLICY_CHARACTERS = 1_000_000
POLICY_VALUES = 200_000

# Seconds in a policy's `window`: a century, which is "for ever" and still fits a timestamp.
LONGEST_WINDOW_SECONDS = 100 * 365 * 24 * 60 * 60

# Rows in one page of a listing.
PAGE_ROWS = 200

# Times that one call is decided afresh because its thread changed meanwhile. Then the caller is told to retry.
DECISION_ATTEMPTS = 8

# Advisory locks for one call. They share a fixed table, so a call that needs more locks its whole tenant instead.
CALL_LOCKS = 48

# Sightings recorded with one call for dry runs. Of a call with more, only those that hit a claim are kept.
SIGHTINGS_KEPT = 256

# Leases or reviews ended by one sweep. The next sweep takes the rest.
SWEEP_ROWS = 500

# Rows of the inbox that are decided at once. A person is to look at each, and a page of the list has 30.
BATCH_DECISIONS = 50

# Calls whose profiles are decrypted for one search by an argument's value. The search can be continued.
CALLS_SEARCHED = 10_000

# Fields in one call's profile. Past this, subtrees are folded, so a profile stays in the tens of kilobytes.
PROFILE_FIELDS = 400

# Further values that a profile unfolds because policy names fields among them.
NAMED_FIELDS = 10_000

# Short values of a call that are looked up as spent credentials. Past this, only those in a secret's field are.
SHORT_VALUES = 2_000

# Characters from which a spent credential is recognised anywhere. Shorter values collide by chance.
CREDENTIAL_CHARACTERS = 16

# Extra pieces tried, in one value, for a credential that is glued to its neighbours. They grow quadratically.
GLUED_PIECES = 2_000

# Words in the sketch of one text. The opening of a text shows what it is about.
SKETCH_WORDS = 64

# Earlier effects that the analyzer compares with one held call. Each costs a model's time; a person sees the rest.
ANALYSED_EFFECTS = 5

# Fields in doubt, and bytes of both calls' arguments, in one prompt. A model attends to more only unreliably.
ANALYSED_FIELDS = 16
ANALYSED_BYTES = 24_000

# Tries for one comparison. An agent is waiting, and a person can always decide instead.
ANALYSIS_ATTEMPTS = 3

# Characters in a model's reason for one field: a sentence, for a person to read.
FINDING_REASON_CHARACTERS = 240

# Open proposals in one tenant. An agent chooses its tool and field names, so it could otherwise flood the list.
OPEN_PROPOSALS = 500

# Reviews kept as the evidence for one proposal. Older ones are only counted.
PROPOSAL_EVIDENCE = 20

# Destinations of notices in one tenant. Each costs a row and a request for every review.
DESTINATIONS = 20

# Notices about one agent, to one destination, in one window. People stop reading a channel that floods.
NOTICE_WINDOW_SECONDS = 600
NOTICES_TO_PEOPLE = 10
NOTICES_TO_PROGRAMS = 200

# Agents that can each use all of that at once, before a destination as a whole is full.
FLOODING_AGENTS = 3

# Tools that are listed for one tenant, and the fields and kinds of error for one tool. Agents choose the names.
SEEN_TOOLS = 2_000
SEEN_FIELDS = 200
SEEN_ERRORS = 50

# Warnings about one policy. Each looks for the nearest name among all that were seen.
RULE_WARNINGS = 50

# Ledger entries that one alert cites.
ALERT_EVIDENCE = 10

# Open alerts of one kind about one agent in an hour. It could otherwise raise one for every tool name that it makes up.
ALERTS_OF_A_KIND = 5
